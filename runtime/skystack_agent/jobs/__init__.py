"""The node's job queue: scheduling jobs, running them and logging their output."""
