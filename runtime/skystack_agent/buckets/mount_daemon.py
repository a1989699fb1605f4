"""The daemon that mounts buckets again after a boot or a crash, and saves their writes before the node ends.

It runs only while the node has a mount.
"""

from __future__ import annotations

import os
import signal
import sqlite3
import sys
import time

from skystack_agent import processes, reserve
from skystack_agent.buckets import bucket_mount, rescue, uploads
from skystack_agent.buckets.bucket_mount import BucketMount
from skystack_agent.database import PENDING, Database
from skystack_agent.errors import AgentError
from skystack_agent.host import daemons, system
from skystack_agent.node import Node

RETRY_AFTER = 10


def mount_all(node: Node) -> list[BucketMount]:
    """Mounts the buckets that are down, and returns all of them. Raises AgentError."""
    with node.lock(uploads.LOCK):
        mounts = bucket_mount.all_mounts(node)
        for mount in mounts:
            try:
                if not mount.is_up():
                    mount.start()
            except (AgentError, OSError) as error:
                raise AgentError(f"{mount} cannot be mounted: {error}", reserve.error_code(error)) from None
    return mounts


def serve(node: Node) -> None:
    lock = daemons.acquire_lock(node, daemons.MOUNTS)
    if not lock:
        return
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    db, agent, retry_at = Database(node), os.path.realpath(node.agent), 0.0
    while not signals and os.path.isdir(node.buckets):
        daemons.restart_if_upgraded(node, daemons.MOUNTS, agent)
        try:
            _check_mounts(node, db, may_mount=time.monotonic() >= retry_at)
        except (AgentError, OSError, sqlite3.Error):
            retry_at = time.monotonic() + RETRY_AFTER
        time.sleep(1)
    # Only root can ask without the bus, which may have stopped already.
    if signals and node.is_dedicated and system.is_shutting_down(as_root=True):
        timeout = rescue.LAST_UPLOAD_TIMEOUT if rescue.is_complete(node, db) else daemons.SHUTDOWN_TIMEOUT
        try:
            uploads.at_shutdown(node, db, timeout)
        except AgentError as error:
            sys.exit(str(error))
    # systemd starts it again, unless it was systemd that ended it.
    sys.exit(len(signals))


def _check_mounts(node: Node, db: Database, may_mount: bool) -> None:
    mounts = bucket_mount.all_mounts(node)
    for mount in mounts:
        mount.trim_log()
    if any(mount.config["ends_at"] and time.time() >= mount.config["ends_at"] for mount in mounts):
        uploads.end_jobs_and_save(node, db, "the node's lifetime is about to end")
    elif may_mount and not all(mount.is_up() for mount in mounts):
        # While a mount is made anew its folder is bare, and a running job would write into that.
        jobs = db.live_jobs() if db.fact("boot") == node.boot else []
        if not any(job.status != PENDING and processes.is_alive(job.pid, job.started) for job in jobs):
            mount_all(node)
