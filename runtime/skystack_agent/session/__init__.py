"""Answers a client's requests. Each `do_*` method is one request of the protocol."""
