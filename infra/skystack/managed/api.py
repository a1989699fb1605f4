"""What the `jobs` verbs call on the machine that holds the jobs' records, which may be a controller's cluster.

Arguments and results are JSON, and any call may be repeated. A change here needs a new `hosting.rpc.PROTOCOL`.
"""

import base64
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from skystack.clusters import index
from skystack.engine import locks
from skystack.errors import InputError, SkystackError
from skystack.managed import database, logs, settings, view
from skystack.managed.record import Download, GroupState, JobRecord, Phase, Stage, Status
from skystack.system import confinement
from skystack.system.reporting import SILENT
from skystack.task import sweeps
from skystack.task.model import JobRecovery
from skystack_agent.jobs import log_pages


def add_job(
    cluster: str,
    submitted: dict[str, Any],
    config: dict[str, str],
    max_launches: int | None,
    depends_on: Sequence[int] = (),
    runs: Sequence[Mapping[str, str]] = (),
    retry: str | None = None,
    pool: str | None = None,
) -> int:
    """Stores a job whose files are already in its folder, and returns its id. A cluster's name gets only one job.

    With `runs`, it stores a job for each, in a new sweep or in the sweep `retry`, and returns the first one's id.
    """
    from skystack.managed import handover, pools, snapshot, submission

    with locks.hold(f"{cluster}+accept", "jobs launch", SILENT), ExitStack() as held:
        if known := database.with_field("shared_folder" if runs else "cluster", cluster):
            return known[0].id
        wanted = submission.Submission(**submitted)
        pipeline = wanted.for_run(runs[0] if runs else {}).pipeline()
        stages = tuple(
            Stage(task.name, next((one.job_recovery for one in task.resources if one.job_recovery), JobRecovery()))
            for task in pipeline.tasks
        )
        priorities = [one.priority for task in pipeline.tasks for one in task.resources if one.priority is not None]
        variables, access = snapshot.capture_variables(cluster, config)
        workers = None
        if pool is not None:
            try:
                taker = held.enter_context(pools.taking_jobs(pool))
            except SkystackError:
                submission.remove(cluster)
                raise
            # Its polls must reach the pool's workers.
            variables, access = dict(submission.load_environment(taker.latest.folder).variables), taker.id
            workers = taker.data[pools.SPEC]["max_workers"] if taker.data.get(pools.IS_TEMPORARY) else None
        is_staged = not all(map(os.path.isabs, wanted.downloads.values()))
        job = JobRecord(
            name=pipeline.name,
            cluster=cluster,
            stages=stages,
            submitted_at=time.time(),
            pace=settings.Settings(max_launches).pace(),
            access=access,
            owner=confinement.owner(),
            priority=max(priorities, default=0),
            depends_on=tuple(depends_on),
            sweep=retry,
            pool=pool,
            workers=workers,
            download=Download(wanted.downloads, cluster if is_staged else None) if wanted.downloads else None,
        )
        if pipeline.group:
            job = replace(job, group=GroupState(**vars(pipeline.group), **wanted.group), shared_folder=cluster)
        submission.remove_abandoned({cluster, *database.open_folders()})
        submission.save(cluster, wanted, variables)
        try:
            handover.check_space(pipeline)
            return database.add_runs(job, runs) if runs else database.add(job).id
        except InputError:
            submission.remove(cluster)
            raise


def list_jobs(job_ids: list[int] | None) -> list[dict[str, Any]]:
    records = database.all_jobs() if job_ids is None else database.get_many(job_ids)
    return [vars(job) for job in view.from_records(records)]


def list_sweep(sweep: str) -> list[dict[str, Any]]:
    """Returns the latest job of each of a sweep's runs."""
    # Without a match, the others' names make the hint.
    records = sweeps.runs_of(sweep, database.of_sweep(sweep) or database.all_jobs())
    return [vars(job) for job in view.from_records(records)]


def sweep_options(sweep: str) -> tuple[dict[str, str], int | None]:
    """Returns where the sweep's latest job has its downloads saved, and the size of its own pool if it had one."""
    latest = database.of_sweep(sweep)[-1]
    return dict(latest.download.paths) if latest.download else {}, latest.workers


def count_unfinished(job_ids: list[int]) -> int:
    """Returns how many of the jobs may yet run, or are being torn down without an error so far."""
    jobs, now = database.active_jobs(), time.time()
    stuck = {job.id for job in jobs if job.status is Status.FAILED_CONTROLLER}
    stuck |= {job.shown_id for job in jobs if job.is_download_stuck and job.is_download_paused(now)}
    return len(set(database.open_ids()).intersection(job_ids) - stuck)


def retry_downloads(job_ids: list[int]) -> None:
    """Ends the pause of those of the jobs whose downloads have failed. That may start the caller's clusters."""
    from skystack.managed import events

    for job in _with_failed_download(job_ids):
        if confinement.may_manage(job.owner):
            database.apply(job, events.DownloadHurried())


def _with_failed_download(job_ids: list[int]) -> list[JobRecord]:
    """Returns those among the jobs, and among the members of groups."""
    return [job for job in database.active_jobs() if job.failed_saves and job.shown_id in job_ids]


def cancel_jobs(job_ids: list[int]) -> None:
    from skystack.managed import events

    for job in database.get_many(job_ids):
        _own(job)
    for job in _with_failed_download(job_ids):
        database.apply(job, events.DownloadGivenUp())
    database.cancel(job_ids)


def _own(job: JobRecord) -> JobRecord:
    """Returns the job. Raises AccessError if the API server's caller may neither end it nor read its logs."""
    confinement.check_owner(f"Managed job {job.shown_id}", job.owner)
    return job


def fetch_output(job_id: int) -> None:
    """Fetches a job's new output now, for somebody who follows it and would otherwise wait for the next poll."""
    from skystack.clusters import connect

    job = database.get(job_id)
    for member in database.members(job_id) if job.group else ():
        fetch_output(member.id)
    if job.phase is Phase.WATCH and not job.reason and (record := index.get(job.runs_on)) and record.nodes:
        with suppress(SkystackError), connect.open_agent(record.cluster, record.nodes[0], SILENT) as agent:
            logs.collect(job, agent)


def query_log(job_id: int, stage: int | None, of_controller: bool, query: list[Any]) -> list[Any]:
    """Returns what `log_pages.answer` does for a job's log, and whether that may grow."""
    job = _own(database.get(job_id))
    # A group's tasks write at once, so only one task's files grow at their end alone.
    stage = stage or 0 if job.group else stage

    def ask() -> list[Any]:
        return log_pages.answer([str(path) for path in logs.files(job, stage, controller=of_controller)], query)

    answer = ask()
    # Only for somebody who has all there is, so that a long backlog does not keep the log from opening.
    if query[0] == "read" and query[1] == answer[1] and not (of_controller or job.ended_at):
        fetch_output(job_id)
        answer = ask()
    return [answer, job.ended_at is None]


def latest_jobs(search: str, state: str, before: int | None, limit: int) -> list[dict[str, Any]]:
    return [vars(job) for job in view.from_records(database.latest(search, state, before, limit))]


def count_runs(search: str, limit: int) -> list[list[Any]]:
    return database.count_runs(search, limit)


def tail_offsets(job_id: int, stage: int | None, of_controller: bool, lines: int) -> dict[str, int]:
    return logs.tail(logs.files(_own(database.get(job_id)), stage, controller=of_controller), lines)


def read_log(job_id: int, stage: int | None, of_controller: bool, offsets: Mapping[str, int]) -> list[Any] | None:
    """Returns the next chunk of a job's log: its file, the offset after it, and its bytes in base64."""
    job = _own(database.get(job_id))
    if job.group and stage is None and not of_controller:
        chunks = logs.unread_of_group(job, offsets)
    else:
        chunks = logs.unread(logs.files(job, stage, controller=of_controller), offsets)
    for name, offset, data in chunks:
        return [name, offset, base64.b64encode(data).decode()]
    return None
