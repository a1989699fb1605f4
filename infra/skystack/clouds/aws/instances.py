"""Lists EC2 instances as nodes."""

from collections import defaultdict
from collections.abc import Sequence

from skystack.clouds import cluster_tags
from skystack.clouds.aws import identity, tags
from skystack.clouds.aws.api import Json, Service
from skystack.clouds.model import ClusterRef, Node, NodeState
from skystack.errors import CloudError
from skystack.system.parallel import in_parallel

STATES = {
    "pending": NodeState.PENDING,
    "running": NodeState.RUNNING,
    "stopping": NodeState.STOPPING,
    "stopped": NodeState.STOPPED,
    "shutting-down": NodeState.TERMINATING,
    # Listed for about an hour more.
    "terminated": NodeState.GONE,
}


def as_node(instance: Json) -> Node:
    return Node(
        instance["InstanceId"],
        STATES.get(instance["State"]["Name"], NodeState.UNKNOWN),
        address=instance.get("PrivateIpAddress"),
        public_address=instance.get("PublicIpAddress"),
    )


def listed(region: str, filters: list[Json]) -> list[Json]:
    reservations = Service("ec2", region).listing("describe_instances", "Reservations", Filters=filters)
    return [instance for reservation in reservations for instance in reservation["Instances"]]


def list_nodes(clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
    """Lists the nodes of many clusters by cluster id, with one listing for each region."""
    found: dict[str, list[Node] | CloudError] = {}
    try:
        caller = identity.identify()
    except CloudError as error:
        return dict.fromkeys((cluster.id for cluster in clusters), error)
    for cluster in clusters:
        if cluster.account != caller.account:
            found[cluster.id] = identity.other_account_error(cluster.name, cluster.account, caller.account)
    own = [cluster for cluster in clusters if cluster.id not in found]
    regions = list({region for cluster in own for region in cluster.regions})
    by_region = dict(zip(regions, in_parallel(_all_nodes, regions), strict=True))
    for cluster in own:
        answers = [by_region[region] for region in cluster.regions]
        failure = next((answer for answer in answers if isinstance(answer, CloudError)), None)
        nodes = [node for answer in answers if isinstance(answer, dict) for node in answer[cluster.id]]
        found[cluster.id] = failure or nodes
    return found


def _all_nodes(region: str) -> dict[str | None, list[Node]] | CloudError:
    """Returns a region's nodes by cluster id, or the error that prevented the listing."""
    by_cluster: dict[str | None, list[Node]] = defaultdict(list)
    try:
        for instance in listed(region, tags.filters({"tag-key": cluster_tags.ID})):
            by_cluster[tags.value(instance, cluster_tags.ID)].append(as_node(instance))
    except CloudError as error:
        return error
    return by_cluster
