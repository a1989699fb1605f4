"""Acme, an invented GPU cloud, as a plugin for skystack."""
