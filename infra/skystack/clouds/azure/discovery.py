"""Finds an owner's clusters in the subscription, by the tags of their resource groups and roles alone."""

import json
from collections.abc import Iterator
from contextlib import suppress

from skystack.clouds import cluster_tags
from skystack.clouds.azure import api, credentials, leftovers, tags
from skystack.clouds.common.discovery import ClusterSearch
from skystack.clouds.model import Inventory


def find_clusters(owner: str, only: str | None) -> Inventory:
    search = ClusterSearch("azure", credentials.login().subscription, owner, [only] if only else [])
    for name, region, found in _groups_and_roles(search.account):
        # Tags get copied to other groups, such as a backup's.
        if f"{name.lower()}-".startswith(tags.role_prefix(found.get(cluster_tags.ID, ""))):
            search.add(found, region)
    return search.inventory


def _groups_and_roles(subscription: str) -> Iterator[tuple[str, str, dict[str, str]]]:
    """Yields the name, region and tags of each resource group, and of each custom role whose group is gone."""
    groups = api.listing(f"/subscriptions/{subscription}/resourceGroups")
    for group in groups:
        yield group["name"], group["location"], group.get("tags") or {}
    names = {group["name"].lower() for group in groups}
    for role in (item["properties"] for item in leftovers.custom_roles(subscription)):
        # The group's tags are the newer ones: a revived cluster's role still has the earlier deadline.
        if role["roleName"].rpartition("-")[0] in names:
            continue
        # A role has no tags, so its description holds them.
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            found = {key: str(value) for key, value in json.loads(role["description"]).items()}
            yield role["roleName"], found[cluster_tags.REGION], found
