"""Runs the same work on all of a cluster's nodes at once."""

import threading
from collections.abc import Callable, Iterable, Sequence
from queue import SimpleQueue
from typing import TypeVar

from skystack.system.reporting import Reporter

Item = TypeVar("Item")
Result = TypeVar("Result")


def each(work: Callable[[Item], Result], items: Sequence[Item], *, fails_fast: bool = False) -> list[Result]:
    """Calls `work` on each item in a thread, and returns the results in order.

    It raises the first failure when all have ended, or with `fails_fast` at once. The caller must then close what the
    other threads wait on.
    """
    if len(items) < 2:
        return [work(item) for item in items]
    ended: SimpleQueue[tuple[int, Result | Exception]] = SimpleQueue()

    def attempt(number: int, item: Item) -> None:
        try:
            ended.put((number, work(item)))
        except Exception as error:
            ended.put((number, error))

    for numbered in enumerate(items):
        # An executor's threads would keep an interrupted command from exiting.
        threading.Thread(target=attempt, args=numbered, daemon=True).start()
    results: dict[int, Result] = {}
    failures: list[Exception] = []
    while len(results) + len(failures) < len(items) and not (failures and fails_fast):
        number, outcome = ended.get()
        if isinstance(outcome, Exception):
            failures.append(outcome)
        else:
            results[number] = outcome
    if failures:
        raise failures[0]
    return [results[number] for number in range(len(items))]


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Returns the results of `work` on each item, in order. It runs a few at a time, as suits calls to an API."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(10) as pool:
        return list(pool.map(work, items))


class SharedReporter(Reporter):
    """A reporter for several threads. A step that one node has begun is not announced again for the next."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self._lock = reporter, threading.Lock()
        self._said: set[str] = set()

    def step(self, text: str) -> None:
        self._once(self._reporter.step, text)

    def note(self, text: str) -> None:
        self._once(self._reporter.note, text)

    def warn(self, text: str) -> None:
        self._once(self._reporter.warn, text)

    def output(self, data: bytes) -> None:
        with self._lock:
            self._reporter.output(data)

    def _once(self, say: Callable[[str], None], text: str) -> None:
        with self._lock:
            if text not in self._said:
                self._said.add(text)
                say(text)
