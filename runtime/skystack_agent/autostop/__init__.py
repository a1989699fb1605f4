"""Stops or destroys an idle cluster without a client."""
