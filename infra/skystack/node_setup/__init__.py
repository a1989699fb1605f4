"""Prepares running nodes for jobs: files, buckets, containers, setup and autostop."""
