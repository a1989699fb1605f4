"""Pulumi's lock on a stack, which has no lease, and the heartbeat that skystack keeps beside it."""

import json
import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from skystack.compiler.project import NAME
from skystack.engine import backend_files
from skystack.engine.backend import Backend
from skystack.errors import CloudError
from skystack_agent import processes

# Not among the locks, where Pulumi would take a heartbeat for one.
HEARTBEATS = ".skystack/heartbeats"
HEARTBEAT_INTERVAL = 10
# Long enough to cover two machines' clocks being a little apart.
HEARTBEAT_TIMEOUT = 180
HOLDER = re.compile(r"(\.pulumi/locks/\S+?\.json)\S*: created by (.*)@(\S+) \(pid (\d+)\) at (\S+)")


@dataclass(frozen=True)
class Holder:
    # The lock's file. On Pulumi Cloud, a mark of the skystack home that has begun the update.
    key: str
    user: str
    host: str
    pid: int
    since: str

    def __str__(self) -> str:
        return (
            f"{self.user}@{self.host} (pid {self.pid}) since {self.since}"
            if self.pid
            else f"somebody since {self.since}"
        )


class Liveness(Enum):
    ALIVE = auto()
    DEAD = auto()
    UNKNOWN = auto()


def holders(error_text: str) -> list[Holder]:
    """Every self-managed backend names them alike when it refuses."""
    return [Holder(f, user, host, int(pid), since) for f, user, host, pid, since in HOLDER.findall(error_text)]


def liveness(is_local: bool, runs_here: bool, beat_age: float | None) -> Liveness:
    if is_local:
        return Liveness.ALIVE if runs_here else Liveness.DEAD
    if beat_age is None:
        return Liveness.UNKNOWN
    return Liveness.DEAD if beat_age > HEARTBEAT_TIMEOUT else Liveness.ALIVE


def pid_namespace() -> str:
    """Containers and cloned machines can share a host name and still not see each other's processes."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return os.path.realpath("/proc/self/ns/pid").rpartition("/")[2] + (
        boot.read_text().strip() if boot.exists() else ""
    )


class StackLocks:
    # Whether a dead run's lock lapses by itself, so that waiting for an unknown holder makes sense.
    has_lease = False

    def __init__(self, backend: Backend, stack: str) -> None:
        self._stack, self._store, self._is_folder = (
            stack,
            backend_files.for_backend(backend),
            backend.folder is not None,
        )
        self._folder = f".pulumi/locks/organization/{NAME}/{stack}"

    @property
    def can_be_read(self) -> bool:
        return self._store is not None

    def holders(self) -> list[Holder]:
        assert self._store
        found = []
        for file in (f"{self._folder}/{name}" for name in self._store.listing(self._folder) if name.endswith(".json")):
            if (content := self._store.read(file)) is None:
                continue
            try:
                lock = json.loads(content)
                found.append(Holder(file, lock["username"], lock["hostname"], int(lock["pid"]), lock["timestamp"]))
            except (ValueError, KeyError, TypeError):
                found.append(Holder(file, "unknown", "unknown", 0, "an unknown time"))
        return found

    def update_flags(self) -> list[str]:
        """What `up`, `refresh` and `destroy` need so that their lock names its holder."""
        return []

    def named_in(self, error_text: str) -> list[Holder]:
        """The runs because of which a command has failed."""
        return holders(error_text)

    def can_watch(self, holder: Holder) -> bool:
        """False if only trying a command again shows whether the holder is still there."""
        return self.can_be_read

    def is_held_by(self, holder: Holder) -> bool:
        with suppress(CloudError, OSError):
            return not self._store or self._store.read(self._file_of(holder)) is not None
        return True

    def liveness_of(self, holder: Holder) -> Liveness:
        is_local, age = holder.host == socket.gethostname(), None
        with suppress(CloudError, OSError, ValueError, KeyError):
            if self._store and (content := self._store.read(self._beat(holder.host, holder.pid))):
                beat = json.loads(content)
                is_local, age = is_local and beat["processes"] == pid_namespace(), time.time() - beat["at"]
        return liveness(is_local, processes.find(holder.pid) is not None, age)

    def clear(self, holder: Holder) -> None:
        assert self._store
        self._store.delete(self._file_of(holder))
        self._store.delete(self._beat(holder.host, holder.pid))

    def forget_beats(self) -> None:
        """For a stack that is gone."""
        with suppress(CloudError, OSError):
            for name in self._store.listing(HEARTBEATS) if self._store else ():
                if self._store and name.startswith(f"{self._stack}@"):
                    self._store.delete(f"{HEARTBEATS}/{name}")

    def clear_half_written(self) -> None:
        """A run killed while it wrote its lock leaves a file that names no holder, and that Pulumi cannot get past."""
        for name in self._store.listing(self._folder) if self._store and self._is_folder else ():
            if self._store and name.endswith(".tmp"):
                # A live run renames it at once.
                time.sleep(1)
                self._store.delete(f"{self._folder}/{name}")

    @contextmanager
    def heartbeat(self, engine_pid: int) -> Iterator[None]:
        name, store, done = self._beat(socket.gethostname(), engine_pid), self._store, threading.Event()

        def beat() -> None:
            while store and not done.is_set():
                with suppress(CloudError, OSError):
                    content = {"version": 1, "at": time.time(), "processes": pid_namespace()}
                    store.write(name, json.dumps(content).encode())
                done.wait(HEARTBEAT_INTERVAL)

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            with suppress(CloudError, OSError):
                # A lock that the engine has left behind keeps its heartbeat, which lets others clear it.
                if store and all(holder.pid != engine_pid for holder in self.holders()):
                    store.delete(name)

    def _file_of(self, holder: Holder) -> str:
        return f"{self._folder}/{holder.key.rpartition('/')[2]}"

    def _beat(self, host: str, pid: int) -> str:
        return f"{HEARTBEATS}/{self._stack}@{host.replace('/', '_')}@{pid}.json"
