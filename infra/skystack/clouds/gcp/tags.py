"""How a cluster's things are marked in a project. These are a stored format: see docs/formats.md.

Instances and disks have labels. Firewall rules, networks, service accounts and images have a description that holds
the marks, and with them the cluster's name as it is spelt.
"""

import re
from collections.abc import Mapping
from typing import Any

from skystack.clouds import cluster_tags
from skystack.clouds.gcp.compute import region_of

# Among a cluster's services if it has ever had a service account of its own.
IAM = "iam"
# So is this, for a clone.
IMAGES = "images"
# And this, if it has ever had `network_tier: best`.
PLACEMENT = "placement"
# Pulumi adds a random ending to each name.
PREFIX = "skystack-"
REGION = cluster_tags.PREFIX + "region"
# Only the values are written, since a service account's description has at most 256 bytes.
DESCRIBED = (
    cluster_tags.NAME,
    cluster_tags.ID,
    cluster_tags.OWNER,
    cluster_tags.CREATED,
    cluster_tags.DEADLINE,
    REGION,
)
WORD = "skystack"


def as_label(name: str) -> str:
    return re.sub("[^a-z0-9_-]", "_", name.lower())[:63]


def description(given: Mapping[str, str], region: str) -> str:
    return " ".join([WORD, *({**given, REGION: region}[key] for key in DESCRIBED)])


def carried(item: Mapping[str, Any]) -> dict[str, str]:
    """Its marks, and its region."""
    if "zone" in item:
        return {**item.get("labels", {}), REGION: region_of(item["zone"])}
    word, *values = item.get("description", "").split(" ")
    return dict(zip(DESCRIBED, values, strict=True)) if word == WORD and len(values) == len(DESCRIBED) else {}


def having(key: str, value: str | None) -> str:
    """A listing's filter. None takes any value."""
    return f'labels.{key} = "{value}"' if value else f"labels.{key}:*"
