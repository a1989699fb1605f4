"""How a cluster's things are named in a subscription. These are a stored format: see docs/formats.md."""

from skystack.clouds import cluster_tags
from skystack.clouds.model import ClusterRef

VMS, DISKS = "/providers/Microsoft.Compute/virtualMachines", "/providers/Microsoft.Compute/disks"
INTERFACES = "/providers/Microsoft.Network/networkInterfaces"
ADDRESSES = "/providers/Microsoft.Network/publicIPAddresses"
ROLES = "/providers/Microsoft.Authorization/roleDefinitions"
ASSIGNMENTS = "/providers/Microsoft.Authorization/roleAssignments"
# Pulumi adds the rank and a random ending, so a new node never has the id of an earlier one.
NODE = "node-"
# Among the marks of a role, which is in no region itself.
REGION = cluster_tags.PREFIX + "region"


def group(cluster_id: str) -> str:
    return cluster_tags.PREFIX + cluster_id


def group_id(cluster: ClusterRef) -> str:
    return f"/subscriptions/{cluster.account}/resourceGroups/{group(cluster.id)}"


def role_prefix(cluster_id: str) -> str:
    """The cluster's birth follows, as Azure may still know the role of an attempt that has just failed."""
    return f"{group(cluster_id)}-"
