name: two-clusters
description: A server and its client, on this machine or in a VPC of their own on AWS
runtime: python
