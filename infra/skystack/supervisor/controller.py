"""What the supervisor asks of a controller, and the table of all controllers."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from skystack.supervisor.workers import Step, Worker
from skystack.system import home


class Entry(NamedTuple):
    # The controller's class, as in "package.module:Class".
    path: str
    # Within the home. Until this exists the controller has no work, and is not imported.
    state: str

    def is_in_use(self) -> bool:
        return (home.location() / self.state).exists()

    def load(self) -> "Controller":
        controller: Controller = pkgutil.resolve_name(self.path)()
        return controller


CONTROLLERS = {
    "requests": Entry("skystack.calls.controller:RequestController", "requests/requests.db"),
    "watches": Entry("skystack.supervisor.watches:WatchController", "supervisor/watches"),
    "jobs": Entry("skystack.managed.controller:JobController", "managed/jobs.db"),
}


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
