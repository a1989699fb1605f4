"""Making and removing FUSE mounts, also on a node that lacks libfuse's helper."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from skystack_agent.errors import BAD_TASK, NO_FUSE, AgentError
from skystack_agent.node import NODE_VARIABLE, Node

DEVICE = "/dev/fuse"
MS_RDONLY, MS_NOSUID, MS_NODEV, MNT_DETACH = 1, 2, 4, 2
# rclone runs this in place of the helper. It never unmounts: after rclone has ended, a write must fail, and
# not land in the empty folder below.
HELPER = '#!/bin/sh\n[ "$1" != -u ] || exit 0\nexec {}\n'


def source(node_id: str | None = None) -> str:
    """Returns the device name of a node's buckets in the mount table, which tells them from all other mounts."""
    return "skystack-" + (node_id or os.environ.get(NODE_VARIABLE, "node"))


def mounts_of(process: str) -> list[tuple[str, str, str]]:
    """Returns each mount that a process sees: its device, the folder of the device that it shows, and its place."""
    return [(row[2], row[3], row[4]) for row in _table(process)]


def points(node_id: str | None = None) -> list[str]:
    """Returns where the node's buckets are mounted, whether or not rclone still serves them."""
    with suppress(OSError):
        return [row[4] for row in _table("self") if row[-2] == source(node_id)]
    return []


def _table(process: str) -> list[list[str]]:
    with open(f"/proc/{process}/mountinfo", "rb") as file:
        rows = [line.rstrip(b"\n").split(b" ") for line in file if b" - fuse.rclone " in line]
    # It writes a space as \040.
    return [[os.fsdecode(word.decode("unicode_escape").encode("latin-1")) for word in row] for row in rows]


def write_helper(node: Node, folder: str) -> bool:
    """Puts the helper that rclone calls into the folder. True if other users may be let into a mount."""
    import shlex
    import shutil

    from skystack_agent.host.sudo import sudo
    from skystack_agent.tools.install import write_program

    if sys.platform != "linux" or not os.path.exists(DEVICE):
        raise AgentError(f"the node has no {DEVICE}", BAD_TASK, advice_key=NO_FUSE)
    own = shlex.join(node.command("fuse", str(os.getuid()), str(os.getgid()))) + ' "$@" <&3'
    real = shutil.which("fusermount3") or shutil.which("fusermount")
    is_shared = not node.is_dedicated
    if not os.geteuid():
        command = own
    elif node.may_use_sudo and not (is_shared and real) and not sudo("true"):
        command = "sudo -n " + own
    elif real:
        command, is_shared = shlex.quote(real) + ' "$@"', True
    else:
        raise AgentError("a mount needs root, passwordless sudo, or the package fuse3", BAD_TASK, advice_key=NO_FUSE)
    write_program(os.path.join(folder, "fusermount3"), HELPER.format(command))
    # A container's scripts run as root.
    return not is_shared or node.has_container


def mount(*arguments: str) -> None:
    """Mounts as root, for the helper: `UID GID -o OPTIONS -- PLACE`. The open device goes back over standard input."""
    import array
    import ctypes
    import socket

    uid, gid, _, options, *_, point = arguments
    given = {name: value for name, _, value in (option.partition("=") for option in options.split(","))}
    try:
        device = os.open(DEVICE, os.O_RDWR)
    except OSError as error:
        sys.exit(f"FUSE is not allowed: {DEVICE}: {error.strerror}")
    data = f"fd={device},rootmode=40000,user_id={uid},group_id={gid}"
    data += ",allow_other" if "allow_other" in given else ""
    flags = ctypes.c_ulong(MS_NOSUID | MS_NODEV | (MS_RDONLY if "ro" in given else 0))
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mount(given["fsname"].encode(), os.fsencode(point), b"fuse.rclone", flags, data.encode()):
        sys.exit(f"FUSE is not allowed: mount: {os.strerror(ctypes.get_errno())}")
    socket.socket(fileno=0).sendmsg([b"\0"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [device]))])


def detach(point: str, may_use_sudo: bool) -> None:
    """Unmounts a mount whose rclone has ended, if it can."""
    import ctypes
    import subprocess

    if not ctypes.CDLL(None).umount2(os.fsencode(point), MNT_DETACH):
        return
    helpers = [[name, "-u", "-z", "--"] for name in ("fusermount3", "fusermount")]
    if may_use_sudo:
        helpers.append(["sudo", "-n", "umount", "--lazy", "--no-canonicalize", "--"])
    for command in helpers:
        with suppress(OSError):
            if not subprocess.run([*command, point], stdin=subprocess.DEVNULL, capture_output=True).returncode:
                return
