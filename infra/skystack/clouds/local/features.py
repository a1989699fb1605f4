"""The optional abilities of the local cloud. Each method imports only what it needs, so that `status` stays quick."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from skystack.clouds.features import Capacity, Discovery
from skystack.clouds.local.observer import LocalObserver, survey
from skystack.clouds.model import ClusterRef, Inventory, Node
from skystack.errors import CloudError

if TYPE_CHECKING:
    from skystack.task.model import Resources


class LocalCapacity(Capacity):
    def why_unusable(self, resources: Resources, destinations: Sequence[str]) -> str | None:
        from skystack.clouds.local import host

        return host.obstacle(resources, destinations)


class LocalDiscovery(Discovery):
    def list_nodes(self, clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
        return survey({cluster.id: LocalObserver(cluster) for cluster in clusters})

    def find_clusters(self, owner: str, region: str | None) -> Inventory:
        from skystack.clouds.local import discovery

        return discovery.take(self.cloud.name, owner, region)
