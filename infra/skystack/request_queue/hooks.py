"""The moments at which a verb tells the queue how far it is. Every relaunch imports this, so it loads little."""

import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from contextvars import ContextVar
from pathlib import Path

from skystack.engine import locks
from skystack.system import home
from skystack.system.reporting import Reporter


def database() -> Path:
    return home.location() / "requests" / "requests.db"


def may_have_requests() -> bool:
    """Live ones. It spares a command the loading of the queue, which also says what is wrong with a bad file."""
    if not database().exists():
        return False
    try:
        with closing(sqlite3.connect(database(), timeout=60)) as db:
            return bool(db.execute("SELECT 1 FROM requests WHERE ended_at IS NULL").fetchone())
    except sqlite3.Error:
        return True


class Mode:
    """How a verb is being run. This one does nothing."""

    def finds(self, cluster: str) -> None:
        """The verb has checked its input, and goes on by the state of this cluster."""

    def plans(self, clusters: Iterable[str]) -> None:
        """The verb has checked its input, and will take long to work out its question."""

    def takes_turn(self, cluster: str, reporter: Reporter, *, needs_it_up: bool = False) -> None:
        """The verb must not overtake the requests that were made before it."""

    def in_turn(self, clusters: Sequence[str], reporter: Reporter) -> Iterable[str]:
        """The verb has several clusters to go through, in any order."""
        return clusters

    def lets_jobs_in(self, cluster: str, reporter: Reporter) -> None:
        """The verb is about to destroy the cluster if it has no jobs."""

    def acts(self, cluster: str | None = None) -> None:
        """The verb has asked its questions, and is about to change something."""

    def has_acted(self, cluster: str) -> None:
        """The verb has taken effect on this cluster."""

    def has_failed(self, cluster: str, error: BaseException) -> None:
        """Called with the cluster's lock still in hand."""


class Foreground(Mode):
    def takes_turn(self, cluster: str, reporter: Reporter, *, needs_it_up: bool = False) -> None:
        if may_have_requests() or (needs_it_up and locks.holder_of(cluster)):
            from skystack.request_queue import foreground

            foreground.await_turn(cluster, reporter, needs_it_up=needs_it_up)

    def in_turn(self, clusters: Sequence[str], reporter: Reporter) -> Iterable[str]:
        if len(clusters) < 2 or not (may_have_requests() or any(map(locks.holder_of, clusters))):
            return clusters
        from skystack.request_queue import foreground

        return foreground.free_ones_first(clusters, reporter)

    def lets_jobs_in(self, cluster: str, reporter: Reporter) -> None:
        if may_have_requests():
            from skystack.request_queue import foreground

            foreground.await_execs(cluster, reporter)

    def has_failed(self, cluster: str, error: BaseException) -> None:
        if may_have_requests():
            from skystack.request_queue import foreground

            foreground.fail_dependants(cluster, error)


# A rehearsal is one thread's, in what may be somebody's program. A worker's mode is its whole process's.
of_thread: ContextVar[Mode | None] = ContextVar("mode", default=None)
of_process: Mode = Foreground()


def current() -> Mode:
    return of_thread.get() or of_process
