"""Which requests start, which wait and for what, and which can never run. It decides, and changes nothing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from skystack.request_queue.model import Failure, Request, RequestStatus
from skystack.request_queue.verbs import BRING_UP, WIND_DOWN, Lane
from skystack.system import durations

MB = 1 << 20
# A worker that only follows its job.
FOLLOWER = 50 * MB


@dataclass(frozen=True)
class Allowance:
    per_core: int
    share_of_memory: float
    # What one worker is reckoned to take, with the engine and a cloud's provider where it runs them.
    memory: int
    # Seconds from one start to the next.
    pause: float


ALLOWANCES = {
    Lane.LONG: Allowance(2, 0.5, 700 * MB, 0.5),
    Lane.ENDING: Allowance(2, 0.25, 700 * MB, 0.5),
    Lane.SHORT: Allowance(2, 0.1, FOLLOWER, 0.1),
}


@dataclass(frozen=True)
class World:
    now: float
    cores: int
    memory: int
    boot: str
    is_alive: Callable[[int, str], bool]
    # Of a cluster's lock.
    holder_of: Callable[[str], str | None]
    stored: Callable[[str], Request | None]


def doom(request: Request, world: World) -> Failure | None:
    """Why a live request will never end by itself."""
    if request.status is RequestStatus.RUNNING:
        if request.boot != world.boot:
            return Failure("Restarted", f"This machine was restarted while the request ran.{_remains(request)}")
        if not world.is_alive(request.pid or 0, request.pid_started):
            lead = f"The request's worker (pid {request.pid}) died without recording a result."
            return Failure("WorkerDied", lead + _remains(request))
        return None
    if request.boot != world.boot:
        return Failure("Restarted", f"This machine was restarted before the request began.{_undone(request)}")
    if cause := failure_of_launch((request.needs and world.stored(request.needs)) or None, request.clusters):
        return cause
    if world.now > request.deadline and request.verb not in WIND_DOWN:
        limit, last = durations.exact(request.deadline - request.created_at), request.detail or "It had no worker"
        return Failure("TimedOut", f"The request did not begin within {limit}. {last}.{_undone(request)}")
    return None


def failure_of_launch(launch: Request | None, clusters: Sequence[str]) -> Failure | None:
    if launch and launch.error and not set(clusters) <= set(launch.done):
        return launch.error.passed_on(f"It needed {launch.title}, which")
    return None


def _remains(request: Request) -> str:
    names = ", ".join(request.clusters)
    return f" {names} may be half done, and cost money: see `skystack status`." if names else ""


def _undone(request: Request) -> str:
    return " Nothing was done" + ", so what it was to end may still cost money" * (request.verb in WIND_DOWN) + "."


def ahead(verb: str, clusters: Sequence[str], earlier: Sequence[Request]) -> list[Request]:
    """Those of the earlier live requests that must take effect first."""
    # `run` is yet to destroy its cluster, so nothing new may be brought up under that name.
    is_until_the_end = verb in (*BRING_UP, "apply")
    return [one for one in earlier if any(_has(one, name, is_until_the_end) for name in clusters)]


def _has(request: Request, cluster: str, is_until_the_end: bool) -> bool:
    is_through = cluster in request.done and (request.verb in WIND_DOWN or not is_until_the_end)
    return cluster in request.clusters and not is_through


def latest_launch(requests: Sequence[Request]) -> Request | None:
    return next((one for one in reversed(requests) if one.verb in BRING_UP), None)


def turns(live: Sequence[Request], world: World) -> Iterator[tuple[Request, str | None]]:
    """Each pending request, with what it waits for, or with None if it is to start now."""
    running = [one for one in live if one.status is RequestStatus.RUNNING and not one.is_waiting]
    # No lane starts two at once, and nobody overtakes within one.
    taken: set[Lane] = set()
    for position, request in enumerate(live):
        if request.status is not RequestStatus.PENDING:
            continue
        reason = _for_cluster(request, live[:position], world)
        if not reason:
            is_free = request.lane not in taken and _has_room(request.lane, running, world)
            reason = None if is_free else "Waiting for a worker"
            taken.add(request.lane)
        yield request, reason


def _for_cluster(request: Request, earlier: Sequence[Request], world: World) -> str | None:
    reasons = [for_turn(request.verb, name, earlier, world.holder_of(name)) for name in request.clusters]
    # One launch that finds no capacity must not keep all the other clusters of a `down --all` running.
    if request.verb in WIND_DOWN and not all(reasons):
        return None
    return next(filter(None, reasons), None)


def for_turn(verb: str, cluster: str, earlier: Sequence[Request], holder: str | None) -> str | None:
    before = ahead(verb, [cluster], earlier)
    return f"Waiting for {before[0].title}" if before else for_lock(cluster, holder)


def for_lock(cluster: str, holder: str | None) -> str | None:
    return holder and f"Waiting for {holder}, which is working on {cluster}"


def _has_room(lane: Lane, running: Sequence[Request], world: World) -> bool:
    allowance, workers = ALLOWANCES[lane], [one for one in running if one.lane is lane]
    followers = sum(bool(one.done) and set(one.clusters) <= set(one.done) for one in workers)
    busy = len(workers) - followers
    if any(0 <= world.now - (one.started_at or 0) < allowance.pause for one in workers):
        return False
    fits = (busy + 1) * allowance.memory + followers * FOLLOWER <= world.memory * allowance.share_of_memory
    return not workers or (fits and busy < allowance.per_core * world.cores)
