"""Moves files between the client and the node."""
