"""A host of an SSH pool, which holds at most one node. This runs from memory, outside any node.

The node's folder is the claim. Its name ends with a mark of the host and login, because hosts may share a home.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from skystack_agent.errors import AgentError
from skystack_agent.host import hardware
from skystack_agent.host.node_folder import NodeFolder, make_home
from skystack_agent.node import POOL, STATE, Node

# Tells the host's other logins, who cannot see the folder, that the host is taken.
NOTICE = "/var/tmp/skystack-claim"
ANSWER = "skystack-answer "
FORMAT = 1
SIOCGIFADDR = 0x8915


def main(request: dict[str, Any]) -> None:
    try:
        if sys.platform != "linux":
            raise AgentError("it does not run Linux")
        host = PoolHost()
        if not request.get("node", host.mark).endswith(host.mark):
            raise AgentError("this is not the machine and login that the node was created on")
        answer = {"result": getattr(host, "do_" + request.pop("do"))(**request)}
    except (AgentError, OSError) as error:
        answer = {"error": str(error)}
    # A login shell may have printed something first.
    print("\n" + ANSWER + json.dumps(answer))


class PoolHost:
    def __init__(self) -> None:
        home = os.path.expanduser("~")
        self.root = os.path.join(home, POOL)
        machine = os.uname().nodename
        with suppress(OSError), open("/etc/machine-id") as file:
            machine = file.read().strip() or machine
        self.mark = hashlib.sha256(ascii((machine, os.getuid(), home)).encode()).hexdigest()[:8]

    def do_look(self, node: str = "", measure: bool = False) -> dict[str, Any]:
        """Describes the host and its nodes. If a node is named, `main` has checked that this is its host."""
        nodes = {name: self._state(name) for name in self._nodes()}
        address = [*os.environ.get("SSH_CONNECTION", "").split()[2:3], None][0]
        found = {"mark": self.mark, "nodes": nodes, "address": address, "inner": internal_address(address)}
        if measure:
            found["name"] = os.uname().nodename
            return {**found, "holder": self._holder(), "size": hardware.measure(os.path.dirname(self.root))}
        return found

    def do_claim(self, node: str, cluster: str) -> str | None:
        """Claims the host for a node. Returns who holds it if it is taken."""
        with _host_lock():
            if holder := self._holder():
                return holder
            os.makedirs(self.root, 0o700, exist_ok=True)
            make_home(self._path(node))
            with open(self._path(node, "claim.json"), "w") as file:
                json.dump({"version": FORMAT, "cluster": cluster}, file)
            with suppress(OSError):
                os.unlink(NOTICE)
            with suppress(OSError):
                os.symlink(f"{node} {cluster}", NOTICE)
        # A power cut must not lose the claim of a node that Pulumi has recorded.
        os.fsync(os.open(self.root, os.O_RDONLY))
        return None

    def do_stop(self, node: str) -> None:
        with suppress(FileNotFoundError):
            self._folder(node).note_stop()
        if not self._folder(node).end_processes():
            raise AgentError("the node has processes that will not end")

    def do_start(self, node: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._path(node, "stopped"))

    def do_release(self, node: str) -> None:
        """Removes all that is the node's. It can be repeated, and the claim goes last."""
        self.do_stop(node)
        if os.path.exists(self._path(node, "home", STATE, "node.db")):
            from skystack_agent.sync.receiver import withdraw_absolute_mounts

            withdraw_absolute_mounts(Node(self._path(node, "home"), "", None, is_guest=True))
        try:
            self._folder(node).remove_folder()
        except AgentError as error:
            raise AgentError(f"the node {error}") from None
        with _host_lock():
            with suppress(OSError):
                if os.readlink(NOTICE).split()[0] == node:
                    os.unlink(NOTICE)
            with suppress(OSError):
                os.rmdir(self.root)

    def _nodes(self) -> list[str]:
        try:
            return [name for name in os.listdir(self.root) if name.endswith("-" + self.mark)]
        except FileNotFoundError:
            if os.path.islink(self.root):
                raise AgentError(f"{self.root} links to a folder that is not there now") from None
            return []

    def _state(self, node: str) -> str:
        if not os.path.exists(self._path(node, "stopped")):
            return "running"
        return "failed" if self._folder(node).roots() else "stopped"

    def _holder(self) -> str | None:
        for node in self._nodes():
            with suppress(OSError, ValueError), open(self._path(node, "claim.json")) as file:
                return f"cluster {json.load(file)['cluster']}"
            return self._path(node)
        with suppress(OSError):
            # This login's own notice, without a folder, is stale.
            if (owner := os.lstat(NOTICE).st_uid) != os.getuid():
                return f"cluster {os.readlink(NOTICE).partition(' ')[2]} of user {owner}, as {NOTICE} says"
        return None

    def _folder(self, node: str) -> NodeFolder:
        return NodeFolder(self._path(node), may_use_sudo=True)

    def _path(self, node: str, *below: str) -> str:
        return os.path.join(self.root, node, *below)


def internal_address(address: str | None) -> str | None:
    """Returns where other hosts reach this one.

    A login through a tunnel arrives on loopback, so the default route tells.
    """
    if address and not address.startswith(("127.", "::1", "::ffff:127.")):
        return address
    with suppress(OSError, ValueError), open("/proc/net/route") as table, socket.socket() as handle:
        rows = [line.split() for line in table][1:]
        # By the netmask, then the metric. Without a default route, the widest network is the best guess.
        name = min(rows, key=lambda row: (bin(int(row[7], 16)).count("1"), int(row[6])))[0]
        return socket.inet_ntoa(fcntl.ioctl(handle, SIOCGIFADDR, name.encode().ljust(40, b"\0"))[20:24])
    return address


@contextmanager
def _host_lock() -> Iterator[None]:
    """Locks the host. A lock on a folder needs no file, and every login can take it."""
    folder = os.path.dirname(NOTICE)
    descriptor = os.open(folder if os.access(folder, os.R_OK) else "/", os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
