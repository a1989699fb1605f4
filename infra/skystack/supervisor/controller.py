"""What the supervisor asks of a controller, and the table of all controllers. Every `status` imports it."""

from __future__ import annotations

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, NamedTuple

from skystack.clouds.base import import_object
from skystack.system import home

if TYPE_CHECKING:
    from skystack.supervisor.workers import Step, Worker


class Entry(NamedTuple):
    # The controller's class, as in "package.module:Class".
    path: str
    # Within the home. Until this exists the controller has no work, and is not imported.
    state: str
    # Selects its open work from that database. Empty if the state is a folder, with a record for each piece of work.
    open_work: str = ""

    def is_in_use(self) -> bool:
        return (home.location() / self.state).exists()

    def seems_busy(self) -> bool | None:
        """Returns whether the controller has open work, without importing it. None if that cannot be read."""
        path = home.location() / self.state
        with suppress(sqlite3.Error, OSError):
            if not self.open_work:
                return any(path.glob("*.json"))
            if path.exists():
                with closing(sqlite3.connect(path)) as db:
                    return bool(db.execute(f"SELECT 1 FROM {self.open_work}").fetchone())
        return None

    def load(self) -> Controller:
        controller: Controller = import_object(self.path)()
        return controller


CONTROLLERS = {
    "requests": Entry(
        "skystack.calls.controller:RequestController", "requests/requests.db", "requests WHERE ended_at IS NULL"
    ),
    "watches": Entry("skystack.supervisor.watches:WatchController", "supervisor/watches"),
    "jobs": Entry("skystack.managed.controller:JobController", "managed/jobs.db", "jobs WHERE is_open = 1"),
    "replicas": Entry("skystack.replicas.controller:ReplicaController", "replicas/replicas.db", "sets WHERE is_open"),
}


def any_seems_busy() -> bool:
    return any(entry.seems_busy() for entry in CONTROLLERS.values())


class Controller(ABC):
    """Decides which steps to run. It lives in the supervisor, which has nobody's credentials and serves others too.

    So its methods must be quick, and its module light. What it keeps in memory is lost when the supervisor is killed.
    """

    # Seconds until it is asked again.
    interval: float = 0.25

    @abstractmethod
    def has_work(self) -> bool:
        """Returns whether anything is open. The supervisor exits when no controller has work or a worker."""

    @abstractmethod
    def due(self, running: Sequence[Worker]) -> Iterable[Step]:
        """Returns the steps to start now, given this controller's workers. If it raises, it is asked again later."""

    def check_records(self) -> None:
        """Raises SkystackError if this code cannot carry on with the open work. An upgrade asks before it switches."""
        self.has_work()

    def worker_started(self, worker: Worker) -> bool:
        """Is called before a new worker gets its step. If it returns False or raises, the step does not run."""
        return True

    def start_failed(self, step: Step, error: OSError) -> None:
        """Is called if no process could be started. By default the error is logged, and the step is due again."""
        raise error

    def worker_ended(self, worker: Worker, exit_code: int | None) -> None:  # noqa: B027
        """Is called at least once for each worker. The code is None if an earlier supervisor started it."""

    def idle(self) -> None:  # noqa: B027
        """Is called when its work and its workers have run out."""
