"""The life of a managed job, as a pure function.

    WAIT -> LAUNCH -> WATCH -> CLEAR -> RELEASE -> DONE
      ^--------------------------'

A cluster is left only by way of CLEAR, and CLEAR only by a verified teardown.
"""

from dataclasses import replace

from skystack.managed import events
from skystack.managed.events import Event, Sighted
from skystack.managed.record import JobRecord, Phase, Status
from skystack_agent.database import CANCELLED, FAILED_DRIVER, LIVE, SUCCEEDED

# Failures in a row after which a job is given up. One that has run has work to lose, and gets more.
SETBACKS, SETBACKS_ONCE_STARTED = 3, 10
CRASHES = 10
LONGEST_PAUSE = 16
# Seconds for which a cloud may list a node as running that is not. Kubernetes takes six minutes over a lost host.
LISTING_LAG = 600
UNSEEN = (
    "Its cluster went down while nobody watched. The job may have finished or been preempted, so it is not run again."
)


def advance(job: JobRecord, event: Event, now: float) -> JobRecord:
    """An event that does not fit the phase comes too late, and changes nothing."""
    match job.phase, event:
        case Phase.WAIT, events.Begun():
            return replace(job, phase=Phase.LAUNCH, attempt=job.attempt + 1, is_queued=False, doubt=None)
        case Phase.LAUNCH, events.Ready(infra, account, idle_limit):
            job = replace(job, infra=infra, account=account, idle_limit=idle_limit, last_seen_live=now)
            return replace(job, phase=Phase.WATCH, was_ready=True, is_recovering=False, reason=None, not_before=0)
        case Phase.WATCH, events.Queued():
            return _queued(job, now)
        case Phase.LAUNCH, events.Delayed(cause):
            return replace(job, phase=Phase.CLEAR, reason=cause, not_before=now + job.pace.retry)
        case Phase.LAUNCH | Phase.WATCH, events.LaunchFailed() as failure if not job.is_queued:
            return _after_failed_launch(job, failure, now)
        case Phase.LAUNCH, events.SetupFailed(cause):
            return _after_error(job, Status.FAILED_SETUP, cause, None)
        case Phase.LAUNCH, Sighted() as sight if sight.loss or sight.is_expired:
            return _after_loss(job, sight)
        case Phase.WATCH, Sighted() as sight:
            return _after_look(job, sight, now)
        case _, events.Cancelled(cause) if not job.outcome:
            return replace(_ended(job, Status.CANCELLED, cause), is_cut_short=job.phase is Phase.WATCH)
        case Phase.CLEAR, events.Removed(Phase.CLEAR):
            job = replace(job, remains=None, is_cut_short=False, setbacks=0 if job.remains else job.setbacks)
            return replace(job, phase=Phase.RELEASE if job.outcome else Phase.WAIT)
        case Phase.RELEASE, events.Removed(Phase.RELEASE):
            return replace(job, phase=Phase.DONE, remains=None, ended_at=now)
        case Phase.CLEAR | Phase.RELEASE, events.NotRemoved(cause, is_given_up):
            if is_given_up and job.outcome:
                return replace(job, phase=Phase.DONE, remains=cause, ended_at=now)
            return _set_back(replace(job, remains=cause), now)
        case _, events.Crashed(phase, cause) if phase is job.phase:
            return _after_crash(job, cause, now)
    return job


def _queued(job: JobRecord, now: float) -> JobRecord:
    return replace(job, is_queued=True, setbacks=0, started_at=job.started_at or now)


def _ended(job: JobRecord, outcome: Status, reason: str | None) -> JobRecord:
    return replace(job, phase=Phase.CLEAR, outcome=outcome, reason=reason, not_before=0, setbacks=0)


def _set_back(job: JobRecord, now: float) -> JobRecord:
    pause = job.pace.retry * min(2 ** min(job.setbacks, 10), LONGEST_PAUSE)
    return replace(job, setbacks=job.setbacks + 1, not_before=now + pause)


def _recovering(job: JobRecord, reason: str, lost_in: str | None) -> JobRecord:
    job = replace(job, is_recovering=True, recoveries=job.recoveries + 1, lost_in=lost_in)
    return replace(job, phase=Phase.CLEAR, reason=reason)


def _after_failed_launch(job: JobRecord, failure: events.LaunchFailed, now: float) -> JobRecord:
    # A job that has run waits a while for somebody to log in again, or to give a right back.
    limit = SETBACKS_ONCE_STARTED if job.started_at else 1 if failure.is_hopeless else SETBACKS
    if failure.is_refusal or job.setbacks + 1 >= limit:
        is_final = failure.is_refusal or failure.is_hopeless
        return _ended(job, Status.FAILED_PRECHECKS if is_final else Status.FAILED_NO_RESOURCE, failure.cause)
    return _set_back(replace(job, phase=Phase.CLEAR, reason=failure.cause), now)


def _after_crash(job: JobRecord, cause: str, now: float) -> JobRecord:
    if job.setbacks + 1 < CRASHES:
        # The next process takes over where this one was.
        return replace(job, setbacks=job.setbacks + 1, not_before=now + job.pace.cycle * job.setbacks)
    if job.phase in (Phase.CLEAR, Phase.RELEASE):
        return _set_back(replace(job, remains=cause), now)
    return _ended(job, Status.FAILED_CONTROLLER, cause)


def _after_look(job: JobRecord, sight: Sighted, now: float) -> JobRecord:
    if sight.status == SUCCEEDED:
        return _after_success(_queued(job, now))
    if sight.loss:
        # A cluster takes itself down only this long after its job's end.
        may_have_ended = job.idle_limit is not None and now - job.last_seen_live >= job.idle_limit
        if sight.status or sight.is_expired or not may_have_ended:
            return _after_loss(job, sight)
        return _after_failure(job, *job.doubt) if job.doubt else _ended(job, Status.FAILED_CONTROLLER, UNSEEN)
    job = replace(job, reason=sight.silence)
    if sight.status is None:
        return job
    if sight.status == events.NOT_QUEUED and not job.is_queued:
        return _after_crash(replace(job, phase=Phase.LAUNCH), "The job could not be queued on its cluster.", now)
    if sight.status in LIVE:
        return replace(_queued(job, now), last_seen_live=now)
    # A node that is being preempted ends its jobs first, so only a listing from after a failure tells which it was.
    may_be_listed_late = sight.has_silent_node and now < job.doubted_at + LISTING_LAG
    if job.doubt and sight.is_whole and not may_be_listed_late:
        return _after_loss(job, sight) if sight.is_expired else _after_failure(job, *job.doubt)
    status = FAILED_DRIVER if sight.status == events.NOT_QUEUED else sight.status
    job = job if job.doubt else replace(job, doubted_at=now)
    return replace(_queued(job, now), doubt=(status, sight.exit_code))


def _after_success(job: JobRecord) -> JobRecord:
    if job.stage + 1 == len(job.stages):
        return _ended(job, Status.SUCCEEDED, None)
    return replace(job, phase=Phase.CLEAR, stage=job.stage + 1, was_ready=False, restarts=0, lost_in=None, reason=None)


def _after_loss(job: JobRecord, sight: Sighted) -> JobRecord:
    if sight.is_expired:
        return _ended(job, Status.FAILED, "Its cluster has reached its lifetime.")
    reason = f"Its cluster was lost: {sight.loss}."
    if job.stages[job.stage].recovery.strategy == "none":
        return _ended(job, Status.FAILED, f"{reason} Its job_recovery is none.")
    return _recovering(job, reason, sight.region)


def _after_failure(job: JobRecord, status: str, code: int | None) -> JobRecord:
    if status == CANCELLED:
        return _ended(job, Status.CANCELLED, "It was cancelled on its cluster.")
    how = "was lost on a node that still runs" if code is None else f"failed with exit code {code}"
    return _after_error(job, Status.FAILED, f"The job {how}.", code)


def _after_error(job: JobRecord, outcome: Status, reason: str, code: int | None) -> JobRecord:
    recovery = job.stages[job.stage].recovery
    if code in recovery.recover_on_exit_codes:
        return _recovering(job, reason, None)
    if job.restarts < recovery.max_restarts_on_errors:
        return _recovering(replace(job, restarts=job.restarts + 1), reason, None)
    return _ended(job, outcome, reason)


def is_deferred(job: JobRecord, region: str) -> bool:
    """Whether the next launch tries this CLOUD/REGION only after the others."""
    stays = job.stages[job.stage].recovery.strategy == "FAILOVER"
    return job.lost_in is not None and (region == job.lost_in) != stays
