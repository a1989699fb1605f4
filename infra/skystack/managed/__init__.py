"""Managed jobs: the supervisor gives each a cluster, recovers it from preemptions, and removes it at the end."""
