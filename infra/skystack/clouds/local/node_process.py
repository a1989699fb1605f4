"""The process that is a local node's life. It ends the node at its deadline, and when the node asks."""

import fcntl
import json
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from skystack.clouds import cluster_tags
from skystack.clouds.local.machine import Machine, overwrite
from skystack.errors import SkystackError
from skystack_agent import processes
from skystack_agent.host import daemons
from skystack_agent.node import Node


def main() -> None:
    machine = Machine(Path(sys.argv[1]))
    if os.fork():
        return
    os.setsid()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    pid = os.getpid()
    boot = {"version": 1, "pid": pid, "started": processes.start_time(pid), "environment": dict(os.environ)}
    deadline = machine.marks().get(cluster_tags.DEADLINE, "")
    boot["deadline"] = ends_at = int(deadline) if deadline.isdigit() else None
    overwrite(machine.boot_file, json.dumps(boot))
    fcntl.flock(os.open(machine.life_file, os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_EX)
    with suppress(KeyboardInterrupt):
        # Whoever boots the node waits for these to close.
        for descriptor in 1, 2:
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        _supervise(machine, ends_at)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    machine.end_processes()


def _supervise(machine: Machine, deadline: int | None) -> None:
    node = Node.here()
    while machine.folder.exists():
        # What fails is tried again, since nobody is there to be told.
        with suppress(OSError, SkystackError):
            wish = machine.wish_file.read_text().strip() if machine.wish_file.exists() else ""
            if wish == "down" or (deadline and time.time() >= deadline):
                # Left until after the boot file, its lock would read as a node in another container.
                machine.life_file.unlink(missing_ok=True)
                machine.destroy()
            elif wish == "stop":
                machine.stop()
                return
            else:
                daemons.restart_missing(node)
        time.sleep(0.5)
