"""`queue` and `cancel`. They take no lock, so they never wait behind a launch."""

from collections.abc import Sequence

from skystack.clusters import head_node, lookup
from skystack.remote.jobs import Job
from skystack.request_queue import hooks
from skystack.system import home
from skystack.system.reporting import SILENT, Reporter


def queue(cluster: str, *, skip_finished: bool = False, reporter: Reporter = SILENT) -> list[Job]:
    """Lists the cluster's jobs, oldest first."""
    with head_node.open_session(cluster, reporter)[1] as agent:
        return [job for job in agent.jobs() if job.is_live or not skip_finished]


def job(cluster: str, job_id: int | None = None, *, reporter: Reporter = SILENT) -> Job:
    """Returns one job, or the latest. Raises JobNotFoundError."""
    with head_node.open_session(cluster, reporter)[1] as agent:
        return agent.job(job_id)


def cancel(
    cluster: str,
    job_ids: Sequence[int] = (),
    *,
    everything: bool = False,
    all_users: bool = False,
    reporter: Reporter = SILENT,
) -> list[int]:
    """Ends these jobs with all their processes, and returns those that it ended.

    `everything` adds all of the caller's jobs, and `all_users` everybody's. With none of the three, it is the caller's
    latest running job, or the latest waiting one if none of theirs runs.
    """
    record, agent = head_node.open_session(cluster, reporter)
    with agent:
        jobs = [agent.job(job_id) for job_id in job_ids]
        if everything or all_users or not job_ids:
            live = [job for job in agent.jobs() if job.is_live]
            own = [job for job in live if all_users or job.user == home.user()]
            jobs += own if everything or all_users else ([job for job in own if job.status != "PENDING"] or own)[-1:]
            others = [job for job in live if job not in own and job.id not in job_ids]
            if others and (everything or not own):
                listed = ", ".join(f"{job.id} ({job.user})" for job in others)
                reporter.note(f"Other users' jobs are left alone: {listed}. Give their ids, or -u, to cancel them.")
        if not (chosen := sorted({job.id for job in jobs if job.is_live})):
            return []
        lookup.confirm_owner(record, reporter)
        reporter.confirm(f"Cancel job {', '.join(map(str, chosen))} on {cluster}?")
        hooks.current().before_change(cluster)
        reporter.step("Cancelling")
        return agent.cancel(chosen)
