"""How a cluster's things are marked in an account. These are a stored format: see docs/formats.md."""

from collections.abc import Mapping
from typing import Any

from skystack.clouds import cluster_tags

# On a role and its profile, which are in no region themselves.
REGION = cluster_tags.PREFIX + "region"
IAM_ROOT = "/skystack/"
# Among a cluster's services if it has ever had a role of its own.
IAM = "iam"
# So is this, followed by a region, if it has ever had an image there.
IMAGES_IN = "images:"
# And this, if it has ever had `network_tier: best`.
EFA = "efa"


def iam_path(cluster_id: str) -> str:
    """IAM lists by path and not by tag."""
    return f"{IAM_ROOT}{cluster_id}/"


def filters(wanted: Mapping[str, str | list[str]]) -> list[dict[str, Any]]:
    return [{"Name": name, "Values": [value] if isinstance(value, str) else value} for name, value in wanted.items()]


def of_cluster(cluster_id: str) -> list[dict[str, Any]]:
    return filters({f"tag:{cluster_tags.ID}": cluster_id})


def carried(item: Mapping[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in item.get("Tags") or item.get("TagSet") or ()}


def value(item: Mapping[str, Any], key: str) -> str | None:
    return carried(item).get(key)
