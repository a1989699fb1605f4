"""Finds what clusters have in an account by their tags: instances, and the leftovers that a teardown must delete.

Each service is asked itself, since the tagging API goes on listing deleted resources for hours.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from skystack.clouds import cluster_tags
from skystack.clouds.aws import errors, identity, tags
from skystack.clouds.aws.api import AwsError, Json, Service
from skystack.clouds.common.discovery import ClusterSearch
from skystack.clouds.common.errors import ignore
from skystack.clouds.common.settings import named_identity
from skystack.clouds.features import Discovery, nodes_or_errors
from skystack.clouds.machines import Machines
from skystack.clouds.model import ClusterRef, Inventory, Leftover, Node, NodeState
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


def list_instances(region: str, filters: list[Json]) -> list[Json]:
    reservations = Service("ec2", region).listing("describe_instances", "Reservations", Filters=filters)
    return [instance for reservation in reservations for instance in reservation["Instances"]]


@dataclass(frozen=True)
class Found:
    leftover: Leftover
    remove: Callable[[], object]


@dataclass(frozen=True)
class Kind:
    name: str
    # As in describe_NOUNs and delete_NOUN.
    noun: str
    listed_under: str
    id_field: str
    is_shared: bool = True
    # Where the listing or the deletion is not as the noun and the id suggest.
    plural: str = ""
    deletion: str = ""
    deleted_by: str = ""

    def listed(self, ec2: Service, filters: list[Json]) -> list[Json]:
        return ec2.listing(f"describe_{self.plural or self.noun + 's'}", self.listed_under, Filters=filters)


KINDS = (
    Kind("disk", "volume", "Volumes", "VolumeId", is_shared=False),
    # An instance's own interface has no tag. It holds the security group, which cannot go before it.
    Kind("network interface", "network_interface", "NetworkInterfaces", "NetworkInterfaceId", is_shared=False),
    Kind("security group", "security_group", "SecurityGroups", "GroupId"),
    Kind("key pair", "key_pair", "KeyPairs", "KeyPairId"),
    Kind("subnet", "subnet", "Subnets", "SubnetId"),
    Kind("internet gateway", "internet_gateway", "InternetGateways", "InternetGatewayId"),
    Kind("VPC", "vpc", "Vpcs", "VpcId"),
)
# Searched only for a cluster that has had EFA, so nobody else needs the permissions.
EFA_KINDS = (
    Kind("address", "address", "Addresses", "AllocationId", False, plural="addresses", deletion="release_address"),
    Kind("launch template", "launch_template", "LaunchTemplates", "LaunchTemplateId", is_shared=False),
    Kind("placement group", "placement_group", "PlacementGroups", "GroupId", deleted_by="GroupName"),
)


def of_kind(kind: Kind, region: str, cluster_id: str) -> list[Found]:
    ec2 = Service("ec2", region)
    items = kind.listed(ec2, tags.of_cluster(cluster_id))
    return [
        Found(Leftover(kind.name, item[kind.id_field], kind.is_shared), partial(_delete, ec2, kind, item))
        for item in items
        # The tag is checked again here: an endpoint that ignored the filter would have everything deleted.
        if item.get("State") != "deleted" and tags.value(item, cluster_tags.ID) == cluster_id
    ]


def _delete(ec2: Service, kind: Kind, item: Json) -> None:
    # A disk or an interface goes with its instance.
    if (item.get("State") or item.get("Status")) in ("in-use", "deleting", "detaching"):
        return
    field = kind.deleted_by or kind.id_field
    named = {field: item[field]}
    for attachment in item.get("Attachments", ()):
        if "VpcId" in attachment:
            ec2.call("detach_internet_gateway", VpcId=attachment["VpcId"], **named)
    ec2.call(kind.deletion or f"delete_{kind.noun}", **named)


def spot_requests(region: str, instances: Sequence[Json]) -> list[Found]:
    """Finds the open spot requests of these instances. A request has no tags."""
    ids = [instance["SpotInstanceRequestId"] for instance in instances if instance.get("SpotInstanceRequestId")]
    if not ids:
        return []
    ec2, wanted = Service("ec2", region), tags.filters({"spot-instance-request-id": ids})
    return [
        Found(
            Leftover("spot request", request["SpotInstanceRequestId"]),
            partial(
                ec2.call, "cancel_spot_instance_requests", SpotInstanceRequestIds=[request["SpotInstanceRequestId"]]
            ),
        )
        for request in ec2.listing("describe_spot_instance_requests", "SpotInstanceRequests", Filters=wanted)
        if request["SpotInstanceRequestId"] in ids and request["State"] in ("open", "active")
    ]


def identities(cluster_id: str) -> list[Found]:
    iam, path = Service("iam"), tags.iam_path(cluster_id)

    def listed(operation: str, key: str) -> list[Json]:
        # A caller who is denied has no clusters with a role, and could not delete that of somebody else's.
        with ignore("AccessDenied"):
            return iam.listing(operation, key, PathPrefix=path)
        return []

    profiles, roles = listed("list_instance_profiles", "InstanceProfiles"), listed("list_roles", "Roles")
    return [
        Found(Leftover(kind, item[field], is_shared=True), partial(delete, iam, item))
        for kind, field, items, delete in (
            ("instance profile", "InstanceProfileName", profiles, _delete_profile),
            ("role", "RoleName", roles, _delete_role),
        )
        for item in items
        if item["Path"] == path
    ]


def _delete_profile(iam: Service, profile: Json) -> None:
    name = profile["InstanceProfileName"]
    for role in profile["Roles"]:
        iam.call("remove_role_from_instance_profile", InstanceProfileName=name, RoleName=role["RoleName"])
    iam.call("delete_instance_profile", InstanceProfileName=name)


def _delete_role(iam: Service, role: Json) -> None:
    name = role["RoleName"]
    for policy in iam.listing("list_role_policies", "PolicyNames", RoleName=name):
        iam.call("delete_role_policy", RoleName=name, PolicyName=policy)
    for policy in iam.listing("list_attached_role_policies", "AttachedPolicies", RoleName=name):
        iam.call("detach_role_policy", RoleName=name, PolicyArn=policy["PolicyArn"])
    iam.call("delete_role", RoleName=name)


def _list_images(region: str, filters: list[Json]) -> tuple[list[Json], list[Json]]:
    """Returns the account's own images and snapshots."""
    ec2 = Service("ec2", region)
    listed = ec2.listing("describe_images", "Images", Owners=["self"], Filters=filters)
    snapshots = ec2.listing("describe_snapshots", "Snapshots", OwnerIds=["self"], Filters=filters)
    return [image for image in listed if image["State"] != "deregistered"], snapshots


def images(region: str, cluster_id: str) -> list[Found]:
    """Returns a cluster's images and snapshots in a region. Images come first, since each holds its snapshot."""
    ec2 = Service("ec2", region)
    own_images, snapshots = (
        [item for item in items if tags.value(item, cluster_tags.ID) == cluster_id]
        for items in _list_images(region, tags.of_cluster(cluster_id))
    )
    return [Found(Leftover("image", image["ImageId"]), partial(_deregister, ec2, image)) for image in own_images] + [
        Found(Leftover("snapshot", name), partial(ec2.call, "delete_snapshot", SnapshotId=name))
        for name in (snapshot["SnapshotId"] for snapshot in snapshots)
    ]


def _deregister(ec2: Service, image: Json) -> None:
    # Until its snapshot has begun, only the image shows that one is coming.
    has_snapshot = any(mapping.get("Ebs", {}).get("SnapshotId") for mapping in image.get("BlockDeviceMappings", ()))
    if has_snapshot or image["State"] != "pending":
        ec2.call("deregister_image", ImageId=image["ImageId"])


class AwsDiscovery(Discovery):
    def services(self, machines: Machines) -> Collection[str]:
        images = {machines.disk_from.partition("/")[0], str(machines.region)} if machines.disk_from else ()
        uses = {tags.IAM: not named_identity(machines), tags.EFA: machines.network_tier}
        return [*(tags.IMAGES_IN + region for region in images), *(name for name, is_used in uses.items() if is_used)]

    def list_nodes(self, clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
        """Makes one listing for each region."""
        try:
            caller = identity.identify()
        except CloudError as error:
            return {cluster.id: error for cluster in clusters}
        regions = {region for cluster in clusters if cluster.account == caller.account for region in cluster.regions}
        by_region = dict(zip(regions, in_parallel(_all_nodes, regions), strict=True))

        def nodes(cluster: ClusterRef) -> list[Node]:
            caller.require_account(cluster.account, cluster.name)
            found = []
            for region in cluster.regions:
                if isinstance(listed := by_region[region], CloudError):
                    raise listed
                found += listed[cluster.id]
            return found

        return nodes_or_errors(clusters, nodes)

    def find_clusters(self, owner: str, region: str | None) -> Inventory:
        account = identity.identify().account
        listed = [] if region else Service("ec2").listing("describe_regions", "Regions")
        regions = [region] if region else [item["RegionName"] for item in listed]
        search = ClusterSearch("aws", account, owner, regions)

        def search_region(name: str) -> None:
            with search.recording_failure():
                try:
                    _search_region(search, name)
                except AwsError as error:
                    # A region that the organisation has closed holds nothing of skystack's.
                    if region or errors.BY_ORGANISATION not in str(error):
                        raise

        in_parallel(search_region, regions)
        # A caller who may not list roles gets no role for a cluster either.
        with search.recording_failure(), ignore("AccessDenied"):
            for found in map(tags.of_resource, list(_roles_and_profiles())):
                search.add(found, found.get(cluster_tags.REGION), tags.IAM)
        return search.inventory


def _all_nodes(region: str) -> dict[str | None, list[Node]] | CloudError:
    """Returns a region's nodes by cluster id, or the error that prevented the listing."""
    by_cluster: dict[str | None, list[Node]] = defaultdict(list)
    try:
        for instance in list_instances(region, tags.filters({"tag-key": cluster_tags.ID})):
            by_cluster[tags.value(instance, cluster_tags.ID)].append(as_node(instance))
    except CloudError as error:
        return error
    return by_cluster


def _search_region(search: ClusterSearch, region: str) -> None:
    ec2, owned = Service("ec2", region), tags.filters({f"tag:{cluster_tags.OWNER}": search.owner})

    def add(items: list[Json], *services: str) -> None:
        for item in items:
            search.add(tags.of_resource(item), region, *services)

    add(list_instances(region, owned) + [item for kind in KINDS for item in kind.listed(ec2, owned)])
    # A caller who may not list these is refused a cloned disk, or `network_tier: best`, too.
    with ignore("UnauthorizedOperation"):
        own_images, snapshots = _list_images(region, owned)
        add(own_images + snapshots, tags.IMAGES_IN + region)
    with ignore("UnauthorizedOperation"):
        add([item for kind in EFA_KINDS for item in kind.listed(ec2, owned)], tags.EFA)


def _roles_and_profiles() -> Iterator[Json]:
    iam = Service("iam")
    for noun, field in ("role", "Role"), ("instance_profile", "InstanceProfile"):
        for item in iam.listing(f"list_{noun}s", f"{field}s", PathPrefix=tags.IAM_ROOT):
            # A listing has no tags. PowerUserAccess may list roles, but neither read nor make one.
            with ignore("NoSuchEntity", "AccessDenied"):
                yield iam.call(f"get_{noun}", **{f"{field}Name": item[f"{field}Name"]})[field]
