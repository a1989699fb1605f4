"""Which machines a stack's nodes really are.

The Guard stores the new machines before any node changes, and the update may fail in between. So it also notes the
origin of each node that the update is to replace or remove.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from skystack.clouds.machines import Machines
from skystack.compiler import replacement
from skystack.compiler.codec import decode, encode

if TYPE_CHECKING:
    from skystack.engine.state import State

# The Guard's output that holds the notes.
LEAVING = "leaving"


@dataclass(frozen=True)
class Origin:
    """The machines, and the price of one, that a node was made as or last updated to."""

    rank: int
    # Empty for a node that the state does not hold.
    instance: str
    machines: Machines
    price: float

    def is_lost_by(self, after: Machines) -> bool:
        is_removed = after.count <= self.rank and after.count < self.machines.count
        return is_removed or not replacement.keeps_head(self.machines, after)


def of_nodes(state: "State | None", guard: dict[str, Any] | None = None) -> list[Origin]:
    """Returns the nodes' origins by rank. Where the state has no nodes, they are what the Guard has accepted."""
    guard = guard or (state.outputs("Guard") if state else {})
    if not guard.get("machines"):
        return []
    count = guard["machines"]["count"]
    instances = (state and state.instances_by_rank) or dict.fromkeys(range(count), "")
    # A provider makes some changes in place, so only the Runtime tells that they are done. Workers go after that.
    is_done = bool(state and state.outputs("Runtime").get("revision") == guard["revision"])
    found = []
    for rank, instance in instances.items():
        noted = guard if is_done and rank < count else guard.get(LEAVING, {}).get(instance, guard)
        found.append(Origin(rank, instance, decode(Machines, noted["machines"], "machines"), noted.get("price", 0)))
    return found


def notes(leaving: list[Origin]) -> dict[str, Any]:
    """Returns what the Guard stores of the nodes that an update is to replace or remove."""
    return {one.instance: {"machines": encode(one.machines), "price": one.price} for one in leaving if one.instance}
