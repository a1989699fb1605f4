"""`jobs queue`, `jobs logs` and `jobs cancel`. Each starts the supervisor again if it has died."""

import base64
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from skystack.errors import InputError, JobNotFoundError, SkystackError, did_you_mean
from skystack.hosting.host import Host
from skystack.managed import api, database, settings
from skystack.managed.view import ManagedJob
from skystack.request_queue import hooks
from skystack.system import confinement
from skystack.system.reporting import SILENT, Reporter, position
from skystack.task import given, input_files, sweeps

if TYPE_CHECKING:
    from skystack.request_queue.model import Request

POLL_INTERVAL = 1


@contextmanager
def open_controller(reporter: Reporter) -> Iterator[Host]:
    """Opens the machine that holds the jobs' records, and sees to it that its supervisor runs."""
    with ExitStack() as sessions:
        host, earlier = Host(), []
        if (section := settings.current().controller) is not None:
            from skystack.hosting.client import RemoteHost, open_host

            host = sessions.enter_context(open_host(section, reporter))
            earlier = [Host()] if isinstance(host, RemoteHost) and database.has_open_jobs() else []
        if earlier:
            reporter.warn("Earlier jobs still run from this machine. To see them, unset jobs.controller.")
        for each in host, *earlier:
            try:
                each.ensure_supervisor()
            except SkystackError as error:
                reporter.warn(f"{error}\nNo job is started, recovered or cleaned up until it runs.")
        yield host


def get_jobs(host: Host, job_ids: Sequence[int] | None = None) -> list[ManagedJob]:
    return [ManagedJob.from_json(job) for job in host.call(api.list_jobs, None if job_ids is None else list(job_ids))]


def list_sweep(host: Host, sweep: str) -> list[ManagedJob]:
    return [ManagedJob.from_json(job) for job in host.call(api.list_sweep, sweep)]


def runs_to_retry(sweep: str, among: Sequence[sweeps.Parameters], reporter: Reporter) -> list[sweeps.Parameters]:
    with open_controller(reporter) as host:
        runs = list_sweep(host, sweep)
        confinement.check_owner(f"The sweep {sweep}", runs[0].owner, confinement.is_own)
        return sweeps.to_retry(sweep, runs, among)


def check_dependencies(job_ids: Sequence[int], reporter: Reporter) -> None:
    """Raises JobNotFoundError, or InputError if one of the jobs has ended without success."""
    with open_controller(reporter) as host:
        for earlier in get_jobs(host, job_ids):
            if earlier.ended_at and earlier.status != "SUCCEEDED":
                raise InputError(f"--depends-on: managed job {earlier.id} has ended as {earlier.status}.")


def get_job(host: Host, job_id: int) -> ManagedJob:
    return get_jobs(host, [job_id])[0]


def _own_jobs(host: Host) -> list[ManagedJob]:
    return [job for job in get_jobs(host) if confinement.is_own(job.owner)]


def _list_named(host: Host, name: str) -> list[ManagedJob]:
    jobs = _own_jobs(host)
    if found := [job for job in jobs if job.name == name]:
        return found
    near = did_you_mean(name, [job.name for job in jobs if job.name])
    raise JobNotFoundError(f"No managed job is named {name}.{near}")


def jobs_queue(
    *, skip_finished: bool = False, sweep: str | None = None, reporter: Reporter = SILENT
) -> list[ManagedJob]:
    """Returns the managed jobs, oldest first. One whose teardown is still being tried counts as unfinished.

    With `sweep`, it returns the latest job of each run of that sweep.
    """
    with open_controller(reporter) as host:
        found = get_jobs(host) if sweep is None else list_sweep(host, sweep)
        return [job for job in found if job.ended_at is None or not skip_finished]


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
    if resumed := position():
        job_id, name = resumed["job"], None
    with open_controller(reporter) as host:
        if not (found := _chosen(host, () if job_id is None else [job_id], name or None, None)):
            raise JobNotFoundError("There are no managed jobs.")
        job, number = found[-1], _stage_number(found[-1], stage)
        offsets = {} if tail is None else host.call(api.tail_offsets, job.id, number, controller, tail)
        resumed["job"], offsets = job.id, resumed.setdefault("offsets", offsets)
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
    from skystack.hosting.client import RemoteHost
    from skystack.managed import delivery

    last_shown, changed_at = None, time.monotonic()
    try:
        while True:
            # In this order, the log of a job that has ended is whole.
            job = get_job(host, job_id)
            host.call(api.fetch_output, job.id)
            _send_log(host, job_id, stage, of_controller, offsets, reporter)
            if job.has_ended and isinstance(host, RemoteHost):
                delivery.deliver(host, reporter)
                return get_job(host, job_id)
            if job.has_ended or (stage is not None and job.stages[stage]["status"] == "SUCCEEDED"):
                return job
            if last_shown != (last_shown := (job.status, job.reason)):
                reporter.note(f"Managed job {job.id} is {job.status}. {job.reason or ''}".strip())
                changed_at = time.monotonic()
            # The next try of its download may be a day away.
            if job.download_errors and not host.call(api.count_unfinished, [job_id]):
                return get_job(host, job_id)
            host.ensure_supervisor()
            reporter.idle()
            _pause(changed_at)
    except KeyboardInterrupt:
        reporter.note(f"The job goes on. To end it, run `skystack jobs cancel {job_id}`.")
        raise


def _pause(since: float) -> None:
    """Waits before the next look, and longer the longer nothing has happened."""
    time.sleep(min(0.1 + (time.monotonic() - since) / 10, POLL_INTERVAL))


def _chosen(host: Host, job_ids: Sequence[int], name: str | None, sweep: str | None) -> list[ManagedJob]:
    """Returns the jobs with these ids, of this name or of this sweep, or else all of the caller's."""
    if sweep is not None:
        return list_sweep(host, sweep)
    if name is not None:
        return _list_named(host, name)
    return get_jobs(host, job_ids) if job_ids else _own_jobs(host)


def _require_one(
    job_ids: Sequence[int], name: str | None, sweep: str | None, everything: bool, pool: str | None = None
) -> None:
    if [bool(job_ids), name is not None, sweep is not None, pool is not None, everything].count(True) != 1:
        raise InputError("Give the jobs' ids, or --sweep, or a name with -n, or -a for all of them.")


def _own_submissions() -> "list[Request]":
    if not hooks.may_have_requests():
        return []
    from skystack.request_queue import queries
    from skystack.request_queue.model import JOBS_LAUNCH

    return [request for request in queries.live() if request.verb in JOBS_LAUNCH and confinement.is_own(request.owner)]


def jobs_wait(
    job_ids: Sequence[int] = (),
    *,
    name: str | None = None,
    sweep: str | None = None,
    everything: bool = False,
    timeout: float | None = None,
    reporter: Reporter = SILENT,
) -> list[ManagedJob]:
    """Returns the jobs once all have ended, or as they are after `timeout` seconds.

    `name` means the latest job of that name, or its whole sweep. `everything` means those that have not ended yet,
    with the rest of their sweeps.
    """
    job_ids = given.job_ids(job_ids)
    _require_one(job_ids, name, sweep, everything)
    began = time.monotonic()

    def time_left() -> float | None:
        return timeout and max(began + timeout - time.monotonic(), 0)

    # The jobs of a `jobs launch --async` are yet to come.
    for request in () if job_ids else _own_submissions():
        from skystack.request_queue import queries

        if queries.wait_for_request(request, timeout=time_left()).status != "SUCCEEDED":
            raise SkystackError(f"{request.title} has submitted no job. See `skystack requests logs {request.id}`.")
    with open_controller(reporter) as host:
        found = _chosen(host, job_ids, name, sweep)
        if name is not None:
            found = list_sweep(host, found[-1].sweep) if found[-1].sweep else found[-1:]
        chosen = sweeps.unfinished(found) if everything else found
        return wait_for_jobs(host, [job.id for job in chosen], time_left(), reporter)


def wait_for_jobs(host: Host, job_ids: list[int], timeout: float | None, reporter: Reporter) -> list[ManagedJob]:
    from skystack.managed import delivery

    began = time.monotonic()
    deadline, job_ids = began + (math.inf if timeout is None else timeout), list(dict.fromkeys(job_ids))
    host.call(api.retry_downloads, job_ids)
    while (left := host.call(api.count_unfinished, job_ids)) and time.monotonic() < deadline:
        reporter.step(f"Waiting for {left} of {len(job_ids)} managed jobs")
        host.ensure_supervisor()
        _pause(began)
    delivery.deliver(host, reporter)
    return get_jobs(host, job_ids)


def jobs_cancel(
    job_ids: Sequence[int] = (),
    *,
    name: str | None = None,
    sweep: str | None = None,
    pool: str | None = None,
    everything: bool = False,
    reporter: Reporter = SILENT,
) -> list[ManagedJob]:
    """Cancels those of the jobs that have not ended, and returns them once their teardown is verified or has failed."""
    job_ids = given.job_ids(job_ids)
    _require_one(job_ids, name, sweep, everything, pool)
    for request in () if job_ids else _own_submissions():
        reporter.warn(f"The job of {request.title} is yet to come. See `skystack requests cancel {request.id}`.")
    with open_controller(reporter) as host:
        found = [job for job in _chosen(host, job_ids, name, sweep) if pool in (None, job.pool)]
        for job in found:
            confinement.check_owner(f"Managed job {job.id}", job.owner)
        open_ids = list(dict.fromkeys(job.id for job in found if job.ended_at is None))
        if not (chosen := input_files.snapshot_names("jobs", open_ids)):
            return []
        reporter.confirm(f"Cancel managed job {sweeps.id_ranges(chosen)}?")
        hooks.current().before_change()
        host.call(api.cancel_jobs, chosen)
        # From here on a request only waits, and frees its place for other requests.
        hooks.current().after_change(found[0].cluster)
        reporter.step("Cancelling")
        return wait_for_jobs(host, chosen, None, SILENT)
