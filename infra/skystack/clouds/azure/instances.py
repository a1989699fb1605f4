"""Lists Azure's virtual machines as nodes."""

from collections.abc import Sequence
from contextlib import suppress

from skystack.clouds.azure import api, identity, tags
from skystack.clouds.common.http import Json
from skystack.clouds.model import ClusterRef, Node, NodeState
from skystack.errors import CloudError, OtherAccountError
from skystack.system.parallel import in_parallel

POWER_STATES = {
    "starting": NodeState.PENDING,
    "running": NodeState.RUNNING,
    # The guest is shutting down, or has. The VM keeps its hardware and bills until it is deallocated.
    "stopping": NodeState.PENDING,
    "stopped": NodeState.FAILED,
    "deallocating": NodeState.STOPPING,
    "deallocated": NodeState.STOPPED,
}
# For a VM that has no power state.
PROVISIONING_STATES = {"creating": NodeState.PENDING, "updating": NodeState.PENDING, "failed": NodeState.FAILED}


def state_of(view: Json) -> NodeState:
    """Returns the state that an instance view shows. Each status is KIND/WORD, and for a failure KIND/WORD/CAUSE."""
    codes = (status.get("code", "").lower().split("/") for status in view.get("statuses") or ())
    words = {code[0]: code[1] for code in codes if len(code) > 1}
    provisioning = words.get("provisioningstate", "")
    if provisioning == "deleting":
        return NodeState.TERMINATING
    # A VM is said to be off before its first start.
    if provisioning == "creating" or "powerstate" not in words:
        return PROVISIONING_STATES.get(provisioning, NodeState.UNKNOWN)
    return POWER_STATES.get(words["powerstate"], NodeState.UNKNOWN)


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
    """Lists the nodes of many clusters by cluster id, with three listings of the whole subscription."""
    found: dict[str, list[Node] | CloudError] = {}
    own = []
    for cluster in clusters:
        with suppress(OtherAccountError):
            identity.require_account(cluster)
            own.append(cluster)
    if len(own) > 1:
        try:
            found |= _list_together(own)
        except CloudError as error:
            found |= dict.fromkeys((cluster.id for cluster in own), error)
    # Those listings silently leave out what the caller may not read, so only a group's own listing proves it empty.
    rest = [cluster for cluster in clusters if not found.get(cluster.id)]
    return found | {cluster.id: seen for cluster, seen in zip(rest, in_parallel(_nodes_or_error, rest), strict=True)}


def _nodes_or_error(cluster: ClusterRef) -> list[Node] | CloudError:
    try:
        return of_cluster(cluster)
    except CloudError as error:
        return error


def _list_together(clusters: Sequence[ClusterRef]) -> dict[str, list[Node]]:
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
    """Returns the cluster's VMs by the ids that Pulumi has, since listings change the case of a group's name.

    It goes by group and name, because tags can be edited away.
    """
    folder = f"{tags.group_id(cluster)}{tags.VMS}/"
    return {folder + vm["name"]: vm for vm in listed if vm["id"].lower().startswith((folder + tags.NODE).lower())}


def _node(vm_id: str, view: Json, interfaces: Sequence[Json], addresses: Sequence[Json]) -> Node:
    def refers(holder: Json, field: str, to: str) -> bool:
        return bool(holder.get(field, {}).get("id", "").lower() == to.lower())

    own = (item["properties"] for item in interfaces if refers(item["properties"], "virtualMachine", vm_id))
    link: Json = next((one["properties"] for item in own for one in item["ipConfigurations"]), {})
    public = (item["properties"].get("ipAddress") for item in addresses if refers(link, "publicIPAddress", item["id"]))
    return Node(vm_id, state_of(view), address=link.get("privateIPAddress"), public_address=next(public, None))
