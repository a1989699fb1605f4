"""Finds what a cluster has in a project besides its instances.

An instance's addresses are ephemeral, and its local SSDs and its IAM policy are part of it.
"""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from skystack.clouds.common.http import Json
from skystack.clouds.gcp import compute, tags
from skystack.clouds.gcp.api import COMPUTE, IAM
from skystack.clouds.model import Leftover

DISK, ACCOUNT = "disk", "service account"
NAME_FILTER = f"name eq {tags.PREFIX}.*"


class Found(NamedTuple):
    # Its id is its path in the API.
    leftover: Leftover
    item: Json


def in_compute(project: str, labelled: str, regions: Collection[str]) -> list[Found]:
    """Finds skystack's firewall rules, subnets, networks, and last the disks that match the filter `labelled`.

    The caller must check their tags.
    """
    with ThreadPoolExecutor() as pool:
        searches = {
            "firewall rule": pool.submit(
                COMPUTE.listing, f"projects/{project}/global/firewalls", "items", filter=NAME_FILTER
            ),
            "subnet": pool.submit(compute.everywhere, project, "subnetworks", NAME_FILTER, regions),
            "network": pool.submit(COMPUTE.listing, f"projects/{project}/global/networks", "items", filter=NAME_FILTER),
            DISK: pool.submit(compute.everywhere, project, "disks", labelled, regions),
        }
    return [
        Found(Leftover(kind, compute.path_of(item["selfLink"]), is_shared=kind != DISK), item)
        for kind, search in searches.items()
        for item in search.result()
    ]


def policies(project: str, regions: Collection[str]) -> list[Found]:
    """Finds skystack's placement policies."""
    items = compute.everywhere(project, "resourcePolicies", NAME_FILTER, regions)
    return [Found(Leftover("placement policy", compute.path_of(item["selfLink"]), True), item) for item in items]


def in_iam(project: str) -> list[Found]:
    """Finds skystack's service accounts."""
    accounts = IAM.listing(f"projects/{project}/serviceAccounts", "accounts", pageSize="100")
    ours = (item for item in accounts if item["email"].startswith(tags.PREFIX))
    return [Found(Leftover(ACCOUNT, item["name"], is_shared=True), item) for item in ours]
