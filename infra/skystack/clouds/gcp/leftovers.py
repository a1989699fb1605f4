"""All but instances that a cluster can leave in a project, and how each kind is found.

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
OURS = f"name eq {tags.PREFIX}.*"


class Found(NamedTuple):
    # Its id is its path in the API.
    leftover: Leftover
    item: Json


def in_compute(project: str, labelled: str, regions: Collection[str]) -> list[Found]:
    """Candidates, whose marks the caller must check. `labelled` is the filter for disks, which come last."""
    with ThreadPoolExecutor() as pool:
        searches = {
            "firewall rule": pool.submit(COMPUTE.listing, f"projects/{project}/global/firewalls", "items", filter=OURS),
            "subnet": pool.submit(compute.everywhere, project, "subnetworks", OURS, regions),
            "network": pool.submit(COMPUTE.listing, f"projects/{project}/global/networks", "items", filter=OURS),
            DISK: pool.submit(compute.everywhere, project, "disks", labelled, regions),
        }
    return [
        Found(Leftover(kind, compute.path_of(item["selfLink"]), is_shared=kind != DISK), item)
        for kind, search in searches.items()
        for item in search.result()
    ]


def policies(project: str, regions: Collection[str]) -> list[Found]:
    items = compute.everywhere(project, "resourcePolicies", OURS, regions)
    return [Found(Leftover("placement policy", compute.path_of(item["selfLink"]), True), item) for item in items]


def in_iam(project: str) -> list[Found]:
    accounts = IAM.listing(f"projects/{project}/serviceAccounts", "accounts", pageSize="100")
    ours = (item for item in accounts if item["email"].startswith(tags.PREFIX))
    return [Found(Leftover(ACCOUNT, item["name"], is_shared=True), item) for item in ours]
