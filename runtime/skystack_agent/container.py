"""What the process of a local node that 0.1.0 started imports when it ends the node. These names are fixed.

That process still holds 0.1.0's modules, which today's cannot be mixed with. So the work runs in a new interpreter.
"""

import os
import subprocess
import sys

from skystack_agent.node import Node

PROGRAM = """\
import sys
_, packages, function, home = sys.argv
sys.path.append(packages)
from skystack_agent.containers import state
from skystack_agent.node import Node
sys.exit(getattr(state, function)(Node(home, "", None)) is False)
"""


def stop_all(node: Node) -> bool:
    return _succeeds("stop_all", node)


def remove_all(node: Node) -> None:
    if not _succeeds("remove_all", node):
        # The caller tries again after an OSError.
        raise OSError("The node's containers could not be removed.")


def _succeeds(function: str, node: Node) -> bool:
    packages = os.path.dirname(os.path.dirname(__file__))
    return not subprocess.run([sys.executable, "-I", "-S", "-c", PROGRAM, packages, function, node.home]).returncode
