"""What the queue has to know of this machine."""

import hashlib
import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from skystack.engine import locks
from skystack.request_queue import store
from skystack.request_queue.schedule import World
from skystack_agent import processes
from skystack_agent.host import hardware

# Inside a container, under cgroup v2 and v1.
MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def boot_secret() -> bytes:
    """Changes when the machine or the container restarts. Only its hash is ever stored."""
    kernel = b""
    with suppress(OSError):
        kernel = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    return kernel + processes.start_time(1).encode()


def boot() -> str:
    return hashlib.sha256(boot_secret()).hexdigest()[:16]


@cache
def _memory() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in MEMORY_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)


def world() -> World:
    """For one look at the queue: it remembers what it is asked."""
    facts = time.time(), hardware.cpu_count(), _memory(), boot()
    return World(*facts, processes.is_alive, cache(locks.holder_of), cache(store.get))
