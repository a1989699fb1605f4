"""Finds what clusters have in a project: instances, and the leftovers that a teardown must delete.

An instance's addresses are ephemeral, and its local SSDs and its IAM policy are part of it. The functions that list
leftovers go by skystack's names, so their callers must check the tags.
"""

from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from skystack.clouds import cluster_tags
from skystack.clouds.common.discovery import ClusterSearch, list_in_groups
from skystack.clouds.common.http import ApiError, DeniedError, Json
from skystack.clouds.features import Discovery
from skystack.clouds.gcp import compute, identity, settings, tags
from skystack.clouds.gcp.api import COMPUTE, IAM
from skystack.clouds.machines import Machines
from skystack.clouds.model import ClusterRef, Inventory, Leftover, Node, NodeState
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
DISK, ACCOUNT = "disk", "service account"
NAME_FILTER = f"name eq {tags.PREFIX}.*"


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


def list_instances(project: str, cluster_id: str | None, regions: Collection[str]) -> list[Json]:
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


class Found(NamedTuple):
    # Its id is its path in the API.
    leftover: Leftover
    item: Json


def in_compute(project: str, labelled: str, regions: Collection[str]) -> list[Found]:
    """Finds skystack's firewall rules, subnets, networks, and last the disks that match the filter `labelled`."""
    folder = f"projects/{project}/global"
    with ThreadPoolExecutor() as pool:
        searches = {
            "firewall rule": pool.submit(COMPUTE.listing, f"{folder}/firewalls", "items", filter=NAME_FILTER),
            "subnet": pool.submit(compute.everywhere, project, "subnetworks", NAME_FILTER, regions),
            "network": pool.submit(COMPUTE.listing, f"{folder}/networks", "items", filter=NAME_FILTER),
            DISK: pool.submit(compute.everywhere, project, "disks", labelled, regions),
        }
    return [
        Found(Leftover(kind, compute.path_of(item["selfLink"]), is_shared=kind != DISK), item)
        for kind, search in searches.items()
        for item in search.result()
    ]


def placement_policies(project: str, regions: Collection[str]) -> list[Found]:
    items = compute.everywhere(project, "resourcePolicies", NAME_FILTER, regions)
    return [Found(Leftover("placement policy", compute.path_of(item["selfLink"]), True), item) for item in items]


def service_accounts(project: str) -> list[Found]:
    accounts = IAM.listing(f"projects/{project}/serviceAccounts", "accounts", pageSize="100")
    ours = (item for item in accounts if item["email"].startswith(tags.PREFIX))
    return [Found(Leftover(ACCOUNT, item["name"], is_shared=True), item) for item in ours]


def images(project: str) -> list[Found]:
    items = COMPUTE.listing(f"projects/{project}/global/images", "items", filter=NAME_FILTER)
    return [Found(Leftover("image", compute.path_of(item["selfLink"])), item) for item in items]


class GcpDiscovery(Discovery):
    def services(self, machines: Machines) -> Collection[str]:
        uses = {
            tags.IMAGES: machines.disk_from,
            tags.PLACEMENT: machines.network_tier,
            tags.IAM: not machines.setting(settings.ACCOUNT),
        }
        return [name for name, is_used in uses.items() if is_used]

    def list_nodes(self, clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
        def list_project(here: list[ClusterRef]) -> dict[str, list[Node]]:
            items = list_instances(here[0].account, None, {region for cluster in here for region in cluster.regions})
            return {cluster.id: [as_node(item) for item in own(cluster, items)] for cluster in here}

        return list_in_groups(clusters, lambda cluster: cluster.account, list_project)

    def find_clusters(self, owner: str, region: str | None) -> Inventory:
        project, regions = identity.confirmed_project(), [region] if region else []
        if region:
            # A misspelt region would pass for an empty one.
            COMPUTE.call("GET", f"projects/{project}/regions/{region}")
        search, owned = ClusterSearch("gcp", project, owner, regions), tags.label_filter(cluster_tags.OWNER, owner)

        def add(items: Iterable[Json], *services: str) -> None:
            for found in map(tags.of_resource, items):
                search.add(found, found.get(cluster_tags.REGION), *services)

        # Descriptions come before labels, which cannot spell every name.
        # A caller who may not list service accounts, images or policies gets none for a cluster either.
        with search.recording_failure(), suppress(DeniedError):
            add((found.item for found in service_accounts(project)), tags.IAM)
        with search.recording_failure(), suppress(DeniedError):
            add((found.item for found in images(project)), tags.IMAGES)
        with search.recording_failure(), suppress(DeniedError):
            add((found.item for found in placement_policies(project, regions)), tags.PLACEMENT)
        with search.recording_failure():
            add(found.item for found in in_compute(project, owned, regions))
        with search.recording_failure():
            add(compute.everywhere(project, "instances", owned, regions))
        return search.inventory
