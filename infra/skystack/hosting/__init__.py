"""Where the supervisor runs: on this machine, or on a cluster of its own that the client creates and calls."""
