"""For how long files that are not saved yet keep an idle node running. All figures are seconds."""

from __future__ import annotations

from skystack_agent.database import Job

# For writes that a bucket has refused, on a node that cannot stop. The bucket may never take them.
MAX_HOLD = 24 * 3600
# For a job's files, which their client has yet to fetch: before a stop, and at least before the node is destroyed.
DOWNLOAD_HOLD_FOR_STOP, MIN_DOWNLOAD_HOLD = 300, 3600


def download_hold(job_length: float) -> float:
    """Returns how long a node that cannot stop waits for a download. That may cost as much as running the job again."""
    return min(max(job_length, MIN_DOWNLOAD_HOLD), MAX_HOLD)


def download_deadline(job: Job, destroys: bool) -> float:
    """Returns when autostop stops waiting for a job's download."""
    if not job.ended_at:
        return 0
    length = job.ended_at - (job.started_at or job.ended_at)
    return job.ended_at + (download_hold(length) if destroys else DOWNLOAD_HOLD_FOR_STOP)
