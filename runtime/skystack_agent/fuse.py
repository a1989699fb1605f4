"""What the process of a local node that 0.1.0 started imports when it ends the node. These names are fixed."""

from skystack_agent.buckets.fuse import detach, points

__all__ = ["detach", "points"]
