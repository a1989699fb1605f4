"""Keeps a writable bucket's mount point out of the folder of a node that shares a machine.

That folder looks disposable, and `rm -r` of it would go on into the bucket and empty it. So the bucket is mounted in a
folder whose name says what it holds, and its destination is a link, which `rm -r` does not follow.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

from skystack_agent.host.node_folder import NodeFolder
from skystack_agent.node import Node


def choose(node: Node, place: str, key: str) -> str | None:
    """Returns the mount point for a bucket that is to appear at this real path, or None to mount it right there."""
    own = os.path.dirname(node.home)
    folder = None if node.is_dedicated else NodeFolder(own).mount_folder()
    if not (folder and place.startswith(os.path.realpath(own) + "/")):
        return None
    # A container sees the folder only if it was made with it.
    if node.has_container and not os.path.isdir(folder):
        return None
    return os.path.join(os.path.realpath(folder), f"{os.path.basename(place)[:40]}-{key[:8]}")


def is_linked(place: str, point: str) -> bool:
    return os.path.islink(place) and os.readlink(place) == point


def link(place: str, point: str, hidden: str) -> None:
    """Makes `place` a link to the mount point. The folder that was there waits in `hidden`. It can be repeated."""
    os.makedirs(os.path.dirname(point), 0o700, exist_ok=True)
    # A mount whose rclone has died answers no question.
    with suppress(FileExistsError):
        os.mkdir(point)
    if is_linked(place, point):
        return
    if os.path.lexists(place):
        # After the first time, it is something that a job has put in the link's place.
        os.rename(place, f"{place}.kept-{time.time_ns():x}" if os.path.lexists(hidden) else hidden)
    os.makedirs(os.path.dirname(place), exist_ok=True)
    os.symlink(point, place)


def unlink(place: str, point: str, hidden: str) -> None:
    """Undoes `link`, once the bucket is unmounted."""
    if is_linked(place, point):
        os.unlink(place)
    if os.path.lexists(hidden):
        os.makedirs(os.path.dirname(place), exist_ok=True)
        os.rename(hidden, f"{place}.kept-{time.time_ns():x}" if os.path.lexists(place) else place)
    with suppress(OSError):
        os.rmdir(point)
