"""The state machine of a managed job, as a pure function.

    WAIT -> LAUNCH -> WATCH -> TEARDOWN -> RELEASE -> DONE
      ^---------------------------'

A cluster is left only by way of TEARDOWN, and that phase only once the cloud has verified it.
"""

import math
from dataclasses import replace

from skystack.managed import events
from skystack.managed.events import Event, Observed
from skystack.managed.record import JobRecord, Phase, Status
from skystack_agent.autostop.holds import download_hold
from skystack_agent.database import CANCELLED, FAILED_DRIVER, LIVE, SUCCEEDED

# Failures in a row after which a job is given up. One that has run has work to lose, and gets more.
MAX_FAILURES, MAX_FAILURES_ONCE_STARTED = 3, 10
MAX_CRASHES, MAX_EXPIRIES = 10, 3
# The longest pause between tries of a download, in retry intervals: by default a day.
MAX_SAVE_BACKOFF = 1440
# The longest pause between tries, in retry intervals.
MAX_BACKOFF = 16
# Seconds for which a cloud may list a node as running that is not. Kubernetes takes six minutes over a lost host.
LISTING_LAG = 600
RESTARTING = "Its cluster stopped while nobody watched, and is started again to learn how the job has ended."
GIVEN_UP = "The download was given up."
ENDED_UNWATCHED = (
    "Its cluster went down while nobody watched. The job may have finished or been preempted, so it is not run again."
)


def advance(job: JobRecord, event: Event, now: float) -> JobRecord:
    """Returns the job after the event. One that does not fit the phase has come too late, and changes nothing."""
    job = _next(job, event, now)
    may_run = job.phase in (Phase.LAUNCH, Phase.WATCH) and not job.unconfirmed_failure
    if job.stays and job.stays[-1].ended is None and not (may_run or job.may_still_run):
        # Its part of the pool's worker is free for the next job.
        return replace(job, stays=(*job.stays[:-1], replace(job.stays[-1], ended=now)))
    return job


def _next(job: JobRecord, event: Event, now: float) -> JobRecord:
    match job.phase, event:
        case Phase.WAIT, events.LaunchStarted(stay):
            job = replace(job, stays=(*job.stays, replace(stay, began=now))) if stay else job
            return replace(job, phase=Phase.LAUNCH, attempt=job.attempt + 1, is_queued=False, unconfirmed_failure=None)
        case Phase.WAIT, events.Refused(outcome, cause):
            return ended(job, outcome, cause)
        case Phase.LAUNCH, events.Ready(infra, account, idle_limit):
            job = replace(job, infra=infra, account=account, idle_limit=idle_limit, last_seen_live=now)
            job = replace(job, was_restarted=False)
            return replace(job, phase=Phase.WATCH, was_ready=True, is_recovering=False, reason=None, not_before=0)
        case Phase.WATCH, events.Queued():
            return _queued(job, now)
        case Phase.LAUNCH, events.Delayed(cause):
            return replace(job, phase=Phase.TEARDOWN, reason=cause, not_before=now + job.pace.retry)
        case Phase.LAUNCH | Phase.WATCH, events.LaunchFailed() as failure if not job.is_queued:
            return _after_failed_launch(job, failure, now)
        case Phase.LAUNCH, events.SetupFailed(cause):
            return _after_error(job, Status.FAILED_SETUP, cause, None)
        case Phase.LAUNCH, Observed() as observed if observed.loss or observed.is_expired:
            return _after_loss(job, observed)
        case Phase.WATCH, Observed() as observed:
            return _after_poll(job, observed, now)
        case Phase.WATCH, events.Restarting():
            return replace(job, was_restarted=True, reason=job.reason if job.was_restarted else RESTARTING)
        case _, events.Measured(metrics, error):
            return replace(job, metrics={**job.metrics, **metrics}, metrics_error=error)
        case Phase.TEARDOWN, events.OutputLost(observed) if not job.outcome:
            return _after_loss(replace(job, stage=job.stage - 1, was_ready=True), observed)
        case Phase.TEARDOWN, events.OutputMissing(cause) if not job.outcome:
            return ended(replace(job, stage=job.stage - 1), Status.FAILED, cause)
        case _, events.Admitted(network, addresses):
            return replace(job, network=network, admitted=addresses)
        case Phase.WATCH, events.Paused(cause, until):
            return replace(_recovering(job, cause, None), not_before=until, may_still_run=True)
        case _, events.Cancelled(cause) if not job.outcome:
            return replace(ended(job, Status.CANCELLED, cause), may_still_run=job.phase is Phase.WATCH)
        case Phase.TEARDOWN, events.Saved() as saved if job.is_saving:
            return _after_saving(job, saved, now)
        case _, events.DownloadHurried() if job.failed_saves:
            return replace(job, not_before=0)
        case _, events.DownloadGivenUp() if job.download and job.failed_saves:
            return _after_saving(job, events.Saved(errors=(*job.download.retried, GIVEN_UP)), now)
        case _, events.Delivered(errors, can_retry) if state := job.download:
            if can_retry:
                return replace(
                    job, download=replace(state, retried=errors, failed_deliveries=state.failed_deliveries + 1)
                )
            return replace(job, download=replace(state, retried=(), errors=(*dict.fromkeys([*state.errors, *errors]),)))
        case Phase.TEARDOWN, events.Removed(Phase.TEARDOWN):
            failures = 0 if job.teardown_error else job.failures
            job = replace(job, teardown_error=None, may_still_run=False, failures=failures)
            return replace(job, phase=Phase.RELEASE if job.outcome else Phase.WAIT)
        case Phase.RELEASE, events.Removed(Phase.RELEASE):
            return replace(
                job, phase=Phase.DONE, teardown_error=job.group.unverified if job.group else None, ended_at=now
            )
        case Phase.TEARDOWN | Phase.RELEASE, events.NotRemoved(cause, is_given_up):
            if is_given_up and job.outcome:
                return replace(job, phase=Phase.DONE, teardown_error=cause, ended_at=now)
            return _backed_off(replace(job, teardown_error=cause), now)
        case _, events.Crashed(phase, cause) if phase is job.phase:
            return _after_crash(job, cause, now)
    return job


def _queued(job: JobRecord, now: float) -> JobRecord:
    return replace(job, is_queued=True, failures=0, started_at=job.started_at or now)


def ended(job: JobRecord, outcome: Status, reason: str | None) -> JobRecord:
    return replace(job, phase=Phase.TEARDOWN, outcome=outcome, reason=reason, not_before=0, failures=0)


def _backed_off(job: JobRecord, now: float) -> JobRecord:
    pause = job.pace.retry * min(2 ** min(job.failures, 10), MAX_BACKOFF)
    return replace(job, failures=job.failures + 1, not_before=now + pause)


def _recovering(job: JobRecord, reason: str, lost_in: str | None) -> JobRecord:
    job = replace(job, is_recovering=True, recoveries=job.recoveries + 1, lost_in=lost_in)
    return replace(job, phase=Phase.TEARDOWN, reason=reason)


def _after_failed_launch(job: JobRecord, failure: events.LaunchFailed, now: float) -> JobRecord:
    # A job that has run waits a while for somebody to log in again, or to restore a permission.
    limit = MAX_FAILURES_ONCE_STARTED if job.started_at else 1 if failure.needs_user else MAX_FAILURES
    if failure.is_bad_task or job.failures + 1 >= limit:
        is_final = failure.is_bad_task or failure.needs_user
        return ended(job, Status.FAILED_PRECHECKS if is_final else Status.FAILED_NO_RESOURCE, failure.cause)
    return _backed_off(replace(job, phase=Phase.TEARDOWN, reason=failure.cause), now)


def _after_crash(job: JobRecord, cause: str, now: float) -> JobRecord:
    if job.failures + 1 < MAX_CRASHES:
        # The next process takes over where this one was.
        return replace(job, failures=job.failures + 1, not_before=now + job.pace.cycle * job.failures)
    if job.is_saving:
        # A download that kills its worker must not keep the cluster running.
        return _after_saving(job, events.Saved(errors=(cause,)), now)
    if job.phase in (Phase.TEARDOWN, Phase.RELEASE):
        return _backed_off(replace(job, teardown_error=cause), now)
    return ended(job, Status.FAILED_CONTROLLER, cause)


def may_have_timed_out(job: JobRecord, now: float) -> bool:
    """Returns whether the job may have ended long enough ago for its cluster's autostop."""
    return job.idle_limit is not None and now - job.last_seen_live >= job.idle_limit


def _after_poll(job: JobRecord, observed: Observed, now: float) -> JobRecord:
    if observed.status == SUCCEEDED:
        return _after_success(_queued(job, now))
    if observed.loss:
        if observed.status or observed.is_expired or not may_have_timed_out(job, now):
            return _after_loss(job, observed)
        if job.unconfirmed_failure:
            return _after_failure(job, *job.unconfirmed_failure)
        return ended(job, Status.FAILED_CONTROLLER, ENDED_UNWATCHED)
    job = replace(job, reason=observed.unreachable)
    if observed.status is None:
        return job
    if observed.status == events.NOT_QUEUED and not job.is_queued:
        return _after_crash(replace(job, phase=Phase.LAUNCH), "The job could not be queued on its cluster.", now)
    if observed.status in LIVE:
        return replace(_queued(job, now), last_seen_live=now, was_restarted=False)
    # A node that is being preempted ends its jobs first, so only a listing from after a failure tells which it was.
    may_be_listed_late = observed.has_unreachable_node and now < job.failure_seen_at + LISTING_LAG
    # On a pool a failure is recorded at once, perhaps while a poll with an earlier listing is under way.
    may_be_listed_late |= bool(job.pool) and now < job.failure_seen_at + job.pace.cycle
    if job.unconfirmed_failure and observed.all_nodes_run and not may_be_listed_late:
        return _after_loss(job, observed) if observed.is_expired else _after_failure(job, *job.unconfirmed_failure)
    status = FAILED_DRIVER if observed.status == events.NOT_QUEUED else observed.status
    job = job if job.unconfirmed_failure else replace(job, failure_seen_at=now)
    return replace(_queued(job, now), unconfirmed_failure=(status, observed.exit_code))


def _after_success(job: JobRecord) -> JobRecord:
    if job.parent or job.stage + 1 == len(job.stages):
        return ended(job, Status.SUCCEEDED, None)
    return replace(
        job, phase=Phase.TEARDOWN, stage=job.stage + 1, was_ready=False, restarts=0, lost_in=None, reason=None
    )


def max_tries_while_running(job: JobRecord) -> int:
    """Returns how many tries, with pauses that double from a minute, take about as long as a node waits for them."""
    length = job.last_seen_live - (job.started_at or job.last_seen_live)
    return 1 + round(math.log2(download_hold(length) / 60))


def _after_saving(job: JobRecord, saved: events.Saved, now: float) -> JobRecord:
    """Tries a failed download again. A success whose files went with a preempted node is run again."""
    assert job.download
    failures = job.download.failed_saves + 1
    if saved.can_retry and (saved.can_stop or failures < max_tries_while_running(job)):
        state = replace(job.download, retried=saved.errors, failed_saves=failures)
        pause = job.pace.retry * min(2 ** (failures - 1), MAX_SAVE_BACKOFF)
        return replace(job, download=state, not_before=now + pause)
    state = replace(job.download, attempt=job.attempt, retried=(), failed_saves=0)
    job = replace(job, download=state, not_before=0)
    if saved.loss and job.outcome in (None, Status.SUCCEEDED):
        stage = job.stage if job.outcome else job.stage - 1
        if job.stages[stage].recovery.strategy != "none" and not may_have_timed_out(job, now):
            reason = f"Its cluster was lost before its files were saved: {saved.loss}."
            return _recovering(replace(job, outcome=None, stage=stage, was_ready=True), reason, None)
    missing = [one for one in saved.missing if state.missing is None or one in state.missing]
    return replace(job, download=replace(state, errors=(*state.errors, *saved.errors), missing=missing))


def _after_loss(job: JobRecord, observed: Observed) -> JobRecord:
    # A pool's worker may have been old when the job came. But a job that outlasts every worker must end.
    if observed.is_expired and not (job.pool and job.recoveries < MAX_EXPIRIES):
        return ended(job, Status.FAILED, "Its cluster has reached its lifetime.")
    reason = f"Its cluster was lost: {observed.loss or 'it has reached its lifetime'}."
    if job.stages[job.stage].recovery.strategy == "none":
        return ended(job, Status.FAILED, f"{reason} Its job_recovery is none.")
    return _recovering(job, reason, observed.region)


def _after_failure(job: JobRecord, status: str, code: int | None) -> JobRecord:
    """Handles a failure on the node that is known not to be a preemption."""
    if status == CANCELLED:
        return ended(job, Status.CANCELLED, "It was cancelled on its cluster.")
    how = "was lost on a node that still runs" if code is None else f"failed with exit code {code}"
    return _after_error(job, Status.FAILED, f"The job {how}.", code)


def _after_error(job: JobRecord, outcome: Status, reason: str, code: int | None) -> JobRecord:
    """Restarts the stage if its `job_recovery` allows that, and otherwise ends the job."""
    recovery = job.stages[job.stage].recovery
    if code in recovery.recover_on_exit_codes:
        return _recovering(job, reason, None)
    if job.restarts < recovery.max_restarts_on_errors:
        return _recovering(replace(job, restarts=job.restarts + 1), reason, None)
    return ended(job, outcome, reason)


def is_deferred(job: JobRecord, region: str) -> bool:
    """Returns whether the next launch tries this CLOUD/REGION only after the others."""
    stays = job.stages[job.stage].recovery.strategy == "FAILOVER"
    return job.lost_in is not None and (region == job.lost_in) != stays
