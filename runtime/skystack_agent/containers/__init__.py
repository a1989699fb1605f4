"""Runs setup and jobs in a Docker container. The agent itself stays outside it."""
