"""`jobs launch --download`, on the controller's side: it saves a job's files before its cluster goes.

A controller on a cluster of its own saves them on its disk, where they wait for `delivery`.
"""

import os
import posixpath
import shutil
import time
from contextlib import suppress
from typing import Any

from skystack.clusters import connect, index, ownership
from skystack.clusters.record import Record
from skystack.managed import database, events, logs, poll
from skystack.managed.record import JobRecord
from skystack.provisioning import downloads
from skystack.remote.agent import Agent
from skystack.system import home


def expect(job: JobRecord, record: Record, agent: Agent) -> None:
    """Has the node leave time for the job's downloads, before the job is queued through this session."""
    if job.download:
        agent.lifetime = connect.job_lifetime(record.cluster, has_downloads=True)
        agent.await_download([job.key])


def save(job: JobRecord) -> JobRecord:
    """Fetches the files of an attempt that has ended, if they are due. If it still `is_saving`, try again later."""
    if not (job.download and job.is_saving) or job.is_download_paused(time.time()):
        return job
    record, observed = None, events.Observed(loss="it is gone")
    if known := index.get(job.runs_on):
        record, observed = poll.observe_nodes(known, None)
    paths = {
        # A path on a controller's cluster starts in skystack's home.
        remote if remote.startswith("~") else posixpath.join(job.folder, remote): os.path.join(home.location(), local)
        for remote, local in downloads.for_job(job.download.paths, job.shown_id).items()
    }
    # A pipeline that goes on is at its next stage by now.
    stage = job.stage if job.was_ready or job.parent else job.stage - 1
    if job.parent or len(job.stages) > 1:
        paths = {remote: os.path.join(local, _folder_of_task(job, stage), "") for remote, local in paths.items()}
    has_node = record and any(node.state not in poll.LOST for node in record.nodes)
    result = downloads.fetch(record if has_node else None, paths, logs.JobReporter(job))
    if job.folder:
        result.errors = [error.replace(f"{job.folder}/", "") for error in result.errors]
        result.missing = {remote: error.replace(f"{job.folder}/", "") for remote, error in result.missing.items()}
    for error in result.errors:
        logs.write(job, error)
    is_preempted = not (observed.is_expired or ownership.revocation(job.cluster) is not None)
    saved = events.Saved(
        errors=tuple(error for error in result.errors if error not in result.missing.values()),
        missing=tuple(result.missing.values()),
        can_retry=result.can_retry and not observed.loss,
        can_stop=bool(record and not (job.pool or record.why_cannot_stop)),
        loss=observed.loss if is_preempted and (result.can_retry or not has_node) else None,
    )
    job = database.apply(job, saved)
    ownership.note_unfetched(job.cluster, bool(job.failed_saves))
    return job


def _folder_of_task(job: JobRecord, stage: int) -> str:
    """Returns the task's name, or its number unless every task has a name of its own."""
    names = [one.name for one in job.stages if one.name]
    return names[stage] if len(set(names)) == len(job.stages) else str(stage)


def list_staged() -> list[list[Any]]:
    """Lists the jobs whose files are yet to reach a client.

    Each has its id, its token, how often its delivery has failed, and its entries, or None while it may yet save some.
    """
    # First, so that a job which ends meanwhile is found by its folder.
    still_open = database.open_jobs()
    folders = {int(path.name): path for path in (home.location() / ownership.STAGED).glob("*/*")}
    found = []
    for job in {job.id: job for job in [*still_open, *database.get_many([*folders])]}.values():
        if job.download and job.download.token:
            folder = home.location() / ownership.STAGED / job.download.token / str(job.id)
            entries = [str(path.relative_to(folder)) for path in folder.glob("*/*")]
            if not job.outcome or job.is_saving or (job.group and job.group.has_open_members):
                found.append([job.id, job.download.token, 0, None])
            elif folder.exists():
                found.append([job.id, job.download.token, job.download.failed_deliveries, entries])
    return found


def mark_delivered(job_id: int, errors: list[str], can_retry: bool) -> None:
    """Records what the client could not write, and removes the controller's copy unless another try may help."""
    job = database.apply(database.get(job_id), events.Delivered(tuple(errors), can_retry), any_attempt=True)
    if job.download and job.download.token and not can_retry:
        folder = home.location() / ownership.STAGED / job.download.token
        shutil.rmtree(folder / str(job.id), ignore_errors=True)
        # The other runs of a sweep may be about to write there.
        if not database.is_folder_in_use(job):
            with suppress(OSError):
                folder.rmdir()
