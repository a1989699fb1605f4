"""Decides which jobs get a worker now, and which are polled together. It changes nothing."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from skystack.managed.record import JobRecord, Phase

# What a worker does. The first two are also written into a job's lock, where other releases read them.
LAUNCH, CLEAN_UP, POLL, FOLLOW = "launch", "clear", "poll", "follow"
ACTIONS = {Phase.WAIT: LAUNCH, Phase.LAUNCH: LAUNCH, Phase.TEARDOWN: CLEAN_UP, Phase.RELEASE: CLEAN_UP}
# Each job that is followed takes a connection, and each group of them a process.
MAX_FOLLOWED_JOBS, MAX_FOLLOWED_GROUPS = 32, 4


def due(jobs: Sequence[JobRecord], busy: Mapping[int, str], now: float) -> list[JobRecord]:
    """Returns the jobs that get a worker now. `busy` has the action of each job that has one.

    `jobs` are oldest first, and the newest sets the limit on launches. Clean-ups have a limit of their own, so that a
    cluster never bills while it waits behind launches.
    """
    under_way, chosen, open_ids = list(busy.values()), [], {job.id for job in jobs}
    # A launch that was interrupted may have machines, so it goes before those that have not begun.
    for job in sorted(jobs, key=lambda job: (job.phase is Phase.WAIT, -job.priority)):
        action = ACTIONS.get(job.phase)
        if not action or job.id in busy or not open_ids.isdisjoint(job.waits_for):
            continue
        # The pause after a failed launch is for the next launch, and not for the teardown between them.
        is_paused = job.not_before > now and (job.phase is not Phase.TEARDOWN or bool(job.teardown_error))
        if not is_paused and under_way.count(action) < jobs[-1].pace.max_launches:
            under_way.append(action)
            chosen.append(job)
    return chosen


def poll_groups(jobs: Iterable[JobRecord]) -> dict[str, list[JobRecord]]:
    """Returns the running jobs, in groups for which one listing of each region serves."""
    groups = defaultdict(list)
    for job in jobs:
        if job.phase is Phase.WATCH:
            groups[f"{job.access} {job.account}"].append(job)
    return groups


def followed_groups(jobs: Iterable[JobRecord]) -> dict[str, list[JobRecord]]:
    """Returns the jobs whose output is streamed, which are the oldest running ones, in their groups."""
    running = [job for job in jobs if job.phase is Phase.WATCH and not job.unconfirmed_failure]
    return dict(list(poll_groups(running[:MAX_FOLLOWED_JOBS]).items())[:MAX_FOLLOWED_GROUPS])
