"""Finds an owner's clusters in every region of the caller's project, by their marks alone."""

from collections.abc import Callable
from dataclasses import replace

from skystack.clouds import cluster_tags
from skystack.clouds.common.http import DeniedError, Json
from skystack.clouds.gcp import compute, disk_image, identity, leftovers, tags
from skystack.clouds.gcp.api import COMPUTE
from skystack.clouds.model import Inventory, Placement
from skystack.errors import CloudError


def take(owner: str, only: str | None) -> Inventory:
    project, regions = identity.confirmed_project(), [only] if only else []
    if only:
        # A misspelt region would pass for an empty one.
        COMPUTE.call("GET", f"projects/{project}/regions/{only}")
    census, labelled = Inventory([], []), tags.having(cluster_tags.OWNER, owner)

    def if_allowed(search: Callable[[str], list[leftovers.Found]]) -> list[Json]:
        try:
            return [found.item for found in search(project)]
        except DeniedError:
            # Who may not list service accounts, images or policies gets none of a cluster's own either.
            return []

    # Descriptions come before labels, which cannot spell every name.
    searches: list[tuple[tuple[str, ...], Callable[[], list[Json]]]] = [
        ((tags.IAM,), lambda: if_allowed(leftovers.in_iam)),
        ((tags.IMAGES,), lambda: if_allowed(disk_image.listed)),
        ((tags.PLACEMENT,), lambda: if_allowed(lambda name: leftovers.policies(name, regions))),
        ((), lambda: [found.item for found in leftovers.in_compute(project, labelled, regions)]),
        ((), lambda: compute.everywhere(project, "instances", labelled, regions)),
    ]
    for services, search in searches:
        try:
            items = search()
        except CloudError as error:
            census.failures.append(str(error))
            continue
        for carried in map(tags.carried, items):
            region = carried.get(tags.REGION)
            cluster = cluster_tags.read(carried, "gcp", project, Placement(region, None))
            if cluster and cluster.owner == owner and only in (None, region):
                census.clusters.append(replace(cluster, services=services))
    return census
