"""Clusters of several nodes: Ray, SSH between the nodes, and jobs that span them."""
