"""Attaches and releases buckets for a client, and checks them before and after a job."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

from skystack_agent.buckets import bucket_mount, mount_daemon, rclone, relocation, uploads
from skystack_agent.buckets.bucket_mount import BucketMount
from skystack_agent.database import PENDING, Database
from skystack_agent.errors import BAD_TASK, NEEDS_USER, NO_BUCKET_ACCESS, AgentError
from skystack_agent.host import daemons
from skystack_agent.host.sudo import SudoFiles
from skystack_agent.node import Node
from skystack_agent.sync.receiver import Feed, Manifest, Receiver
from skystack_agent.wire import FOLDER, LINK, Wire

FAIL_FAST = ("--retries", "1", "--low-level-retries", "3", "--contimeout", "15s", "--timeout", "2m")


def release(node: Node, db: Database, keep: Sequence[str]) -> None:
    """Unmounts all buckets but these, once their writes are saved."""
    for mount in bucket_mount.all_mounts(node):
        if mount.key not in keep:
            _unmount(node, db, mount)
    with suppress(OSError):
        os.rmdir(node.buckets)


def _unmount(node: Node, db: Database, mount: BucketMount) -> None:
    with db.transaction():
        for job in _running_jobs(db):
            raise AgentError(f"job {job} may be using {mount}, which this task changes. Wait for it, or cancel it")
        # No job starts until the next setup.
        db.set_fact("marker", None)
    uploads.save_all(node, [mount])
    with node.lock(uploads.LOCK):
        mount.stop()
        # A background process may have written in the last moment, and the cache is all that there is of that.
        if (late := uploads.Flush([mount])).left:
            mount.start()
            raise late.failure()
        shutil.rmtree(mount.folder)
    Receiver(node, db, mount.config["destination"]).withdraw()


def _running_jobs(db: Database) -> list[int]:
    return [job.id for job in db.live_jobs() if job.status != PENDING and not job.is_setup]


class Attachment:
    """Mounts or copies one bucket to its destination.

    The request: key, destination, url, path, mode, flags, is_read_only, ways, rights_take, ends_at, patience, advice.
    """

    def __init__(self, node: Node, db: Database, wire: Wire, ticks: Iterator[None], request: dict[str, Any]) -> None:
        self._node, self._db, self._wire, self._ticks, self._request = node, db, wire, ticks, request
        self._destination, self._remote = request["destination"], f"{rclone.REMOTE}:{request['path']}"
        self._place = node.locate(self._destination)
        self._program = rclone.find(node.tools)

    def make(self) -> list[str]:
        """Mounts or copies the bucket. Returns warnings."""
        request = self._request
        try:
            access = self._working_access()
            return self._copy(access) if request["mode"] == "COPY" else self._mount(access)
        except AgentError as error:
            verb = "copied to" if request["mode"] == "COPY" else "mounted at"
            advice = request["advice"].get(error.advice_key)
            cause = f"{error}. {advice.rstrip('.')}" if advice else error
            raise AgentError(f"{request['url']} cannot be {verb} {self._destination}: {cause}", error.code) from None

    def _working_access(self) -> dict[str, Any]:
        """Returns the first credentials that can read the bucket. New permissions take a while to hold everywhere."""
        deadline, cause = time.monotonic() + self._request["rights_take"], None
        while True:
            for access in self._request["ways"]:
                try:
                    # A large bucket would take long to list, and its first entry is proof enough.
                    with self._rclone(access, "lsf", self._remote, *FAIL_FAST, until_output=True):
                        return dict(access)
                except AgentError as error:
                    cause = cause or error
            if time.monotonic() >= deadline:
                cause = cause or AgentError("the node has no credentials for it", NEEDS_USER)
                raise AgentError(str(cause), cause.code, advice_key=NO_BUCKET_ACCESS)
            self._wire.send({"waiting": "its access to " + self._request["url"]})
            again, cause = time.monotonic() + 3, None
            while time.monotonic() < again:
                next(self._ticks)

    def _mount(self, access: dict[str, Any]) -> list[str]:
        node, request = self._node, self._request
        before = next((mount for mount in bucket_mount.all_mounts(node) if mount.key == request["key"]), None)
        if before and before.config["url"] != request["url"]:
            _unmount(node, self._db, before)
            before = None
        warnings = []
        # The other mounts are known by their present paths.
        if not bucket_mount.all_mounts(node):
            relocation.move_out(node)
        if not before:
            self._create_destination(FOLDER, "")
            if os.listdir(self._place):
                warnings.append(f"{request['url']} hides the files that {self._destination} has on the node")
        # What is cached, or a job is about to write, must still be saved, so a mount that could write stays one.
        is_busy = before and not before.config["is_read_only"] and (before.unsaved() or _running_jobs(self._db))
        lacks_rights = access["is_anonymous"] and not request["is_read_only"] and not is_busy
        if lacks_rights:
            warnings.append(f"{request['url']} is mounted read-only. {request['advice']['no-access'].rstrip('.')}")
        config = {name: request[name] for name in ("destination", "url", "path", "flags", "ends_at", "patience")}
        point = before.point if before else os.path.realpath(self._place)
        config.update(
            way=access, program=self._program, point=point, is_read_only=request["is_read_only"] or lacks_rights
        )
        mount = BucketMount(node, request["key"], config)
        with node.lock(uploads.LOCK):
            mount.save()
            # Under a running job, new credentials wait for the next mount.
            if not (before and mount.is_up() and (before.config["way"] == access or _running_jobs(self._db))):
                mount.start()
        daemons.start(node, daemons.MOUNTS)
        return warnings

    def _copy(self, access: dict[str, Any]) -> list[str]:
        node, has_prefix = self._node, "/" in self._request["path"]
        is_folder = True
        if has_prefix:
            with self._rclone(access, "lsjson", "--stat", self._remote, *FAIL_FAST) as printed:
                is_folder = json.load(printed)["IsDir"]
            with self._rclone(access, "lsf", self._remote, *FAIL_FAST, until_output=True) as printed:
                if not printed.read(1):
                    raise AgentError("the bucket has nothing at that path", BAD_TASK)
        target = self._place
        # Outside the node's folder, a copy would stay on somebody's own machine for good.
        if node.is_guest and self._destination.startswith("/"):
            target = os.path.join(node.state, "copies", self._request["key"])
            self._create_destination(LINK, target)
        elif is_folder:
            self._create_destination(FOLDER, "")
        else:
            target = os.path.join(node.state, "copy.partial")
        words = ["copy", *rclone.WITHOUT_MARKS, *self._exclude_inner_mounts()] if is_folder else ["copyto"]
        with self._rclone(access, *words, self._remote, target, "--transfers", "16", "--multi-thread-streams", "8"):
            pass
        if target.endswith("copy.partial"):
            Receiver(node, self._db, self._destination).make_parent(self._place)
            if os.path.isdir(self._place):
                raise AgentError("it is a file, and the node has a folder there")
            SudoFiles(node.may_use_sudo).rename(target, self._place)
        return []

    def _exclude_inner_mounts(self) -> Iterator[str]:
        """Yields options that keep a copy from writing into a bucket that is mounted inside it."""
        for mount in bucket_mount.all_mounts(self._node):
            if (inner := mount.config["destination"]).startswith(self._destination + "/"):
                yield "--exclude=" + re.sub(r"([][\\*?{}])", r"\\\1", inner[len(self._destination) :]) + "/**"

    def _create_destination(self, kind: str, target: str) -> None:
        """Makes the folder or link as a file mount would be made, so that it goes when those do."""
        manifest = Manifest(self._destination, self._destination, [["", kind, 0o755, target]])
        with self._node.lock("files"):
            Receiver(self._node, self._db, self._destination).sync(Feed(self._wire), manifest)

    @contextmanager
    def _rclone(self, access: dict[str, Any], *words: str, until_output: bool = False) -> Iterator[IO[bytes]]:
        """Runs rclone and yields its output. It ends with the session."""
        with tempfile.TemporaryDirectory(dir=self._node.state) as folder:
            out, log = (os.path.join(folder, name) for name in ("out", "log"))
            with open(out, "wb") as printed, open(log, "wb") as errors:
                # With markers, a folder that nothing was written to yet would read as a missing bucket.
                options = {**access["options"], "directory_markers": "false"}
                environment = rclone.configure(folder, {**access, "options": options})
                process = subprocess.Popen(
                    [self._program, *words], env=environment, stdin=subprocess.DEVNULL, stdout=printed, stderr=errors
                )
            try:
                while (code := process.poll()) is None and not (until_output and os.path.getsize(out)):
                    next(self._ticks)
            finally:
                process.kill()
                process.wait()
            if code:
                with open(log, errors="replace") as file:
                    raise rclone.as_error(file.read(), f"rclone ended with {code}")
            with open(out, "rb") as file:
                yield file


class JobMounts:
    """The node's mounts during one job."""

    def __init__(self, node: Node) -> None:
        """Raises AgentError unless every mount works."""
        self._mounts = mount_daemon.mount_all(node)
        self._servers = [mount.server() for mount in self._mounts]
        for mount in self._mounts:
            # The job must see what others have put into the bucket by now.
            if mount.ask("vfs/forget") is None:
                raise AgentError(f"the mount of {mount} does not answer")

    def finish(self, say: Callable[[str], None], is_ending: Callable[[], bool]) -> None:
        """Raises AgentError unless all that the job has written is in its bucket."""
        for mount, server in zip(self._mounts, self._servers):
            if mount.server() != server or not mount.is_up():
                raise AgentError(f"the mount of {mount} broke while the job ran, so its writes may be incomplete")
        uploads.after_job(self._mounts, say, is_ending)
