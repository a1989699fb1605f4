"""The resources that give a cluster's own identity its role."""

from skystack.clouds import cluster_tags
from skystack.clouds.azure import auto_shutdown, identity, roles
from skystack.clouds.handler import Handler, Properties
from skystack.clouds.model import ClusterRef, Placement
from skystack.system.reporting import Reporter


class NodeRights(Handler):
    """Gives the role, before the VMs. Inputs: account, region, marks, principal. Outputs: those, and hasRole.

    It uses the caller's permissions of the moment, which a program cannot know in a preview. It deletes nothing: an
    autostop can outlast it, and what it makes goes with the cluster.
    """

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        cluster = cluster_of(inputs)
        if not (has_role := roles.ensure(cluster)):
            auto_shutdown.prepare(cluster)
        return f"{cluster.id}-rights", inputs | {"hasRole": has_role}

    def update(self, resource_id: str, state: Properties, inputs: Properties, reporter: Reporter) -> Properties:
        return self.create(inputs, reporter)[1]


class PowerRights(NodeRights):
    """Lets a cluster with neither autostop nor a lifetime deallocate a VM that powers off, if the caller can."""

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        cluster = cluster_of(inputs)
        roles.allow_deallocation(cluster, inputs["principal"])
        return f"{cluster.id}-power-rights", inputs


def cluster_of(inputs: Properties) -> ClusterRef:
    """Returns the cluster of a resource's inputs. Raises CloudError if the caller is in another subscription."""
    cluster = cluster_tags.read(inputs["marks"], "azure", inputs["account"], Placement(inputs["region"], None))
    assert cluster, "a Claim's marks are whole"
    identity.require_account(cluster)
    return cluster
