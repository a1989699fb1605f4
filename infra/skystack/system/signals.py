"""Handles Ctrl-C, SIGTERM and SIGHUP for commands that must clean up after themselves."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def ignored() -> AbstractContextManager[None]:
    """Ignores these signals. A CI runner follows SIGINT with SIGTERM, which must not stop the teardown."""
    # Ignored, which children inherit. A terminal signals the whole group, and each is in that for its first moment.
    return _handled_by(signal.SIG_IGN)


@contextmanager
def interrupted_once() -> Iterator[Callable[[], None]]:
    """Turns the first signal into a KeyboardInterrupt, and ignores the rest. Yields a function that ignores all."""
    numbers = _in_use()

    def ignore() -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)

    def interrupt(*_: object) -> None:
        ignore()
        raise KeyboardInterrupt

    with _handled_by(interrupt):
        yield ignore


def _in_use() -> list[signal.Signals]:
    """Lists the signals to handle. Only the main thread has handlers, and an ignored one, as under nohup, stays so."""
    is_main = threading.current_thread() is threading.main_thread()
    return [number for number in STOP_SIGNALS if is_main and signal.getsignal(number) is not signal.SIG_IGN]


@contextmanager
def _handled_by(handler: Callable[..., None] | signal.Handlers) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in _in_use()}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
