"""Runs a verb at the call as far as its first change, so that its checks and its questions come at once."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from skystack.clouds import registry
from skystack.engine import locks
from skystack.request_queue import hooks, queries, schedule
from skystack.request_queue.model import Outcome
from skystack.request_queue.verbs import REHEARSED
from skystack.system.reporting import SILENT, Reporter
from skystack.task import input_files, reader
from skystack.task.model import Overrides


@dataclass(frozen=True)
class Script:
    """What a worker gets."""

    perform: Callable[[Reporter], Outcome]
    files: dict[str, str]
    # The questions that the caller has said yes to. None for all.
    agreed: frozenset[str] | None


class _Rehearsed(BaseException):
    """No verb takes it for a failure of its own."""


class Rehearsal(hooks.Hooks, Reporter):
    def __init__(self, verb: str, reporter: Reporter, *, yes: bool) -> None:
        self.verb, self.clusters = verb, list[str]()
        self._reporter, self._yes = reporter, yes or reporter is SILENT
        self._files: dict[str, str] = {}
        self._agreed: set[str] = set()
        self._is_blind = verb not in REHEARSED

    @contextmanager
    def running(self) -> Iterator[None]:
        """A verb inside it is left quietly before its first change, and the files that it reads are kept."""
        tokens = hooks.thread_hooks.set(self), input_files.snapshot.set(self._files)
        try:
            with suppress(_Rehearsed):
                yield
        finally:
            hooks.thread_hooks.reset(tokens[0])
            input_files.snapshot.reset(tokens[1])

    def read_task(self, task: str | Path, envs: Mapping[str, str], secrets: Mapping[str, str]) -> None:
        """For a verb that cannot be rehearsed."""
        with self.running():
            reader.read_file(Path(task), Overrides({}, envs, secrets), registry.names)

    def script(self, perform: Callable[[Reporter], Outcome], *, may_ask: bool) -> Script:
        """Asks once for everything if the verb's own questions could not be had."""
        if self._is_blind and may_ask and not self._yes:
            what = " ".join([self.verb, *self.clusters])
            self._reporter.confirm(f"What `{what}` will ask cannot be known yet. Queue it, and say yes to all?")
            self._yes = True
        return Script(perform, self._files, None if self._yes else frozenset(self._agreed))

    def before_lookup(self, cluster: str) -> None:
        self._concerns([cluster])

    def before_planning(self, clusters: Iterable[str]) -> None:
        self._concerns(list(clusters))
        if self._yes:
            raise _Rehearsed

    def before_change(self, cluster: str | None = None) -> None:
        if cluster and cluster not in self.clusters:
            self.clusters.append(cluster)
        raise _Rehearsed

    def _concerns(self, clusters: list[str]) -> None:
        self.clusters += [name for name in clusters if name not in self.clusters]
        # What is there now says nothing about what will be there when its turn comes.
        if schedule.ahead(self.verb, clusters, queries.live()) or any(map(locks.holder_of, clusters)):
            self._is_blind = True
            raise _Rehearsed

    def step(self, text: str) -> None:
        self._reporter.step(text)

    def note(self, text: str) -> None:
        self._reporter.note(text)

    def warn(self, text: str) -> None:
        self._reporter.warn(text)

    def confirm(self, question: str) -> None:
        self._reporter.confirm(question)
        self._agreed.add(question)
