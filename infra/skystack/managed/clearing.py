"""Removes an attempt's cluster and, at a job's end, all else that was kept for it."""

from contextlib import suppress

from skystack.clusters import connect, index, lookup, ownership
from skystack.errors import SkystackError
from skystack.managed import buckets, events, logbook, order, store
from skystack.managed.record import JobRecord, Phase
from skystack.provisioning.teardown import tear_down
from skystack.system.reporting import Reporter


def clear(job: JobRecord) -> None:
    scribe = logbook.Scribe(job)
    try:
        if job.phase is Phase.CLEAR:
            _destroy(job, scribe)
            job = store.apply(job, events.Removed(Phase.CLEAR))
        if job.phase is Phase.RELEASE:
            if ownership.buckets(job.cluster) and order.is_kept(job.cluster):
                buckets.release(job.cluster, order.load(job.cluster).pipeline(), scribe)
            _forget(job)
            store.apply(job, events.Removed(Phase.RELEASE))
    except (SkystackError, OSError) as error:
        is_purged = bool(ownership.revocation(job.cluster))
        if store.apply(job, events.NotRemoved(str(error), is_given_up=is_purged)).phase is Phase.DONE:
            _forget(job)


def _destroy(job: JobRecord, scribe: Reporter) -> None:
    if job.is_cut_short and (record := index.get(job.cluster)) and record.nodes:
        # The job gets its moment to save its work, and its last words are kept.
        with suppress(SkystackError), connect.open_agent(record.cluster, record.nodes[0], scribe) as agent:
            if on_node := logbook.collect(job, agent):
                agent.cancel([on_node.id])
                logbook.collect(job, agent)
    with lookup.locked(job.cluster, f"managed job {job.id}", scribe):
        if ownership.revocation(job.cluster) == "forgotten":
            raise SkystackError(f"{job.cluster} was purged. What it had may still be running.")
        # A job that starts again from its last checkpoint does not wait for writes that will not go through.
        if tear_down(job.cluster, scribe, may_discard=job.is_recovering):
            scribe.note(f"{job.cluster} is gone (verified).")


def _forget(job: JobRecord) -> None:
    order.discard(job.cluster)
    ownership.release(job.cluster)
