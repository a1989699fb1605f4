"""`jobs queue`, `jobs logs` and `jobs cancel`. Each starts the supervisor again if it has died."""

import base64
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from skystack.errors import InputError, JobNotFoundError, SkystackError, did_you_mean
from skystack.hosting.client import Host, RemoteHost, open_host
from skystack.managed import api, database, settings
from skystack.managed.view import ManagedJob
from skystack.request_queue import hooks, queries
from skystack.request_queue.model import JOBS_LAUNCH
from skystack.system.reporting import SILENT, Reporter
from skystack.task import input_files

POLL_INTERVAL = 1


@contextmanager
def _open(reporter: Reporter) -> Iterator[Host]:
    """Opens the machine that holds the jobs' records, and sees to it that its supervisor runs."""
    with open_host(settings.current().controller, reporter) as host:
        earlier = [Host()] if isinstance(host, RemoteHost) and database.has_open_jobs() else []
        if earlier:
            reporter.warn("Earlier jobs still run from this machine. To see them, unset jobs.controller.")
        for each in host, *earlier:
            try:
                each.ensure_supervisor()
            except SkystackError as error:
                reporter.warn(f"{error}\nNo job is started, recovered or cleaned up until it runs.")
        yield host


def _list(host: Host, job_ids: Sequence[int] | None = None) -> list[ManagedJob]:
    return [ManagedJob.from_json(job) for job in host.call(api.list_jobs, None if job_ids is None else list(job_ids))]


def get_job(host: Host, job_id: int) -> ManagedJob:
    return _list(host, [job_id])[0]


def _list_named(host: Host, name: str) -> list[ManagedJob]:
    jobs = _list(host)
    if found := [job for job in jobs if job.name == name]:
        return found
    near = did_you_mean(name, [job.name for job in jobs if job.name])
    raise JobNotFoundError(f"No managed job is named {name}.{near}")


def jobs_queue(*, skip_finished: bool = False, reporter: Reporter = SILENT) -> list[ManagedJob]:
    """Returns the managed jobs, oldest first. One whose teardown is still being tried counts as unfinished."""
    with _open(reporter) as host:
        return [job for job in _list(host) if job.ended_at is None or not skip_finished]


def jobs_logs(
    job_id: int | None = None,
    stage: int | str | None = None,
    *,
    name: str | None = None,
    follow: bool = True,
    tail: int | None = None,
    controller: bool = False,
    reporter: Reporter = SILENT,
) -> ManagedJob:
    """Sends the output of every attempt of a job, by default the latest, to `reporter.output`. Returns the job.

    `stage` is the name or the number, from 0, of one task of a pipeline. With `controller`, it sends what the
    controller has done for the job instead.
    """
    if job_id is not None and name is not None:
        raise InputError("Give a job's id or its name, not both.")
    with _open(reporter) as host:
        if not (found := _list_named(host, name) if name else _list(host, None if job_id is None else [job_id])):
            raise JobNotFoundError("There are no managed jobs.")
        job, number = found[-1], _stage_number(found[-1], stage)
        offsets = {} if tail is None else host.call(api.tail_offsets, job.id, number, controller, tail)
        if follow:
            return follow_job(host, job.id, number, controller, offsets, reporter)
        _send_log(host, job.id, number, controller, offsets, reporter)
        return job


def _stage_number(job: ManagedJob, stage: int | str | None) -> int | None:
    if stage is None:
        return None
    names = [one["name"] for one in job.stages]
    for words in names, [str(number) for number in range(len(names))]:
        if str(stage) in words:
            return words.index(str(stage))
    listed = ", ".join(f"{number} ({name})" if name else str(number) for number, name in enumerate(names))
    raise InputError(f"Managed job {job.id} has no task {stage}, only {listed}.")


def _send_log(
    host: Host, job_id: int, stage: int | None, of_controller: bool, offsets: dict[str, int], reporter: Reporter
) -> None:
    """Sends what the job's log has after the offsets, and advances them."""
    while chunk := host.call(api.read_log, job_id, stage, of_controller, offsets):
        name, offset, data = chunk
        offsets[name] = offset
        reporter.output(base64.b64decode(data))


def follow_job(
    host: Host, job_id: int, stage: int | None, of_controller: bool, offsets: dict[str, int], reporter: Reporter
) -> ManagedJob:
    """Sends the job's log and its changes of status until the job, or the stage, has ended."""
    last_shown = None
    try:
        while True:
            # In this order, the log of a job that has ended is whole.
            job = get_job(host, job_id)
            host.call(api.fetch_output, job.id)
            _send_log(host, job_id, stage, of_controller, offsets, reporter)
            if job.has_ended or (stage is not None and job.stages[stage]["status"] == "SUCCEEDED"):
                return job
            if last_shown != (last_shown := (job.status, job.reason)):
                reporter.note(f"Managed job {job.id} is {job.status}. {job.reason or ''}".strip())
            host.ensure_supervisor()
            time.sleep(POLL_INTERVAL)
    except KeyboardInterrupt:
        reporter.note(f"The job goes on. To end it, run `skystack jobs cancel {job_id}`.")
        raise


def jobs_cancel(
    job_ids: Sequence[int] = (), *, name: str | None = None, everything: bool = False, reporter: Reporter = SILENT
) -> list[ManagedJob]:
    """Cancels those of the jobs that have not ended, and returns them once their teardown is verified or has failed."""
    if [bool(job_ids), name is not None, everything].count(True) != 1:
        raise InputError("Give the jobs' ids, or a name, or ask for all of them.")
    for request in queries.live() if hooks.may_have_requests() and not job_ids else ():
        if request.verb in JOBS_LAUNCH:
            reporter.warn(f"The job of {request.title} is yet to come. See `skystack requests cancel {request.id}`.")
    with _open(reporter) as host:
        found = _list(host, job_ids or None) if name is None else _list_named(host, name)
        open_ids = list(dict.fromkeys(job.id for job in found if job.ended_at is None))
        if not (chosen := input_files.snapshot_names("jobs", open_ids)):
            return []
        reporter.confirm(f"Cancel managed job {', '.join(map(str, chosen))}?")
        hooks.current().before_change()
        host.call(api.cancel_jobs, chosen)
        # From here on a request only waits, and frees its place for other requests.
        hooks.current().after_change(found[0].cluster)
        reporter.step("Cancelling")
        while not all(job.has_ended for job in _list(host, chosen)):
            host.ensure_supervisor()
            time.sleep(POLL_INTERVAL)
        return _list(host, chosen)
