"""The main process of a local node. It ends the node at its deadline, and when the node asks."""

import fcntl
import importlib
import json
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from skystack.clouds import cluster_tags
from skystack.clouds.local.node import LocalNode, overwrite
from skystack.errors import SkystackError
from skystack_agent import processes
from skystack_agent.host import daemons
from skystack_agent.node import Node

# What ending a node imports on first use. By then an upgrade may have moved it, so it is loaded at the start.
NEEDED_TO_END = ("skystack_agent.buckets.fuse", "skystack_agent.containers.state", "skystack_agent.reserve")


def main() -> None:
    node = LocalNode(Path(sys.argv[1]))
    for module in NEEDED_TO_END:
        importlib.import_module(module)
    if os.fork():
        return
    os.setsid()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    pid = os.getpid()
    boot = {"version": 1, "pid": pid, "started": processes.start_time(pid), "environment": dict(os.environ)}
    deadline = node.tags().get(cluster_tags.DEADLINE, "")
    boot["deadline"] = ends_at = int(deadline) if deadline.isdigit() else None
    overwrite(node.boot_file, json.dumps(boot))
    fcntl.flock(os.open(node.lock_file, os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_EX)
    with suppress(KeyboardInterrupt):
        # Whoever boots the node waits for these to close.
        for descriptor in 1, 2:
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        _watch(node, ends_at)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    node.files.end_processes()


def _watch(node: LocalNode, deadline: int | None) -> None:
    agent_node = Node.here()
    while node.folder.exists():
        # What fails is tried again, since nobody is there to be told.
        with suppress(OSError, SkystackError):
            action = node.action_file.read_text().strip() if node.action_file.exists() else ""
            if action == "down" or (deadline and time.time() >= deadline):
                # Left until after the boot file, its lock would read as a node in another container.
                node.lock_file.unlink(missing_ok=True)
                node.destroy()
            elif action == "stop":
                node.stop()
                return
            else:
                daemons.restart_missing(agent_node)
        time.sleep(0.5)
