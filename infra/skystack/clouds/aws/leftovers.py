"""Finds and deletes what a cluster has in an account besides its instances.

Each service is asked itself, since the tagging API goes on listing deleted resources for hours.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from skystack.clouds import cluster_tags
from skystack.clouds.aws import tags
from skystack.clouds.aws.api import Json, Service
from skystack.clouds.common.errors import ignore
from skystack.clouds.model import Leftover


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


def tagged(kind: Kind, region: str, cluster_id: str) -> list[Found]:
    """Finds a cluster's resources of one kind in a region."""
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
    """Finds the cluster's instance profiles and roles."""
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
