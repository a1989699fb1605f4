"""Waiting until what was written to a mounted bucket is in the bucket."""

from __future__ import annotations

import json
import os
import sqlite3
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from skystack_agent import processes
from skystack_agent.buckets import bucket_mount, fuse
from skystack_agent.buckets.bucket_mount import BucketMount
from skystack_agent.database import Database
from skystack_agent.errors import UNSAVED_WRITES, AgentError
from skystack_agent.jobs import scheduler
from skystack_agent.node import Node

LOCK = "buckets"
# Seconds for which a file may stay open after its job, as `tee` keeps a log.
CLOSE_TIMEOUT = 3
# An upload that has failed this often makes no progress by sending its bytes again.
MAX_UPLOAD_TRIES = 3


class Flush:
    """Follows the upload of the files that are unsaved now. Later writes are not waited for."""

    def __init__(self, mounts: Sequence[BucketMount]) -> None:
        self.left = {mount: names for mount in mounts if (names := mount.unsaved())}
        self.progressed_at = self._began = time.monotonic()
        self._hurried_at = 0.0
        self._sent: dict[BucketMount, int] = {}
        self._written_at: dict[tuple[BucketMount, str], str] = {}

    def step(self) -> dict[str, set[int]]:
        """Returns the files that are still open or being written to, with the processes that have them open."""
        now, held = time.monotonic(), {}
        is_due = now - self._hurried_at > 1
        self._hurried_at = now if is_due else self._hurried_at
        for mount, before in list(self.left.items()):
            self.left[mount] = names = before & mount.unsaved()
            if names != before:
                self.progressed_at = now
            if not names:
                del self.left[mount]
            elif is_due:
                queued = self._expedite(mount)
                if now - self._began > CLOSE_TIMEOUT:
                    held.update(_holders(mount, names - queued) if names - queued else {})
                    held.update({f"{mount.point}/{name}": set() for name in queued if self._is_rewritten(mount, name)})
        return held

    def spare(self, path: str) -> None:
        for mount, names in self.left.items():
            names.discard(path[len(mount.point) + 1 :] if path.startswith(mount.point + "/") else "")

    def failure(self) -> AgentError:
        parts = []
        for mount, names in self.left.items():
            files = min(names, default="") + (f" and {len(names) - 1} more" if len(names) > 1 else "")
            cause = mount.last_error("the upload has not finished")
            parts.append(f"{files!r} is not saved to {mount} ({cause})")
        return AgentError("; ".join(parts), UNSAVED_WRITES)

    def _is_rewritten(self, mount: BucketMount, name: str) -> bool:
        """Returns whether the file was written again.

        That restarts its upload, which would look like endless progress.
        """
        moment = mount.written_at(name)
        return moment is not None and self._written_at.setdefault((mount, name), moment) != moment

    def _expedite(self, mount: BucketMount) -> set[str]:
        """Ends the wait before an upload or its next try. Returns the files that are on their way."""
        queue = (mount.ask("vfs/queue") or {}).get("queue") or []
        for item in queue:
            if not item["uploading"] and item["expiry"] > 0:
                mount.ask("vfs/queue-set-expiry", id=item["id"], expiry=-1)
        # The uploads of later files say nothing about these.
        queue = [item for item in queue if item["name"] in self.left[mount]]
        sent = (mount.ask("core/stats") or {}).get("bytes", 0)
        if sent != self._sent.get(mount) and any(item["tries"] <= MAX_UPLOAD_TRIES for item in queue):
            self.progressed_at = time.monotonic()
        self._sent[mount] = sent
        return {item["name"] for item in queue}


def after_job(mounts: Sequence[BucketMount], say: Callable[[str], None], is_ending: Callable[[], bool]) -> None:
    """Waits for a job's writes to be uploaded, for as long as that makes progress. Raises AgentError."""
    flush, began, has_said = Flush(mounts), time.monotonic(), False
    while flush.left and not is_ending():
        for path in flush.step():
            flush.spare(path)
            say(f"{path} is still open or being written to, and goes to its bucket later")
        if any(time.monotonic() - flush.progressed_at > mount.config["patience"] for mount in flush.left):
            raise flush.failure()
        if not has_said and flush.left and time.monotonic() - began > CLOSE_TIMEOUT:
            say("waiting for cached writes to reach their bucket")
            has_said = True
        time.sleep(0.1)


def save_all(node: Node, mounts: Sequence[BucketMount], timeout: float | None = None) -> None:
    """Saves everything, and ends the processes that keep an unsaved file open. Raises AgentError at the deadline."""
    began = time.monotonic()
    while (flush := Flush(mounts)).left:
        limit = max(mount.config["patience"] for mount in mounts) if timeout is None else timeout
        while flush.left:
            with node.lock(LOCK):
                for mount in flush.left:
                    if not mount.is_up():
                        _start_for_saving(mount)
            holders = {pid for pids in flush.step().values() for pid in pids}
            processes.end(holders.copy, grace=2, tree=False, use_sudo=node.may_use_sudo)
            if flush.left and time.monotonic() - began > limit:
                raise flush.failure()
            time.sleep(0.1)


def end_jobs_and_save(node: Node, db: Database, why: str, timeout: float | None = None) -> None:
    """Ends all jobs and what they left running, which would write on, and then saves everything. Raises AgentError."""
    if mounts := [mount for mount in bucket_mount.all_mounts(node) if not mount.config["is_read_only"]]:
        jobs = [job.id for job in db.live_jobs()]
        for job_id in jobs:
            node.note(job_id, f"{why}, so the job is cancelled and its writes go to their bucket")
        # A full disk must not keep the uploads from being waited for.
        with suppress(AgentError, sqlite3.OperationalError):
            scheduler.cancel(node, db, jobs)
        scheduler.end_background(node, db)
        save_all(node, mounts, timeout)


def at_shutdown(node: Node, db: Database, timeout: float) -> None:
    """Uploads while the jobs save, for up to half of the time, and then saves all the rest. Raises AgentError."""
    began, mounts = time.monotonic(), bucket_mount.all_mounts(node)
    jobs_end_by = began + min(scheduler.longest_grace(db), timeout / 2)
    while scheduler.runner_pids(node) and time.monotonic() < jobs_end_by:
        Flush(mounts).step()
        time.sleep(0.5)
    save_all(node, mounts, timeout - (time.monotonic() - began))


def _start_for_saving(mount: BucketMount) -> None:
    try:
        mount.start()
    except AgentError as error:
        raise AgentError(
            f"writes to {mount} are not saved, and it cannot be mounted: {error}", UNSAVED_WRITES
        ) from None


def _holders(mount: BucketMount, names: set[str]) -> dict[str, set[int]]:
    node, found = mount.node, None
    if os.geteuid() and node.may_use_sudo:
        # What a job has started with sudo, or in a container, is root's.
        command = ["sudo", "-n", *node.command("open-files", mount.point)]
        with suppress(OSError, ValueError):
            found = json.loads(subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout)
    files = open_files(mount.point) if found is None else found
    return {f"{mount.point}/{name}": set(files[name]) for name in names if name in files}


def print_open_files(point: str) -> None:
    print(json.dumps(open_files(point)))


def open_files(point: str) -> dict[str, list[int]]:
    """Returns the processes that have each file of a mount open, by whichever path their namespace has to it."""
    devices = {device for device, _, place in fuse.mounts_of("self") if place == point}
    found: dict[str, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            views = [(place + "/", root) for device, root, place in fuse.mounts_of(pid) if device in devices]
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    target = os.readlink(f"/proc/{pid}/fd/{descriptor}")
                    for place, root in (view for view in views if target.startswith(view[0])):
                        found.setdefault(os.path.join(root, target[len(place) :])[1:], []).append(int(pid))
    return found
