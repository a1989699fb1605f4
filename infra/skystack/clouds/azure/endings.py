"""The resources that ready Azure for autostop and a lifetime while a cluster is made.

Both use the caller's permissions of the moment, which a program cannot know in a preview. Neither deletes anything:
an autostop can outlast them, and what they make goes with the cluster.
"""

from skystack.clouds import cluster_tags
from skystack.clouds.azure import auto_shutdown, identity, roles
from skystack.clouds.handler import Handler, Properties
from skystack.clouds.model import ClusterRef, Placement
from skystack.system.reporting import Reporter


class NodeRights(Handler):
    """Comes before the VMs. Inputs: account, region, marks, principal. Outputs: those, and hasRole."""

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        cluster = _cluster(inputs)
        if not (has_role := roles.ensure(cluster)):
            auto_shutdown.prepare(cluster)
        return f"{cluster.id}-rights", inputs | {"hasRole": has_role}

    def update(self, resource_id: str, state: Properties, inputs: Properties, reporter: Reporter) -> Properties:
        return self.create(inputs, reporter)[1]


class Shutdown(Handler):
    """Follows a VM at once, and schedules its shutdown unless it has a role. Inputs: those above, vm and rank."""

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        cluster = _cluster(inputs)
        if not inputs["hasRole"]:
            moment = auto_shutdown.schedule(cluster, inputs["vm"])
            if not inputs["rank"]:
                reporter.warn(auto_shutdown.warning(cluster, moment))
        return f"{cluster.id}-shutdown-{inputs['rank']:g}", inputs

    def update(self, resource_id: str, state: Properties, inputs: Properties, reporter: Reporter) -> Properties:
        return self.create(inputs, reporter)[1]


def _cluster(inputs: Properties) -> ClusterRef:
    cluster = cluster_tags.read(inputs["marks"], "azure", inputs["account"], Placement(inputs["region"], None))
    assert cluster, "a Claim's marks are whole"
    identity.require_account(cluster)
    return cluster
