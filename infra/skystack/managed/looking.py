"""One look at running jobs: a listing of each region, and then a word with each head node."""

import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from skystack.clouds.model import Node, NodeState
from skystack.clusters import connect, health, index, lookup
from skystack.clusters.record import ABSENT, DOWN, Record
from skystack.errors import CloudError, SkystackError
from skystack.managed import events, logbook, store
from skystack.managed.record import JobRecord
from skystack.system import parallel
from skystack.system.reporting import SILENT
from skystack_agent.database import SUCCEEDED

AT_ONCE = 16
LOST = (*DOWN, *ABSENT, NodeState.FAILED)


def look(jobs: Sequence[JobRecord]) -> None:
    known = {record.name: record for record in index.records()}
    found = [(job, record) for job in jobs if (record := known.get(job.cluster) or _rediscovered(job))]
    # A look that is cut short must not always miss the same jobs.
    random.shuffle(found)
    listed = health.list_nodes_of_many([record for _, record in found])

    def visit(job: JobRecord, record: Record) -> None:
        now, sight = at_nodes(record, listed[record.cluster.id])
        store.apply(job, _with_heads_word(job, now, sight))

    with ThreadPoolExecutor(AT_ONCE) as pool:
        for visited in [pool.submit(visit, job, record) for job, record in found]:
            visited.result()


def _rediscovered(job: JobRecord) -> Record | None:
    try:
        if record := lookup.find(job.cluster, SILENT):
            return record
        store.apply(job, events.Sighted(loss="somebody has destroyed it"))
    except SkystackError as error:
        store.apply(job, events.Sighted(silence=str(error)))
    return None


def at_nodes(record: Record, seen: health.NodeListing | None) -> tuple[Record, events.Sighted]:
    try:
        now = health.with_current_nodes(record, seen)
    except CloudError as error:
        return record, events.Sighted(silence=f"The cloud does not answer: {error}")
    if now.nodes != record.nodes:
        index.put_if_unchanged(record, now)
    cluster = now.cluster
    return now, events.Sighted(
        is_whole=all(node.state is NodeState.RUNNING for node in now.nodes),
        loss="; ".join(health.describe(node) for node in now.nodes if node.state in LOST) or None,
        region=f"{cluster.cloud}/{cluster.placements[-1].region}",
        is_expired=cluster.is_expired,
    )


def _with_heads_word(job: JobRecord, record: Record, sight: events.Sighted) -> events.Sighted:
    if not record.nodes or record.nodes[0].state in LOST:
        return sight
    try:
        with connect.open_agent(record.cluster, record.nodes[0], SILENT) as agent:
            on_node = logbook.collect(job, agent)
    except SkystackError as error:
        return replace(sight, silence=sight.silence or f"Its cluster does not answer, and may still run it. {error}")
    if on_node is None:
        return replace(sight, status=events.NOT_QUEUED)
    has_failed = not on_node.is_live and on_node.status != SUCCEEDED
    if has_failed and sight.is_whole and (silence := silence_of(record, record.nodes[1:])):
        sight = replace(sight, has_silent_node=True, silence=f"It has failed, perhaps by a preemption. {silence}")
    if on_node.reached_lifetime:
        sight = replace(sight, is_expired=True)
    return replace(sight, status=on_node.status, exit_code=on_node.exit_code)


def silence_of(record: Record, nodes: Sequence[Node]) -> str | None:
    """Why one of these nodes does not answer."""

    def ask(node: Node) -> None:
        with connect.open_agent(record.cluster, node, SILENT):
            pass

    try:
        parallel.each(ask, nodes)
    except SkystackError as error:
        return str(error)
    return None
