"""Moves the folder of a node that shares a machine, before its first bucket is mounted there.

skystack's home and a pool's folder look disposable, and `rm -r` of either would go on into the bucket and empty it.
So the node's folder gets a name that says what it holds, and leaves a link behind, which `rm -r` does not follow. The
mount itself stays a real folder, since `tar` and `cp -r` in a job would leave out what is behind a link.
"""

from __future__ import annotations

import ctypes
import os
from contextlib import suppress

from skystack_agent.node import HOMES_VARIABLE, MOVED_PREFIX, POOL, Node

AT_FDCWD, RENAME_EXCHANGE = -100, 2


def move_out(node: Node) -> None:
    """Moves the folder into the user's home, or beside the disposable one if that is on another disk."""
    folder = os.path.dirname(node.home)
    if node.is_dedicated or os.path.islink(folder):
        return
    if os.path.basename(top := os.path.dirname(folder)) == POOL:
        users_home = os.path.dirname(top)
    else:
        users_home, _, top = os.environ.get(HOMES_VARIABLE, "").partition("\n")
    top = top and os.path.realpath(top)
    # A link may have taken the folder elsewhere already.
    if top and os.path.realpath(folder).startswith(top + "/"):
        for parent in os.path.realpath(users_home), os.path.dirname(top):
            if _exchange(folder, os.path.join(parent, MOVED_PREFIX + os.path.basename(folder))):
                return


def _exchange(folder: str, target: str) -> bool:
    """Moves the folder and leaves the link in one step, since the node's processes go on using its path."""
    with suppress(OSError, AttributeError):
        rename = ctypes.CDLL(None).renameat2
        if not (os.path.islink(target) and os.readlink(target) == target):
            os.symlink(target, target)
        if not rename(AT_FDCWD, os.fsencode(folder), AT_FDCWD, os.fsencode(target), RENAME_EXCHANGE):
            return True
        os.unlink(target)
    return False
