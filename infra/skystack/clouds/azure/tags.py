"""The names by which a cluster's resources are found. A stored format: see docs/formats.md."""

from skystack.clouds import cluster_tags
from skystack.clouds.model import ClusterRef

VMS, DISKS = "/providers/Microsoft.Compute/virtualMachines", "/providers/Microsoft.Compute/disks"
INTERFACES = "/providers/Microsoft.Network/networkInterfaces"
ADDRESSES = "/providers/Microsoft.Network/publicIPAddresses"
ROLES = "/providers/Microsoft.Authorization/roleDefinitions"
ASSIGNMENTS = "/providers/Microsoft.Authorization/roleAssignments"
# Pulumi adds the rank and a random ending, so a new node never has the id of an earlier one.
NODE = "node-"


def group(cluster_id: str) -> str:
    return cluster_tags.PREFIX + cluster_id


def group_id(cluster: ClusterRef) -> str:
    return f"/subscriptions/{cluster.account}/resourceGroups/{group(cluster.id)}"


def role_prefix(cluster_id: str) -> str:
    """Returns the start of a role's name. The creation time follows, as Azure may still know a failed attempt's."""
    return f"{group(cluster_id)}-"
