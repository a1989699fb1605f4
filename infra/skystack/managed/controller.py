"""The supervisor's controller for managed jobs. It starts workers that launch, poll, follow and tear down."""

import math
import os
import re
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from skystack.clusters import ownership
from skystack.engine import locks
from skystack.errors import LockedError, SkystackError
from skystack.managed import database, events, group_network, logs, pools, signs_of_life, submission
from skystack.managed.record import JobRecord, Phase, Status
from skystack.supervisor import daemon, startup, workers
from skystack.supervisor.controller import Controller
from skystack.supervisor.secrets import Environment
from skystack.supervisor.workers import Step, Worker
from skystack.system import home
from skystack.system.reporting import SILENT

# In the supervisor's table of controllers.
NAME = "jobs"
# What a worker does. The first two are also written into a job's lock, where other releases read them.
LAUNCH, CLEAN_UP, POLL, FOLLOW = "launch", "clear", "poll", "follow"
ACTIONS = {Phase.WAIT: LAUNCH, Phase.LAUNCH: LAUNCH, Phase.TEARDOWN: CLEAN_UP, Phase.RELEASE: CLEAN_UP}
FUNCTIONS = {
    LAUNCH: "skystack.managed.launch_attempt:run",
    CLEAN_UP: "skystack.managed.cleanup:run",
    POLL: "skystack.managed.poll:run",
    FOLLOW: "skystack.managed.follower:follow",
}
# Seconds for a cancelled launch to leave in good order.
CANCEL_GRACE = 30
# One node that hangs holds up the poll of all others, which must be seen again within their idle time.
POLL_TIMEOUT = 240
MAX_POLLS = 4
# For the workers that serve several jobs.
SHARED_LOG = "managed/controller.log"


class JobController(Controller):
    def __init__(self) -> None:
        self._polled_at: dict[str, float] = {}
        # By the wall clock, when each group's last poll began, and its last one out of turn.
        self._began_at: dict[str, float] = {}
        self._hurried_at: dict[str, float] = {}
        self._follower_failed_at = -math.inf
        self._lock: ExitStack | None = None

    def has_work(self) -> bool:
        return database.has_open_jobs()

    def check_records(self) -> None:
        for folder in {job.files_folder for job in database.open_jobs()}:
            if submission.exists(folder):
                submission.load(folder)

    def due(self, running: Sequence[Worker]) -> Iterator[Step]:
        jobs = database.active_jobs()
        # After a cancellation the list is out of date, so the steps wait for the next turn.
        if not jobs or not self._take_lock() or _cancel_revoked(jobs) or _cancel_dependants(jobs):
            return
        begun = (job for job in jobs if job.phase is Phase.GROUP or (job.group and job.group.has_open_members))
        if [job for job in begun if database.update_group(job.id, group_network.advance)]:
            jobs = database.active_jobs()
        by_job = {worker.notes["job"]: worker for worker in running if "job" in worker.notes}
        yield from _job_steps(jobs, by_job)
        yield from self._poll_steps([job for job in jobs if job.id not in by_job], running)
        if (followed := followed_jobs(jobs)) and all(worker.key != FOLLOW for worker in running):
            is_paused = time.monotonic() < self._follower_failed_at + followed[-1].pace.cycle
            yield from [] if is_paused else [_shared_step(FOLLOW, followed[-1], {}, {"action": FOLLOW})]

    def worker_ended(self, worker: Worker, exit_code: int | None) -> None:
        action = worker.notes["action"]
        if action == POLL:
            self._polled_at[worker.notes["group"]] = time.monotonic()
        if action == FOLLOW and exit_code:
            self._follower_failed_at = time.monotonic()
        if not exit_code or action == FOLLOW:
            return
        if action == POLL:
            failed = events.Observed(unreachable=f"It cannot be watched. See {home.location() / SHARED_LOG}.")
            for job_id, attempt in worker.notes["attempts"]:
                database.apply(replace(database.get(job_id), attempt=attempt), failed)
            return
        job = database.get(worker.notes["job"])
        if ACTIONS.get(job.phase) == action:
            cause = f"The process that looked after it has died. See `skystack jobs logs --controller {job.shown_id}`."
            database.apply(job, events.Crashed(job.phase, cause))

    def idle(self) -> None:
        if self._lock:
            self._lock.close()
            self._lock = None

    def _take_lock(self) -> bool:
        """Takes the jobs over from a release without a supervisor, whose commands then start no controller."""
        if not self._lock:
            lock = ExitStack()
            try:
                lock.enter_context(locks.hold(startup.JOBS_LOCK, "the supervisor", SILENT, waits=False))
            except LockedError:
                startup.kill_standalone_controller()
                return False
            self._lock = lock
        return True

    def _poll_steps(self, without_worker: list[JobRecord], running: Sequence[Worker]) -> Iterator[Step]:
        polls = {worker.notes["group"]: worker for worker in running if worker.notes["action"] == POLL}
        for worker in polls.values():
            if time.time() > worker.started_at + POLL_TIMEOUT:
                worker.send(signal.SIGKILL)
        groups = poll_groups(without_worker)
        last = {group: self._polled_at.get(group, -math.inf) for group in groups if group not in polls}
        due = [group for group in last if time.monotonic() >= last[group] + groups[group][-1].pace.cycle]
        cut_off_at = signs_of_life.cut_off_at() if len(due) < len(last) else {}
        hurried = [group for group in last if group not in due and self._is_hurried(group, groups[group], cut_off_at)]
        for group in sorted([*due, *hurried], key=last.__getitem__)[: MAX_POLLS - len(polls)]:
            jobs, self._began_at[group] = groups[group], time.time()
            if group in hurried:
                self._hurried_at[group] = time.time()
            notes = {"action": POLL, "group": group, "attempts": [[job.id, job.attempt] for job in jobs]}
            # The newest job's credentials have the longest to live.
            yield _shared_step(f"{POLL} {group}", jobs[-1], {"job_ids": [job.id for job in jobs]}, notes)

    def _is_hurried(self, group: str, jobs: list[JobRecord], cut_off_at: Mapping[str, float]) -> bool:
        """Returns whether to poll out of turn, for a job that may have been preempted. Once a cycle is the limit."""
        if not any(cut_off_at.get(job.key, 0) > self._began_at.get(group, 0) for job in jobs):
            return False
        # The listing that confirms a failure must come a whole cycle after it, or it could miss a preemption.
        has_failure = any(job.unconfirmed_failure for job in jobs)
        return not has_failure and time.time() >= self._hurried_at.get(group, 0) + jobs[-1].pace.cycle


def due_jobs(
    jobs: Sequence[JobRecord], busy: Mapping[int, str], now: float, open_pools: Collection[str] = ()
) -> list[JobRecord]:
    """Returns the jobs that get a worker now. `busy` has the action of each job that has one.

    `jobs` are oldest first, and the newest sets the limit on launches. Clean-ups have a limit of their own, so that a
    cluster never bills while it waits behind launches. A pool's dispatcher acts for its jobs until it closes.
    """
    under_way, chosen, open_ids = list(busy.values()), [], {job.id for job in jobs}
    # A launch that was interrupted may have machines, so it goes before those that have not begun.
    for job in sorted(jobs, key=lambda job: (job.phase is Phase.WAIT, -job.priority)):
        action = ACTIONS.get(job.phase)
        is_the_pools = job.pool and (job.phase is not Phase.RELEASE or job.pool in open_pools)
        if not action or is_the_pools or job.id in busy or not open_ids.isdisjoint(job.waits_for):
            continue
        if job.group and job.group.has_open_members:
            continue
        # The pause after a failed launch is for the next launch, and not for the teardown between them.
        is_paused = job.not_before > now and (
            job.phase is not Phase.TEARDOWN or job.is_saving or bool(job.teardown_error)
        )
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


def followed_jobs(jobs: Iterable[JobRecord]) -> list[JobRecord]:
    """Returns the jobs whose output the follower streams. A pool's dispatcher follows its own."""
    return [job for job in jobs if job.phase is Phase.WATCH and not (job.unconfirmed_failure or job.pool)]


def _cancel_revoked(jobs: list[JobRecord]) -> bool:
    """Cancels the jobs whose cluster `down` has destroyed. Returns whether there were any."""
    affected = (job for job in jobs if job.failed_saves or not job.outcome)
    revoked = [job for job in affected if ownership.revocation(job.cluster) is not None]
    for job in revoked:
        database.apply(job, events.DownloadGivenUp())
        database.apply(job, events.Cancelled("`skystack down` has destroyed its cluster."), any_attempt=True)
    return bool(revoked)


def _cancel_dependants(jobs: list[JobRecord]) -> bool:
    """Cancels the jobs that wait for one that has ended without success. Returns whether there were any."""
    ended = {job_id for ids in {job.waits_for for job in jobs} for job_id in ids} - {job.id for job in jobs}
    failed = database.unsuccessful_among(ended) if ended else []
    for one in failed[:1]:
        cause = f"It depends on managed job {one.id}, which ended as {one.status}."
        database.cancel([job.id for job in database.open_jobs() if one.id in job.waits_for], cause)
    return bool(failed)


def _job_steps(jobs: list[JobRecord], by_job: dict[int, Worker]) -> Iterator[Step]:
    """Interrupts the launches of cancelled jobs, and yields the launches and clean-ups that are due."""
    busy = {job_id: worker.notes["action"] for job_id, worker in by_job.items()}
    for job in jobs:
        if job.outcome is Status.CANCELLED and busy.get(job.id) == LAUNCH:
            by_job[job.id].cancel(CANCEL_GRACE)
    open_pools = pools.open_names() if any(job.pool and job.phase is Phase.RELEASE for job in jobs) else ()
    for job in due_jobs(jobs, busy, time.time(), open_pools):
        key, action = f"job-{job.id}", ACTIONS[job.phase]
        if job.group and action == LAUNCH:
            database.update_group(job.id, group_network.advance)
            continue
        if holder := locks.holder_of(job.lock_name):
            # A release without a supervisor has started this worker, and it is left to finish.
            if found := re.fullmatch(r"(\w+) \(pid (\d+)\)", holder):
                workers.register(NAME, key, {"action": found[1], "job": job.id}, int(found[2]))
            continue
        folder = home.folder("managed", "jobs", job.files_folder, submission.WORK) if action == LAUNCH else "/"
        yield Step(
            key=key,
            function=FUNCTIONS[action],
            arguments={"job_id": job.id},
            environment=replace(_environment(job), folder=str(folder)),
            log=logs.folder(job) / logs.CONTROLLER,
            notes={"action": action, "job": job.id},
        )


def _shared_step(key: str, job: JobRecord, arguments: Mapping[str, Any], notes: Mapping[str, Any]) -> Step:
    """Returns a step that serves several jobs, with this one's environment."""
    environment = _environment(job)
    return Step(
        key=key,
        function=FUNCTIONS[notes["action"]],
        arguments=arguments,
        # glibc would give each of the worker's many threads a heap of its own.
        environment=replace(environment, variables={"MALLOC_ARENA_MAX": "1", **environment.variables}),
        log=home.location() / SHARED_LOG,
        notes=notes,
    )


def _environment(job: JobRecord) -> Environment:
    try:
        return submission.load_environment(job.files_folder)
    except SkystackError:
        # The user's usual credentials may still serve for a teardown.
        return Environment(dict(os.environ))


# A controller's cluster runs this as a job, and as the hook of its autostop.
if __name__ == "__main__":
    with startup.lock_file() as supervisor_lock:
        sys.exit(daemon.run(supervisor_lock, waits=True))
