"""Finds an owner's clusters in every region of the project, by their tags alone."""

from collections.abc import Iterable
from contextlib import suppress

from skystack.clouds import cluster_tags
from skystack.clouds.common.discovery import ClusterSearch
from skystack.clouds.common.http import DeniedError, Json
from skystack.clouds.gcp import compute, disk_image, identity, leftovers, tags
from skystack.clouds.gcp.api import COMPUTE
from skystack.clouds.model import Inventory


def find_clusters(owner: str, only: str | None) -> Inventory:
    project, regions = identity.confirmed_project(), [only] if only else []
    if only:
        # A misspelt region would pass for an empty one.
        COMPUTE.call("GET", f"projects/{project}/regions/{only}")
    search, owned = ClusterSearch("gcp", project, owner, regions), tags.label_filter(cluster_tags.OWNER, owner)

    def add(items: Iterable[Json], *services: str) -> None:
        for found in map(tags.of_resource, items):
            search.add(found, found.get(cluster_tags.REGION), *services)

    # Descriptions come before labels, which cannot spell every name.
    # A caller who may not list service accounts, images or policies gets none for a cluster either.
    with search.recording_failure(), suppress(DeniedError):
        add((found.item for found in leftovers.in_iam(project)), tags.IAM)
    with search.recording_failure(), suppress(DeniedError):
        add((found.item for found in disk_image.listed(project)), tags.IMAGES)
    with search.recording_failure(), suppress(DeniedError):
        add((found.item for found in leftovers.policies(project, regions)), tags.PLACEMENT)
    with search.recording_failure():
        add(found.item for found in leftovers.in_compute(project, owned, regions))
    with search.recording_failure():
        add(compute.everywhere(project, "instances", owned, regions))
    return search.inventory
