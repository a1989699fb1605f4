"""The entry to the local cloud. Each method imports only what it needs, so that `status` stays quick."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from skystack.clouds.base import Cloud, Traits
from skystack.clouds.features import Access, Capacity, Discovery
from skystack.clouds.local import identity
from skystack.clouds.local.observer import LocalObserver
from skystack.clouds.model import ClusterRef, Placement

if TYPE_CHECKING:
    from skystack.clouds.graph import CloudGraph, GraphInputs
    from skystack.clouds.handler import Handler
    from skystack.clouds.machines import Offer
    from skystack.task.model import Resources


class LocalCloud(Cloud):
    name = "local"
    # There is no firewall, so a port is as open as it is on this machine.
    supported_fields = frozenset({
        "accelerator", "cpus", "memory", "disk_size", "ports", "labels", "max_hourly_cost", "autostop", "ttl",
    })  # fmt: skip
    replacing = frozenset({"region", "zone"})
    traits = Traits(
        has_docker=True,
        can_stop=True,
        is_this_machine=True,
        is_last_resort=True,
        is_free_to_observe=True,
        state_change_timeout=20,
    )
    features = {
        Access: "skystack.clouds.features:NoFirewall",
        Capacity: "skystack.clouds.local.features:LocalCapacity",
        Discovery: "skystack.clouds.local.features:LocalDiscovery",
    }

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

    def observer(self, cluster: ClusterRef) -> LocalObserver:
        return LocalObserver(cluster)

    def graph(self, inputs: GraphInputs) -> CloudGraph:
        from skystack.clouds.local.resources import LocalGraph

        return LocalGraph(inputs)

    def handlers(self) -> Mapping[str, Handler]:
        from skystack.clouds.local.node_handler import NodeHandler

        return {"Node": NodeHandler()}
