"""What the local cloud can do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from skystack.clouds.base import Cloud
from skystack.clouds.local import identity
from skystack.clouds.local.observer import LocalObserver, survey
from skystack.clouds.model import Census, ClusterRef, Node, Placement
from skystack.errors import CloudError

if TYPE_CHECKING:
    from skystack.clouds.graph import CloudGraph, GraphInputs
    from skystack.clouds.handler import Handler
    from skystack.clouds.machines import Machines, Offer
    from skystack.task.model import Resources


class LocalCloud(Cloud):
    name = "local"
    # There is no firewall, so a port is as open as it is on this machine.
    honours = frozenset({
        "accelerator", "cpus", "memory", "disk_size", "ports", "labels", "max_hourly_cost", "autostop", "ttl",
    })  # fmt: skip
    replacing = frozenset({"region", "zone"})
    has_docker = True
    can_stop = True
    is_this_machine = True
    is_last_resort = True
    is_free_to_observe = True
    patience = 20

    def check(self) -> str:
        from skystack.clouds.local import host

        return str(host.measure())

    def account(self, placement: Placement) -> str:
        return identity.current()

    def offers(self, resources: Resources) -> list[Offer]:
        from skystack.clouds.machines import Offer

        # A region without a cloud is some real cloud's.
        if resources.cloud is None and (resources.region or resources.zone):
            return []
        gpu = resources.accelerator
        return [Offer(self.name, resources.region, resources.zone, "local", False, 0.0, str(gpu) if gpu else None)]

    def obstacle(self, resources: Resources, destinations: Sequence[str]) -> str | None:
        from skystack.clouds.local import host

        return host.obstacle(resources, destinations)

    def exposure(self, machines: Machines) -> None:
        return None

    def observer(self, cluster: ClusterRef) -> LocalObserver:
        return LocalObserver(cluster)

    def survey(self, clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
        return survey({cluster.id: self.observer(cluster) for cluster in clusters})

    def census(self, owner: str, region: str | None) -> Census:
        from skystack.clouds.local import discovery

        return discovery.take(self.name, owner, region)

    def graph(self, inputs: GraphInputs) -> CloudGraph:
        from skystack.clouds.local.resources import LocalGraph

        return LocalGraph(inputs)

    def handlers(self) -> Mapping[str, Handler]:
        from skystack.clouds.local.node_handler import NodeHandler

        return {"Node": NodeHandler()}
