"""Whether a cluster has ended by itself: at its lifetime, or by taking itself down when idle."""

from skystack.clouds.model import ClusterRef, NodeState
from skystack.clusters import bucket_records
from skystack.clusters.record import Record
from skystack.errors import SkystackError
from skystack.system import durations
from skystack_agent.jobs.settings import Lifetime

IDLE = "it took itself down when it was idle"
# Seconds for the node to record how its jobs ended, and for a client to hear of it.
TIME_TO_REPORT = 3
# Uploads and downloads get a tenth of the lifetime, and at most this many seconds.
TIME_TO_TRANSFER = 120


def lifetime_reason(cluster: ClusterRef) -> str | None:
    return f"its lifetime ended at {durations.moment(cluster.deadline or 0)}" if cluster.is_expired else None


def reason(record: Record) -> str | None:
    """Says why the cluster has ended by itself, going by its nodes as last seen. Returns None if it has not."""
    has_vanished = bool(record.nodes) and not record.has_nodes
    return lifetime_reason(record.cluster) or (IDLE if has_vanished and (record.autostop or {}).get("down") else None)


def is_over(record: Record) -> bool:
    """Whether the cluster has ended and has no node left, so that what remains holds nobody's work."""
    is_empty = not record.extra_nodes and all(node.state is NodeState.GONE for node in record.nodes)
    return is_empty and bool(reason(record))


def ended_error(name: str, ending: str) -> SkystackError:
    return SkystackError(
        f"{name} is over: {ending}. To make it again with blank disks, run `skystack compile --replace` on its task."
    )


def job_lifetime(cluster: ClusterRef, *, has_downloads: bool = False) -> Lifetime | None:
    """Returns when jobs must have ended. That is before the deadline, since the cloud's timer waits for nothing."""
    if not cluster.deadline:
        return None
    tenth = (cluster.deadline - cluster.created_at) / 10
    margin = TIME_TO_TRANSFER if has_downloads or bucket_records.has_any(cluster) else TIME_TO_REPORT
    return Lifetime(cluster.created_at, cluster.deadline - min(tenth, margin))
