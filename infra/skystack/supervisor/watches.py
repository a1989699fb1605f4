"""Watches: the controller for work that needs no more than one record, such as one for each cluster.

A watch names a function. A worker calls it in the environment of whoever added the watch, again and again, until it
returns True.
"""

import os
import pkgutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from skystack.supervisor import records, startup, workers
from skystack.supervisor.controller import Controller
from skystack.supervisor.secrets import CannotDecryptError, Environment, Sealer, boot_id
from skystack.supervisor.workers import Step, Worker
from skystack_agent import processes

RECORDS = "watches"


@dataclass(frozen=True, kw_only=True)
class Watch:
    # Tells it from an earlier watch of the same key, whose worker must not remove this one.
    id: str
    key: str
    function: str
    interval: float
    log: str
    survives_reboot: bool
    # The function's arguments and the caller's environment.
    sealed: str
    # The pid, start time and boot of a process that must end, or release the watch, before the first call.
    held_by: tuple[int, str, str] | None

    def save(self) -> None:
        records.write(RECORDS, self.id, vars(self))

    def remove(self) -> None:
        records.remove(RECORDS, self.id)

    def release(self) -> None:
        """Lets a held watch begin, although the process that added it goes on."""
        if any(watch.id == self.id for watch in everything()):
            # On a full disk, it still begins when this process ends.
            with suppress(OSError):
                replace(self, held_by=None).save()
                startup.ensure_running()


def add(
    key: str,
    function: str,
    arguments: Mapping[str, Any],
    *,
    interval: float,
    log: Path,
    survives_reboot: bool,
    is_held: bool = False,
    environment: Environment | None = None,
) -> Watch:
    """Has `function(**arguments)` called at once, and `interval` seconds after each call, until it returns True.

    It replaces any watch of the same key. A held watch begins when this process ends or releases it.
    """
    content = {"arguments": arguments, "environment": vars(environment or Environment.current())}
    earlier = [watch for watch in everything() if watch.key == key]
    watch = Watch(
        id=os.urandom(8).hex(),
        key=key,
        function=function,
        interval=interval,
        log=str(log),
        survives_reboot=survives_reboot,
        sealed=Sealer("supervisor", survives_reboot).seal(content).decode(),
        held_by=(os.getpid(), processes.start_time(os.getpid()), boot_id()) if is_held else None,
    )
    watch.save()
    for replaced in earlier:
        replaced.remove()
    startup.ensure_running()
    return watch


def everything() -> list[Watch]:
    return [Watch(**fields) for fields in records.read_all(RECORDS)]


def remove(key: str) -> None:
    """Ends a watch. A call that is under way goes on."""
    for watch in everything():
        if watch.key == key:
            watch.remove()


def call(watch_id: str, function: str, arguments: Mapping[str, Any]) -> None:
    """The step of a watch's worker."""
    if pkgutil.resolve_name(function)(**arguments):
        records.remove(RECORDS, watch_id)


class WatchController(Controller):
    def __init__(self) -> None:
        self._ended_at: dict[str, float] = {}

    def has_work(self) -> bool:
        return bool(everything())

    def due(self, running: Sequence[Worker]) -> Iterator[Step]:
        busy = {worker.key for worker in running}
        for watch in everything():
            is_resting = time.time() < self._ended_at.get(watch.id, 0) + watch.interval
            if watch.key in busy or is_resting or (watch.held_by and workers.is_alive(*watch.held_by)):
                continue
            try:
                yield _step(watch)
            except CannotDecryptError:
                # The machine has restarted, or the key is lost.
                watch.remove()

    def start_failed(self, step: Step, error: OSError) -> None:
        self._ended_at[step.notes["id"]] = time.time()
        raise error

    def worker_ended(self, worker: Worker, exit_code: int | None) -> None:
        self._ended_at[worker.notes["id"]] = time.time()


def _step(watch: Watch) -> Step:
    content = Sealer("supervisor", watch.survives_reboot).unseal(watch.sealed.encode(), f"The watch {watch.key}")
    environment, log = Environment(**content["environment"]), Path(watch.log)
    # A checkout, or a cluster's folder, that has been removed must not keep machines running.
    return Step(
        key=watch.key,
        function="skystack.supervisor.watches:call",
        arguments={"watch_id": watch.id, "function": watch.function, "arguments": content["arguments"]},
        environment=environment if os.path.isdir(environment.folder) else replace(environment, folder="/"),
        log=log if log.parent.is_dir() else Path(os.devnull),
        notes={"id": watch.id},
    )
