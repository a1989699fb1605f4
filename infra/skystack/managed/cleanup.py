"""The step that removes an attempt's cluster and, at a job's end, its temporary buckets, files and secrets."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from skystack.clouds import buckets
from skystack.clusters import connect, health, index, lookup, ownership
from skystack.clusters.ownership import Revocation
from skystack.clusters.record import DOWN
from skystack.engine import locks
from skystack.errors import LockedError, SkystackError, UnfetchedError, UnsavedError
from skystack.managed import (
    controller,
    database,
    downloads,
    events,
    handover,
    logs,
    poll,
    pools,
    state_machine,
    submission,
)
from skystack.managed.record import JobRecord, Phase
from skystack.provisioning import power
from skystack.provisioning.teardown import tear_down
from skystack.storage import rescue
from skystack.system.reporting import SILENT, Reporter
from skystack.task.buckets import Address, split_url
from skystack.task.model import Pipeline, Storage
from skystack.verbs import storage


def run(job_id: int) -> None:
    with suppress(LockedError), locks.hold(database.get(job_id).lock_name, controller.CLEAN_UP, SILENT, waits=False):
        clean_up(database.get(job_id))


def clean_up(job: JobRecord) -> None:
    reporter = logs.JobReporter(job)
    try:
        if job.phase is Phase.TEARDOWN:
            start_for_files(job, reporter)
            _cancel_on_node(job, reporter)
            if (job := downloads.save(job)).is_saving:
                _stop_until_next_try(job, reporter)
                return
            job = handover.save_output(job, reporter)
            _destroy_cluster(job, reporter)
            job = database.apply(job, events.Removed(Phase.TEARDOWN))
        if job.phase is Phase.RELEASE:
            if job.pool:
                pools.wait_if_temporary(job.pool)
            # Each job ends under this lock, so exactly one of those that share a folder finds itself the last.
            with locks.hold(f"{job.files_folder}+release", controller.CLEAN_UP, SILENT):
                if not database.is_folder_in_use(job):
                    _delete_buckets(job, reporter)
                _remove_files(job)
                database.apply(job, events.Removed(Phase.RELEASE))
    except (SkystackError, OSError) as error:
        is_purged = ownership.revocation(job.cluster) not in (None, Revocation.DOWN)
        if database.apply(job, events.NotRemoved(str(error), is_given_up=is_purged)).phase is Phase.DONE:
            _remove_files(job)


def give_up_jobs_on(worker: str, cause: str) -> None:
    """Ends, as not verified, the cancelled jobs that a pool's worker may still run after it was purged."""
    for job in database.active_jobs():
        is_stuck = job.runs_on == worker and job.outcome and job.may_still_run
        if is_stuck and database.apply(job, events.NotRemoved(cause, is_given_up=True)).phase is Phase.DONE:
            _remove_files(job)


def _with_buckets(job: JobRecord) -> list[JobRecord]:
    """Returns those that have made a bucket, among the job and all that were submitted with it."""
    jobs = database.with_field("shared_folder", job.shared_folder) if job.shared_folder else [job]
    return [one for one in jobs if one.attempt and ownership.buckets(one.cluster)]


def _delete_buckets(job: JobRecord, reporter: Reporter) -> None:
    for maker in _with_buckets(job) if submission.exists(job.files_folder) else ():
        for address in temporary_buckets(maker.cluster, submission.of(maker).pipeline()):
            storage.delete_verified(address)
            reporter.note(f"{address} is gone (verified).")


def temporary_buckets(cluster: str, pipeline: Pipeline) -> Iterator[Address]:
    """Yields the buckets that were made for this job and that no stage wants kept."""
    mounts = [mount for task in pipeline.tasks for mount in task.file_mounts.values() if isinstance(mount, Storage)]
    names = {one.name for one in mounts if not one.persistent} - {one.name for one in mounts if one.persistent}
    for address, _ in filter(None, map(split_url, ownership.buckets(cluster))):
        if address.name in names and buckets.store(address.store).tags(address).get(ownership.JOB_TAG) == cluster:
            yield address


def start_for_files(job: JobRecord, reporter: Reporter) -> None:
    """Starts a cluster that has stopped between its job's end and the fetching of its files."""
    may_have_files = job.is_saving or handover.wanted_output(job)
    # The controller has stopped that one, without waiting for its idle time.
    job = replace(job, idle_limit=0) if job.is_download_stuck else job
    if not (may_have_files and state_machine.may_have_timed_out(job, time.time())):
        return
    # An earlier try may have started some of its nodes.
    job, record = replace(job, was_restarted=True), index.get(job.runs_on)
    if record and poll.has_stopped_unwatched(job, poll.observe_nodes(record, None)[0]):
        nodes = power.start_nodes(record.cluster, record.node_ids, reporter)
        index.update(record.cluster.id, nodes=nodes)
        with ExitStack() as sessions:
            connect.open_agents(record.cluster, nodes, reporter, sessions, may_be_booting=True)


def _stop_until_next_try(job: JobRecord, reporter: Reporter) -> None:
    if job.is_download_stuck and (record := index.get(job.cluster)) and not record.why_cannot_stop:
        with lookup.locked(job.cluster, f"managed job {job.shown_id}", reporter):
            power.stop_nodes(record, reporter)
        reporter.note(f"{job.cluster} keeps the files, and is stopped until the next try.")


def _cancel_on_node(job: JobRecord, reporter: Reporter) -> None:
    if job.may_still_run and (record := index.get(job.cluster)) and record.nodes:
        # The job gets a moment to save its work, and its last output is kept.
        with suppress(SkystackError), connect.open_agent(record.cluster, record.nodes[0], reporter) as agent:
            if on_node := logs.collect(job, agent):
                agent.cancel([on_node.id])
                database.keep_metrics(job, logs.collect(job, agent) or on_node)


def _destroy_cluster(job: JobRecord, reporter: Reporter) -> None:
    # A job that starts again from its last checkpoint does not wait for writes that will not go through.
    tell = partial(logs.add_closing_line, job)
    destroy(job.cluster, f"managed job {job.shown_id}", reporter, may_discard=job.is_recovering, tell=tell)


def destroy(cluster: str, owner: str, reporter: Reporter, *, may_discard: bool, tell: Callable[[str], None]) -> None:
    """Destroys a cluster that a controller has made and verifies that, unless `down --purge` has dealt with it.

    `tell` gets a sentence for each folder to which writes that a bucket has refused were copied.
    """
    with lookup.locked(cluster, owner, reporter):
        revocation = ownership.revocation(cluster)
        if revocation is Revocation.PURGED_UNVERIFIED:
            raise SkystackError(f"{cluster} was purged, and nothing was verified. Its machines may still be running.")
        if revocation is Revocation.PURGED_STACK_ONLY:
            reporter.note(f"{cluster} was purged. Its machines are gone (verified).")
        elif _tear_down_or_rescue(cluster, reporter, may_discard, tell):
            reporter.note(f"{cluster} is gone (verified).")


def _tear_down_or_rescue(cluster: str, reporter: Reporter, may_discard: bool, tell: Callable[[str], None]) -> bool:
    """Destroys the cluster. Writes that its buckets refuse are copied here, since nobody may be there to mend those."""
    try:
        return tear_down(cluster, reporter, may_discard=may_discard)
    except UnfetchedError:
        raise
    except UnsavedError:
        record = index.get(cluster)
        # Only a running node can hand them over.
        if not record or any(node.state in DOWN for node in health.with_current_nodes(record).nodes):
            raise
        for notice in rescue.copy_all(record, reporter):
            tell(notice)
    return tear_down(cluster, reporter, may_discard=True)


def _remove_files(job: JobRecord) -> None:
    submission.remove(handover.folder(job))
    if database.is_folder_in_use(job):
        # The other runs may be using a bucket that this one has made.
        ownership.release(job.cluster, keeps_buckets=True)
        return
    submission.remove(job.files_folder)
    for one in job, *_with_buckets(job):
        ownership.release(one.cluster)
