"""The steps that remove a replica's cluster and, at a set's end, its temporary buckets, files, secrets and record."""

import shutil
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

from skystack.clouds import buckets
from skystack.clusters import connect, index, ownership
from skystack.clusters.ownership import Revocation
from skystack.errors import SkystackError
from skystack.managed import cleanup, submission
from skystack.managed.logs import collect_into
from skystack.replicas import database, logs, state_machine
from skystack.replicas.model import Phase, Replica, ReplicaSet, Status, Version
from skystack.system.reporting import SILENT
from skystack.task.buckets import split_url
from skystack.verbs import storage

# Sorts after a replica's setup and its output.
TEARDOWN_LOG = "3-teardown"


def tear_down(set_id: str, replica_id: int) -> None:
    group = database.by_id(set_id)
    if not (group and (replica := group.replica(replica_id)) and replica.phase is Phase.TEARDOWN):
        return
    unverified = None
    try:
        if replica.up_at and replica.outcome is not Status.PREEMPTED:
            _end_job(group, replica)
        reporter = logs.ReplicaReporter(group, replica, TEARDOWN_LOG)
        is_lost = replica.outcome is Status.PREEMPTED
        cleanup.destroy(replica.cluster, group.title, reporter, may_discard=is_lost, tell=reporter.warn)
        _inherit_buckets(group, replica)
    except (SkystackError, OSError) as error:
        if ownership.revocation(replica.cluster) in (None, Revocation.DOWN):
            failure = partial(state_machine.not_removed, attempt=replica, cause=str(error), now=time.time())
            database.update(group, failure)
            return
        unverified = str(error)
        cleanup.give_up_jobs_on(replica.cluster, unverified)
    ownership.release(replica.cluster)
    database.update(group, partial(state_machine.removed, attempt=replica, unverified=unverified))


def fetch_output(group: ReplicaSet, replica: Replica) -> None:
    """Copies what a replica's `run` has printed since the last time, if its node answers."""
    if (record := index.get(replica.cluster)) and record.nodes:
        with suppress(SkystackError), connect.open_agent(record.cluster, record.nodes[0], SILENT) as agent:
            collect_into(logs.output_file(group, replica), replica.key, agent, group.owner)


def _end_job(group: ReplicaSet, replica: Replica) -> None:
    """Gives the replica's `run` a moment to end in good order, and keeps the output of one that has failed."""
    if replica.has_failed:
        fetch_output(group, replica)
    if (record := index.get(replica.cluster)) and record.nodes:
        with suppress(SkystackError), connect.open_agent(record.cluster, record.nodes[0], SILENT) as agent:
            if (job_id := agent.find(replica.key)) is not None:
                agent.cancel([job_id])


def _inherit_buckets(group: ReplicaSet, replica: Replica) -> None:
    """Gives the set the temporary buckets that this replica has made, since the others use them too."""
    folder = group.version(replica.version).folder
    if ownership.buckets(replica.cluster) and submission.exists(folder):
        made = cleanup.temporary_buckets(replica.cluster, submission.load(folder).pipeline())
        urls = dict.fromkeys(map(str, made), replica.cluster)
        database.update(group, lambda now: replace(now, buckets={**now.buckets, **urls}))


def remove(set_id: str) -> None:
    """Removes all that is left of a set whose replicas are gone."""
    if not (group := database.by_id(set_id)):
        return
    try:
        for url, maker in group.buckets.items():
            address = (found := split_url(url)) and found[0]
            store = address and buckets.store(address.store)
            if address and store and store.exists(address) and store.tags(address).get(ownership.JOB_TAG) == maker:
                storage.delete_verified(address)
    except SkystackError as error:
        cause = str(error)
        database.update(group, lambda now: replace(now, teardown_error=cause))
        return
    for version in group.versions:
        remove_files(version)
    shutil.rmtree(logs.folder(group), ignore_errors=True)
    database.remove(group)


def remove_files(version: Version) -> None:
    submission.remove(version.folder)
    ownership.release(version.folder)
