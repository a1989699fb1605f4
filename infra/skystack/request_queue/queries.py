"""`requests list`, `logs`, `wait` and `cancel`. Each look also starts a dispatcher that is missing."""

import os
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from skystack.request_queue import duty, machine, schedule, store
from skystack.request_queue.model import CANCELLED, Request, RequestStatus
from skystack.system import home
from skystack.system.reporting import SILENT, Reporter
from skystack_agent import processes

PAUSE = 0.1
# Seconds between checks that the queue can move, while somebody waits.
CHECK_INTERVAL = 5


def time_limit() -> float:
    return home.seconds("SKYSTACK_REQUEST_TIMEOUT", 4 * 3600)


def _as_it_stands(request: Request) -> Request:
    """As the dispatcher will record it, so that nothing looks alive merely because the disk is full."""
    if request.is_live and (cause := schedule.doom(request, machine.world())):
        # Its worker may have recorded a result and left since it was read.
        now = store.get(request.id) or request
        return request.ended(cause) if now == request else now
    return request


def live() -> list[Request]:
    return [request for request in map(_as_it_stands, store.live()) if request.is_live]


def keep_moving(reporter: Reporter) -> bool:
    """False once the reporter has been told why the queue stands still."""
    try:
        if store.live():
            store.probe()
            if last_words := duty.ensure_dispatcher():
                reporter.warn(f"The requests' dispatcher had stopped, and is started again. It said: {last_words}")
    except (store.StoreError, OSError) as error:
        reporter.warn(f"No request can start or record its end: {error}")
        return False
    return True


def requests(*, include_ended: bool = False, reporter: Reporter = SILENT) -> list[Request]:
    """Oldest first: the live ones, and those that have failed within a day. Ended ones are kept for a week."""
    keep_moving(reporter)
    found = map(_as_it_stands, store.everything())
    return [one for one in found if include_ended or one.is_live or _is_fresh_failure(one)]


def _is_fresh_failure(request: Request) -> bool:
    return request.status is RequestStatus.FAILED and time.time() - (request.ended_at or 0) < 86400


def looks(request_id: str, reporter: Reporter) -> Iterator[Request]:
    """The request, again and again, until it has ended. Raises RequestNotFoundError."""
    due, told = 0.0, reporter
    while True:
        if time.monotonic() >= due:
            due, told = time.monotonic() + CHECK_INTERVAL, reporter if keep_moving(told) else SILENT
        yield (request := _as_it_stands(store.require(request_id)))
        if not request.is_live:
            return
        request_id = request.id
        time.sleep(PAUSE)


def wait_for_request(request_id: str, *, timeout: float | None = None, reporter: Reporter = SILENT) -> Request:
    """Returns the request once it has ended, or as it is after `timeout` seconds. A failure is in its `error`."""
    began = time.monotonic()
    for request in looks(request_id, reporter):
        if timeout is not None and time.monotonic() - began >= timeout:
            break
        if request.detail:
            reporter.step(request.detail)
    return request


def request_logs(request_id: str, *, follow: bool = True, reporter: Reporter = SILENT) -> Request:
    """Sends what a request has said, and what its setup or job printed, to `reporter.output`."""
    offset = 0
    for request in looks(request_id, reporter):
        if request.status is RequestStatus.PENDING and request.detail:
            reporter.step(request.detail)
        with suppress(FileNotFoundError), open(store.log_file(request.id), "rb") as log:
            log.seek(offset)
            while chunk := log.read(1 << 16):
                reporter.output(chunk)
            offset = log.tell()
        if not follow:
            break
    return request


def cancel_request(request_id: str, *, reporter: Reporter = SILENT) -> Request:
    """Withdraws a pending request, or interrupts a running one as Ctrl-C would and waits until it has cleared up."""
    return cancel_together([request_id], reporter)[0]


def cancel_together(request_ids: Sequence[str], reporter: Reporter) -> list[Request]:
    chosen = {request.id: request for request in map(store.require, request_ids)}
    # The latest first, or it would start when the one before it goes.
    for request in sorted(chosen.values(), key=lambda one: -one.created_at):
        _interrupt(request)
    return [wait_for_request(request_id, reporter=reporter) for request_id in chosen]


def _interrupt(request: Request) -> None:
    try:
        request = store.change(request.id, _cancelled) or request
    except store.StoreError:
        # A full disk must not keep a launch going.
        if request.status is not RequestStatus.RUNNING:
            raise
    is_here = request.is_live and request.boot == machine.boot()
    if is_here and request.pid and processes.is_alive(request.pid, request.pid_started):
        with suppress(ProcessLookupError):
            os.kill(request.pid, signal.SIGINT)


def _cancelled(request: Request) -> Request:
    return request.ended(CANCELLED) if request.status is RequestStatus.PENDING else replace(request, is_cancelled=True)
