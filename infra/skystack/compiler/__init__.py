"""Compiles a task and an offer into a cluster spec, its hashes and its stack file."""
