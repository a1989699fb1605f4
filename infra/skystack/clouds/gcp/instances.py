"""Lists Compute Engine's instances as nodes."""

from collections.abc import Collection, Sequence

from skystack.clouds import cluster_tags
from skystack.clouds.common.http import ApiError, Json
from skystack.clouds.gcp import compute, tags
from skystack.clouds.model import ClusterRef, Node, NodeState
from skystack.errors import CloudError, OtherAccountError

# One that is being deleted passes through STOPPING and TERMINATED, and is gone only when it is no longer listed.
STATES = {
    **dict.fromkeys(["PENDING", "PROVISIONING", "STAGING", "REPAIRING"], NodeState.PENDING),
    "RUNNING": NodeState.RUNNING,
    **dict.fromkeys(["PENDING_STOP", "STOPPING", "SUSPENDING", "DEPROVISIONING"], NodeState.STOPPING),
    # Compute Engine says TERMINATED for a stopped machine, whose disk still bills.
    **dict.fromkeys(["TERMINATED", "STOPPED", "SUSPENDED"], NodeState.STOPPED),
}
# The key of an instance's metadata that names its login.
LOGIN = cluster_tags.PREFIX + "login"


def metadata(given: Json) -> dict[str, str]:
    return {item["key"]: item.get("value", "") for item in given.get("items", ())}


def as_node(instance: Json) -> Node:
    interface: Json = next(iter(instance.get("networkInterfaces", ())), {})
    return Node(
        compute.path_of(instance["selfLink"]),
        STATES.get(instance.get("status", ""), NodeState.UNKNOWN),
        address=interface.get("networkIP"),
        public_address=next((access.get("natIP") for access in interface.get("accessConfigs", ())), None),
        login=metadata(instance.get("metadata", {})).get(LOGIN),
    )


def listed(project: str, cluster_id: str | None, regions: Collection[str]) -> list[Json]:
    """Lists the instances of one cluster, or with no id those of all clusters."""
    try:
        return compute.everywhere(project, "instances", tags.label_filter(cluster_tags.ID, cluster_id), regions)
    except ApiError as error:
        # A project that the caller may not see can be "not found" too.
        if isinstance(error, OtherAccountError) or error.status == 404:
            raise OtherAccountError(
                f"The cluster belongs to the GCP project {project}, which these credentials cannot see. {error}"
            ) from error
        raise


def own(cluster: ClusterRef, items: Sequence[Json]) -> list[Json]:
    """Keeps the cluster's items. A filter is not trusted: an endpoint that ignored it would get all deleted."""
    return [item for item in items if tags.of_resource(item).get(cluster_tags.ID) == cluster.id]


def list_nodes(clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
    """Lists the nodes of many clusters by cluster id, with one listing for each project."""
    found: dict[str, list[Node] | CloudError] = {}
    for project in {cluster.account for cluster in clusters}:
        here = [cluster for cluster in clusters if cluster.account == project]
        try:
            items = listed(project, None, {region for cluster in here for region in cluster.regions})
            found |= {cluster.id: [as_node(item) for item in own(cluster, items)] for cluster in here}
        except CloudError as error:
            found |= dict.fromkeys((cluster.id for cluster in here), error)
    return found
