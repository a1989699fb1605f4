"""One mounted bucket: a folder in the node's state with its config and its cache, and the rclone that serves it."""

from __future__ import annotations

import json
import os
import re
import socket
import subprocess
import time
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from typing import Any

from skystack_agent import processes
from skystack_agent.buckets import fuse, rclone
from skystack_agent.errors import NO_FUSE, AgentError
from skystack_agent.node import Node, remove_file, write_private

FORMAT = 1
# Seconds for rclone to mount, or to answer.
RCLONE_TIMEOUT = 120
MAX_LOG_SIZE = 8 << 20


class BucketMount:
    def __init__(self, node: Node, key: str, config: dict[str, Any]) -> None:
        """`config` has destination, url, path, flags, way, program, point, ends_at, patience and is_read_only."""
        self.node, self.key, self.config = node, key, config
        self.folder = os.path.join(node.buckets, key)
        self.point: str = config["point"]

    def __str__(self) -> str:
        return f"{self.config['url']} at {self.config['destination']}"

    def save(self) -> None:
        write_private(self._path("mount.json"), json.dumps({**self.config, "version": FORMAT}))

    def server(self) -> tuple[int, str] | None:
        """Returns the pid and start time of its rclone, if that runs."""
        with suppress(OSError, ValueError), open(self._path("server.json")) as file:
            boot, pid, started = json.load(file)
            if boot == self.node.boot and processes.is_alive(pid, started):
                return pid, started
        return None

    def is_up(self) -> bool:
        return bool(self.server()) and self.point in fuse.points()

    def start(self) -> None:
        """Mounts the bucket. Needs the lock. rclone uploads what an earlier one has left in the cache."""
        self.stop()
        may_share = fuse.write_helper(self.node, self.folder)
        environment = rclone.configure(self.folder, self.config["way"])
        environment["PATH"] = self.folder + os.pathsep + environment.get("PATH", os.defpath)
        command = [self.config["program"], "mount", f"{rclone.REMOTE}:{self.config['path']}", self.point]
        command += ["--devname", fuse.source(), "--cache-dir", self._path("cache"), "--allow-non-empty"]
        command += ["--rc", "--rc-no-auth", "--rc-addr", "unix://control", "--file-perms", "0777"]
        command += [*rclone.WITHOUT_MARKS, *self.config["flags"]]
        command += ["--allow-other"] if may_share else []
        command += ["--read-only"] if self.config["is_read_only"] else []
        remove_file(self._path("control"))
        remove_file(self._path("log"))
        # Through a shell, so that it is nobody's child here.
        started = subprocess.run(
            ["/bin/sh", "-c", '"$@" >>log 2>&1 & echo $!', "sh", *command],
            cwd=self.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        pid, deadline = int(started.stdout), time.monotonic() + RCLONE_TIMEOUT
        write_private(self._path("server.json"), json.dumps([self.node.boot, pid, processes.start_time(pid)]))
        while not (self.is_up() and self.ask("vfs/stats")):
            if not self.server() or time.monotonic() > deadline:
                self.stop()
                if output := re.search("mount helper error: (.*)", self._log()):
                    raise AgentError(output[1], advice_key=NO_FUSE)
                raise rclone.as_error(self._log(), "rclone did not mount it")
            time.sleep(0.03)

    def stop(self) -> None:
        """Unmounts the bucket and keeps the cache. Needs the lock."""
        if server := self.server():
            processes.end(lambda: [server[0]] if processes.is_alive(*server) else [], grace=2)
        if self.point in fuse.points():
            fuse.detach(self.point, self.node.may_use_sudo)
        if self.point in fuse.points():
            raise AgentError(f"{self.point} cannot be unmounted")

    def ask(self, command: str, **arguments: object) -> dict[str, Any] | None:
        """Calls rclone's control API. Returns None if rclone does not answer, or refuses."""
        folder, connection = os.open(self.folder, os.O_RDONLY), HTTPConnection("rclone")
        try:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(RCLONE_TIMEOUT)
            # A socket's address holds only some hundred bytes.
            connection.sock.connect(f"/proc/self/fd/{folder}/control")
            connection.request("POST", "/" + command, json.dumps(arguments), {"Content-Type": "application/json"})
            answer = connection.getresponse()
            return dict(json.load(answer)) if answer.status == 200 else None
        except (OSError, HTTPException, ValueError):
            return None
        finally:
            connection.close()
            os.close(folder)

    def unsaved(self) -> set[str]:
        """Returns the files with writes that the bucket lacks, by the cache's own notes, which outlast rclone."""
        if self.config["is_read_only"]:
            return set()
        root = self._path("cache", "vfsMeta", rclone.REMOTE)
        notes = (os.path.join(parent, name) for parent, _, names in os.walk(root) for name in names)
        depth = len(self.config["path"].split("/"))
        return {os.path.relpath(note, root).split("/", depth)[-1] for note in notes if _is_dirty(note)}

    def written_at(self, name: str) -> str | None:
        return self._note(name).get("ModTime")

    def cached_file(self, name: str) -> str:
        return self._path("cache", "vfs", rclone.REMOTE, self.config["path"], name)

    def has_whole(self, name: str) -> bool:
        """Returns whether the cache has all of a file. rclone fetches the rest of a changed one only to upload it."""
        ranges = self._note(name).get("Rs") or ()
        return bool(sum(one["Size"] for one in ranges) >= os.path.getsize(self.cached_file(name)))

    def _note(self, name: str) -> dict[str, Any]:
        note = self._path("cache", "vfsMeta", rclone.REMOTE, self.config["path"], name)
        with suppress(OSError, ValueError), open(note, "rb") as file:
            return dict(json.load(file))
        return {}

    def last_error(self, otherwise: str) -> str:
        return rclone.last_error(self._log(), otherwise)

    def trim_log(self) -> None:
        with suppress(OSError):
            if os.path.getsize(self._path("log")) > MAX_LOG_SIZE:
                os.truncate(self._path("log"), 0)

    def _log(self) -> str:
        with suppress(OSError), open(self._path("log"), "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 16384, 0))
            return file.read().decode(errors="replace")
        return ""

    def _path(self, *below: str) -> str:
        return os.path.join(self.folder, *below)


def all_mounts(node: Node) -> list[BucketMount]:
    found = []
    for key in sorted(os.listdir(node.buckets)) if os.path.isdir(node.buckets) else ():
        with suppress(FileNotFoundError), open(os.path.join(node.buckets, key, "mount.json")) as file:
            found.append(BucketMount(node, key, json.load(file)))
    return found


def _is_dirty(note: str) -> bool:
    try:
        with open(note, "rb") as file:
            return bool(json.load(file)["Dirty"])
    except FileNotFoundError:
        return False
    except ValueError:
        # rclone is writing it.
        return True
