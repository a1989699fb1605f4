"""Makes a command in the foreground wait for the requests before it, and passes its failure on to those behind."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile

from skystack.engine import locks
from skystack.errors import LockedError, SkystackError
from skystack.request_queue import queries, schedule, store
from skystack.request_queue.model import Failure, Request
from skystack.system import durations
from skystack.system.reporting import Reporter


def readable_requests(reporter: Reporter) -> list[Request]:
    """Returns the live requests. If they cannot be read, it warns and returns none."""
    try:
        return queries.live()
    except store.StoreError as error:
        # A damaged queue runs nothing, and must not keep machines running.
        reporter.warn(str(error))
        return []


def wait_for_turn(cluster: str, reporter: Reporter, *, needs_it_up: bool) -> None:
    """Waits for the requests on the cluster that are there now, and for a launch in another terminal."""
    began, limit = time.monotonic(), queries.time_limit()

    def wait(reason: str) -> None:
        if time.monotonic() - began >= limit:
            raise LockedError(f"The command's turn did not come within {durations.exact(limit)}. {reason}.")
        reporter.step(reason)

    earlier = schedule.blockers("exec", [cluster], readable_requests(reporter))
    launch = schedule.latest_launch(earlier) if needs_it_up else None
    for request in earlier:
        for now in queries.poll(request.id, reporter):
            if not now.is_live or cluster in now.done:
                break
            wait(f"Waiting for {request.title}")
        if request is launch and (cause := schedule.failure_of_launch(now, [cluster])):
            error = SkystackError(cause.message)
            error.exit_code = cause.exit_code
            raise error
    # A cluster that is being made has no record yet, so its absence would be taken for a mistake.
    while needs_it_up and not earlier and (reason := schedule.lock_reason(cluster, locks.holder_of(cluster))):
        wait(reason)
        time.sleep(0.03)


def in_queue_order(clusters: Sequence[str], reporter: Reporter) -> Iterator[str]:
    """Yields each cluster when it is free. The last one, and all that are left at the time limit, may still be busy."""
    left, limit = list(clusters), time.monotonic() + queries.time_limit()
    queries.ensure_supervisor(reporter)
    while len(left) > 1:
        name, reason = next_free(left, readable_requests(reporter))
        if reason and time.monotonic() < limit:
            reporter.step(reason)
            time.sleep(queries.POLL_INTERVAL)
        else:
            left.remove(name)
            yield name
    yield from left


def next_free(clusters: Sequence[str], earlier: Sequence[Request]) -> tuple[str, str | None]:
    """Returns a cluster whose turn has come and None, or else the first cluster and what it waits for."""
    found = [(name, schedule.reason_to_wait("down", name, earlier, locks.holder_of(name))) for name in clusters]
    return min(found, key=lambda pair: bool(pair[1]))


def wait_for_execs(cluster: str, reporter: Reporter) -> None:
    """Waits for the `exec` requests that are next on the cluster. Any behind another verb could take hours."""
    with suppress(SkystackError):
        for request in takewhile(lambda one: one.verb == "exec", schedule.blockers("exec", [cluster], queries.live())):
            queries.wait_for_request(request.id, reporter=reporter)


def fail_dependants(cluster: str, error: BaseException) -> None:
    """Gives this command's failure to the requests that waited for it."""
    holder = locks.holder_of(cluster)
    cause = Failure.of(error).for_dependant(str(holder))
    with suppress(store.StoreError):
        for request in store.live():
            if holder and request.needs == holder and cluster in request.clusters:
                store.fail(request.id, cause)
