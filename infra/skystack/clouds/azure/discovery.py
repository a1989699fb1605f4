"""Finds an owner's clusters in the subscription, by the marks on their groups and roles alone."""

import json
from collections.abc import Iterator
from contextlib import suppress

from skystack.clouds import cluster_tags
from skystack.clouds.azure import api, credentials, leftovers
from skystack.clouds.azure import tags as naming
from skystack.clouds.model import Inventory, Placement


def take(owner: str, only: str | None) -> Inventory:
    subscription, census = credentials.login().subscription, Inventory([], [])
    for name, region, tags in _marked(subscription):
        cluster = cluster_tags.read(tags, "azure", subscription, Placement(region, None))
        # Tags get copied to other groups, such as a backup's.
        is_own = cluster and f"{name.lower()}-".startswith(naming.role_prefix(cluster.id))
        if cluster and is_own and cluster.owner == owner and only in (None, region):
            census.clusters.append(cluster)
    return census


def _marked(subscription: str) -> Iterator[tuple[str, str, dict[str, str]]]:
    groups = api.listing(f"/subscriptions/{subscription}/resourceGroups")
    for group in groups:
        yield group["name"], group["location"], group.get("tags") or {}
    names = {group["name"].lower() for group in groups}
    for role in (item["properties"] for item in leftovers.custom_roles(subscription)):
        # The group's marks are the newer ones: a revived cluster's role still tells of the deadline before.
        if role["roleName"].rpartition("-")[0] in names:
            continue
        # A role has no tags, so its description holds them.
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            tags = {key: str(value) for key, value in json.loads(role["description"]).items()}
            yield role["roleName"], tags[naming.REGION], tags
