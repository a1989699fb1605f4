"""Verbs that run in the background as requests, without a server. See docs/requests.md."""
