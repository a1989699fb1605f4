"""The process that does one request, in the surroundings of the call that made it."""

import io
import os
import pickle
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

from skystack.errors import InputError, NotVerifiedError, SkystackError
from skystack.request_queue import duty, foreground, hooks, queries, store
from skystack.request_queue.model import CANCELLED, Failure, Outcome, Request
from skystack.request_queue.precheck import Script
from skystack.system.reporting import Reporter
from skystack.task import input_files

ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Seconds for which a result waits for room on the disk.
PATIENCE = 60


class Log(io.RawIOBase):
    """Drops what does not fit. A full disk is no reason to give up a job or a teardown."""

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 2

    def write(self, data: Any) -> int:
        with suppress(OSError):
            return os.write(2, data)
        return len(data)


class Working(hooks.Hooks, Reporter):
    def __init__(self, request_id: str, script: Script) -> None:
        self._id, self._script, self._last_step = request_id, script, ""
        self._failed: set[str] = set()

    def in_queue_order(self, clusters: Sequence[str], reporter: Reporter) -> Iterator[str]:
        left = list(clusters)
        while left:
            name, reason = self._next_free(left)
            if reason:
                # It gives up its place in the lane, which the request that it waits for may need.
                self._record(partial(replace, is_waiting=True))
                while reason:
                    self.step(reason)
                    time.sleep(queries.PAUSE)
                    name, reason = self._next_free(left)
                self._record(partial(replace, is_waiting=False))
            left.remove(name)
            yield name

    def _next_free(self, clusters: Sequence[str]) -> tuple[str, str | None]:
        earlier: list[Request] = []
        with suppress(store.StoreError):
            earlier += takewhile(lambda one: one.id != self._id, queries.live())
        return foreground.next_free(clusters, earlier)

    def on_failure(self, cluster: str, error: BaseException) -> None:
        self._failed.add(cluster)

    def after_change(self, cluster: str) -> None:
        # The teardown after a failed launch is not what others have waited for.
        if cluster not in self._failed:
            self._record(lambda request: replace(request, done=tuple({*request.done, cluster}), detail=None))

    def step(self, text: str) -> None:
        if text != self._last_step:
            self._last_step = text
            self.note(text + "...")
            self._record(partial(replace, detail=text))

    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def warn(self, text: str) -> None:
        self.note(f"Warning: {text}")

    def output(self, data: bytes) -> None:
        sys.stderr.buffer.write(data)
        sys.stderr.buffer.flush()

    def confirm(self, question: str) -> None:
        if self._script.agreed is not None and question not in self._script.agreed:
            raise InputError(f"{question} That was not agreed to when the request was made. Add -y to say yes to all.")

    def _record(self, how: Callable[[Request], Request]) -> None:
        with suppress(store.StoreError):
            store.change(self._id, how)


def _perform(request_id: str, work: bytes) -> Outcome:
    try:
        try:
            for number in ENDINGS:
                signal.signal(number, signal.default_int_handler)
            # The shell that keeps the dispatcher has it ignored, and nodes on this machine would inherit that.
            signal.signal(signal.SIGQUIT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
            script: Script = pickle.loads(work)
            hooks.process_hooks = working = Working(request_id, script)
            input_files.snapshot.set(script.files)
            return script.perform(working)
        finally:
            for number in ENDINGS:
                signal.signal(number, lambda *_: None)
    except (Exception, KeyboardInterrupt) as error:
        if os.environ.get("SKYSTACK_DEBUG") or not isinstance(error, SkystackError | OSError | KeyboardInterrupt):
            traceback.print_exc()
        print("Interrupted." if isinstance(error, KeyboardInterrupt) else f"Error: {error}", file=sys.stderr)
        return Outcome(error=Failure.of(error))


def _ended(outcome: Outcome, request: Request) -> Request:
    error = outcome.error
    # What an interruption breaks on its way out is no failure, unless it leaves machines running.
    if error and request.is_cancelled and error.exit_code != NotVerifiedError.exit_code:
        error = CANCELLED
    return request.ended(error, outcome.result)


def main(request_id: str) -> None:
    if not (work := sys.stdin.buffer.read()):
        return
    sys.stdout = sys.stderr = io.TextIOWrapper(io.BufferedWriter(Log()), "utf-8", "backslashreplace")
    outcome = _perform(request_id, work)
    sys.stderr.flush()
    for _ in range(PATIENCE):
        with suppress(store.StoreError, OSError):
            store.change(request_id, partial(_ended, outcome))
            if store.live():
                duty.ensure_dispatcher()
            break
        time.sleep(1)
    # As the command does: a thread that an interruption has left must not keep the process.
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
