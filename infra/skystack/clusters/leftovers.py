"""Removes what goes on billing after a cluster's nodes have ended by themselves, without waiting for a command.

The cloud takes most things along with a node. For the rest, the supervisor watches the cluster. So it does for a node
that is stopped at its deadline, and cannot end itself. The stack and whatever is free of charge are left to `status`,
`down` and `sweep`.
"""

from collections.abc import Collection

from skystack.clouds import registry
from skystack.clouds.features import Discovery
from skystack.clouds.model import NodeState
from skystack.clusters import bucket_records, health, index, lookup, watching
from skystack.clusters.record import Record, Status
from skystack.engine import locks

KIND = "leftovers"


def watch(name: str) -> None:
    """Has the supervisor watch a cluster, if that may end by itself and leave something that bills."""
    if (record := index.get(name)) and _may_leave_bill(record):
        watching.add(KIND, record.cluster, f"{__name__}:check")


def _may_leave_bill(record: Record) -> bool:
    # The controller of a managed job or a replica removes its cluster.
    return not index.managed_job_of(record.name) and (_may_be_stopped_at_deadline(record) or _has_billing_parts(record))


def _may_be_stopped_at_deadline(record: Record) -> bool:
    stops_itself = bool(record.autostop and not record.autostop.get("down")) or bool(record.only_stops)
    return bool(record.cluster.deadline) and (stops_itself or record.status is Status.STOPPED)


def _has_billing_parts(record: Record) -> bool:
    cluster = record.cluster
    has_ending = bool(cluster.deadline or (record.autostop or {}).get("down"))
    if has_ending and bucket_records.addresses(cluster, bucket_records.TEMPORARY):
        return True
    return bool((has_ending or record.machines.get("use_spot")) and _billing_kinds(record))


def _billing_kinds(record: Record) -> Collection[str]:
    machines = lookup.machines_of(record)
    return registry.load(record.cluster.cloud).feature(Discovery).billing_leftovers(machines) if machines else ()


def check(name: str, cluster_id: str) -> bool:
    """Runs one check in a worker. Returns whether there is nothing left to watch. Raises CloudError."""
    record = index.get(name)
    if not (record and record.cluster.id == cluster_id and _may_leave_bill(record)):
        return True
    # An update may be about to make nodes.
    if locks.holder_of(name) or not (record.is_settled or record.cluster.is_expired):
        return False
    if not (record.cluster.is_expired or _has_billing_parts(record)):
        return False
    record = health.with_current_nodes(record, read_only=True)
    observer = registry.load(record.cluster.cloud).observer(record.cluster)
    for node in record.nodes if record.cluster.is_expired else ():
        if node.state is NodeState.STOPPED:
            observer.delete(node)
    if record.extra_nodes or any(node.state is not NodeState.GONE for node in record.nodes):
        return False
    # The next launch repairs a cluster that has only lost its nodes, and may need the files in its claims and buckets.
    if not (record.is_over or record.machines.get("use_spot")):
        return False
    parts = [item for item in observer.leftovers() if item.kind in _billing_kinds(record)]
    for item in parts:
        observer.delete(item)
    buckets = bucket_records.leftovers(record.cluster) if record.is_over else []
    for item in buckets:
        bucket_records.delete(item)
    return not (parts or buckets)
