"""The machine on which the supervisor runs, as a verb sees it. This one is the usual; client.py has the other kind."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from skystack.supervisor import controller

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class Host:
    """This machine."""

    def call(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Calls a function on the host. Its arguments and result are JSON, and a second call must be harmless."""
        return function(*arguments)

    def ensure_supervisor(self) -> None:
        """Starts the supervisor if it has work and does not run. Raises SkystackError."""
        # Importing the supervisor and its controllers takes longer than the rest of a query.
        seen = {entry.seems_busy() for entry in controller.CONTROLLERS.values() if entry.is_in_use()}
        if seen <= {False}:
            return
        from skystack.supervisor import daemon, startup

        if True in seen or daemon.has_work():
            startup.ensure_started()

    @property
    def is_this_machine(self) -> bool:
        return True

    def address_of(self, port: int) -> str:
        """Returns where the user reaches an open port of the host, as ADDRESS:PORT."""
        return f"127.0.0.1:{port}"
