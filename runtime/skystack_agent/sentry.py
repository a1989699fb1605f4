"""The entry point that a Kubernetes pod's first process imports from the agent.

That program is part of the pod's manifest, and a change to it would replace the pod. So these names are fixed.
"""

from skystack_agent.host import daemons
from skystack_agent.node import Node


def keep_up(node: Node) -> None:
    daemons.restart_missing(node)
