"""Whether a cluster has ended by itself: at its lifetime, or by taking itself down when idle."""

from typing import TYPE_CHECKING

from skystack.clouds.model import ClusterRef, NodeState
from skystack.clusters import health, index, shared_autostop
from skystack.clusters.record import Record
from skystack.errors import SkystackError
from skystack.system import durations

if TYPE_CHECKING:
    from skystack.engine.state import State

from skystack.clusters import bucket_records
from skystack_agent.jobs.settings import Lifetime

IDLE = "it took itself down when it was idle"


def expiry(cluster: ClusterRef) -> str | None:
    return f"its lifetime ended at {durations.moment(cluster.deadline or 0)}" if cluster.is_expired else None


def of_record(record: Record) -> str | None:
    """Goes by the nodes as last seen."""
    has_vanished = bool(record.nodes) and not health.has_nodes(record)
    return expiry(record.cluster) or (IDLE if has_vanished and (record.autostop or {}).get("down") else None)


def is_over(record: Record) -> bool:
    """It has ended, and the cloud has no node of it left, so nobody's work is in what remains."""
    is_empty = not record.extra_nodes and all(node.state is NodeState.GONE for node in record.nodes)
    return is_empty and bool(of_record(record))


def in_state(state: "State | None") -> str | None:
    """Asks the cloud if the cluster may have taken itself down. Raises CloudError."""
    if state is None or (cluster := state.cluster) is None:
        return None
    if ending := state.ending or expiry(cluster):
        return ending
    runtime, known = state.outputs("Runtime"), index.get(cluster.name)
    # After a revival, the Runtime still tells of the life before.
    if not runtime or ClusterRef.from_json(runtime["cluster"]).life != cluster.life:
        return None
    # The state does not know what `skystack autostop` has set.
    if not (known and known.cluster.life == cluster.life):
        from skystack.engine.backend import Backend

        known = Record(cluster=cluster, backend=Backend.current().url, is_declared=True)
    autostop = shared_autostop.applied(known).autostop
    if not any((source or {}).get("down") for source in (autostop, runtime["autostop"])):
        return None
    return IDLE if all(node.state in health.ABSENT for node in health.look(cluster, runtime["nodes"])) else None


def refusal(name: str, ending: str) -> SkystackError:
    return SkystackError(
        f"{name} is over: {ending}. To make it again with blank disks, run `skystack compile --replace` on its task."
    )


# Seconds for the node to record how its jobs ended, and for a client to hear of it.
TIME_TO_REPORT = 3
# Uploads and downloads get a tenth of the lifetime, and at most this many seconds.
TIME_TO_TRANSFER = 120


def of(cluster: ClusterRef, *, has_downloads: bool = False) -> Lifetime | None:
    if not cluster.deadline:
        return None
    tenth = (cluster.deadline - cluster.created_at) / 10
    margin = TIME_TO_TRANSFER if has_downloads or bucket_records.has_any(cluster) else TIME_TO_REPORT
    return Lifetime(cluster.created_at, cluster.deadline - min(tenth, margin))
