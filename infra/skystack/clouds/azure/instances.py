"""Virtual machines as nodes: the state table, and listings."""

from collections.abc import Sequence
from contextlib import suppress

from skystack.clouds.azure import api, identity, tags
from skystack.clouds.common.http import Json
from skystack.clouds.model import ClusterRef, Node, NodeState
from skystack.errors import CloudError, OtherAccountError
from skystack.system.parallel import in_parallel

POWER = {
    "starting": NodeState.PENDING,
    "running": NodeState.RUNNING,
    # The guest is shutting down, or has. The VM keeps its hardware and bills until it is deallocated.
    "stopping": NodeState.PENDING,
    "stopped": NodeState.FAILED,
    "deallocating": NodeState.STOPPING,
    "deallocated": NodeState.STOPPED,
}
# For a VM that has no power state.
PROVISIONING = {"creating": NodeState.PENDING, "updating": NodeState.PENDING, "failed": NodeState.FAILED}


def state_of(view: Json) -> NodeState:
    """A status is KIND/WORD, and a failure's is followed by its cause."""
    codes = (status.get("code", "").lower().split("/") for status in view.get("statuses") or ())
    words = {code[0]: code[1] for code in codes if len(code) > 1}
    provisioning = words.get("provisioningstate", "")
    if provisioning == "deleting":
        return NodeState.TERMINATING
    # A VM is said to be off before its first start.
    if provisioning == "creating" or "powerstate" not in words:
        return PROVISIONING.get(provisioning, NodeState.UNKNOWN)
    return POWER.get(words["powerstate"], NodeState.UNKNOWN)


def of_cluster(cluster: ClusterRef) -> list[Node]:
    identity.require_account(cluster)
    group = tags.group_id(cluster)
    # A group's listing cannot give power states.
    views = {vm_id: api.find(f"{vm_id}/instanceView") for vm_id in _own(cluster, api.listing(group + tags.VMS))}
    if not views:
        return []
    network = in_parallel(api.listing, [group + tags.INTERFACES, group + tags.ADDRESSES])
    return [_node(vm_id, view, *network) for vm_id, view in views.items() if view is not None]


def list_nodes(clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
    """Three listings of the whole subscription, however many clusters it has."""
    found: dict[str, list[Node] | CloudError] = {}
    own = []
    for cluster in clusters:
        with suppress(OtherAccountError):
            identity.require_account(cluster)
            own.append(cluster)
    if len(own) > 1:
        try:
            found |= _seen_together(own)
        except CloudError as error:
            found |= dict.fromkeys((cluster.id for cluster in own), error)
    # Those listings silently leave out what the caller may not read, so only a group's own word proves it empty.
    rest = [cluster for cluster in clusters if not found.get(cluster.id)]
    return found | {cluster.id: seen for cluster, seen in zip(rest, in_parallel(_seen, rest), strict=True)}


def _seen(cluster: ClusterRef) -> list[Node] | CloudError:
    try:
        return of_cluster(cluster)
    except CloudError as error:
        return error


def _seen_together(clusters: Sequence[ClusterRef]) -> dict[str, list[Node]]:
    scope = f"/subscriptions/{clusters[0].account}"
    listed = api.listing(scope + tags.VMS, {"statusOnly": "true"})
    network = in_parallel(api.listing, [scope + tags.INTERFACES, scope + tags.ADDRESSES])
    return {
        cluster.id: [
            _node(vm_id, vm.get("properties", {}).get("instanceView", {}), *network)
            for vm_id, vm in _own(cluster, listed).items()
        ]
        for cluster in clusters
    }


def _own(cluster: ClusterRef, listed: Sequence[Json]) -> dict[str, Json]:
    """By the ids that Pulumi has: listings change the letter case of a group's name. Tags can be edited away."""
    folder = f"{tags.group_id(cluster)}{tags.VMS}/"
    return {folder + vm["name"]: vm for vm in listed if vm["id"].lower().startswith((folder + tags.NODE).lower())}


def _node(vm_id: str, view: Json, interfaces: Sequence[Json], addresses: Sequence[Json]) -> Node:
    def refers(holder: Json, field: str, to: str) -> bool:
        return bool(holder.get(field, {}).get("id", "").lower() == to.lower())

    own = (item["properties"] for item in interfaces if refers(item["properties"], "virtualMachine", vm_id))
    inner: Json = next((link["properties"] for item in own for link in item["ipConfigurations"]), {})
    outer = (item["properties"].get("ipAddress") for item in addresses if refers(inner, "publicIPAddress", item["id"]))
    return Node(vm_id, state_of(view), address=inner.get("privateIPAddress"), public_address=next(outer, None))
