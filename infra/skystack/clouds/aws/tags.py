"""The tags and IAM paths by which a cluster's resources are found. A stored format: see docs/formats.md."""

from collections.abc import Mapping
from typing import Any

from skystack.clouds import cluster_tags

IAM_ROOT = "/skystack/"
# A cluster's services say whether it has ever had a role of its own, an image in the region that follows, or EFA,
# and whether it is reached through Session Manager.
IAM, IMAGES_IN, EFA, SSM = "iam", "images:", "efa", "ssm"


def iam_path(cluster_id: str) -> str:
    """Returns the path of a cluster's role and profile. IAM lists by path and not by tag."""
    return f"{IAM_ROOT}{cluster_id}/"


def filters(wanted: Mapping[str, str | list[str]]) -> list[dict[str, Any]]:
    return [{"Name": name, "Values": [value] if isinstance(value, str) else value} for name, value in wanted.items()]


def of_cluster(cluster_id: str) -> list[dict[str, Any]]:
    """Returns the filters that list a cluster's resources."""
    return filters({f"tag:{cluster_tags.ID}": cluster_id})


def of_resource(item: Mapping[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in item.get("Tags") or item.get("TagSet") or ()}


def value(item: Mapping[str, Any], key: str) -> str | None:
    return of_resource(item).get(key)
