"""What Ctrl-C, SIGTERM and SIGHUP do while a command that cleans up after itself is at work."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def ignored() -> AbstractContextManager[None]:
    """Ignores them. A runner follows SIGINT with SIGTERM, which must not stop the teardown that the first began."""
    # Ignored, which children inherit. A terminal signals the whole group, and each is in that for its first moment.
    return _handled_by(signal.SIG_IGN)


@contextmanager
def interrupted_once() -> Iterator[Callable[[], None]]:
    """Makes the first of them a KeyboardInterrupt, and ignores the rest. The function ignores them from then on."""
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
    """Only the main thread has handlers, and a signal that is ignored, as under nohup, stays so."""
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
