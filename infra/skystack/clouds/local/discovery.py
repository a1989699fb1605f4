"""Finds this machine's clusters by the tags in their nodes' folders."""

from collections.abc import Sequence
from functools import cache
from typing import cast

from skystack.clouds import cluster_tags
from skystack.clouds.features import Discovery, nodes_or_errors
from skystack.clouds.local import observer
from skystack.clouds.local.node import LocalNode
from skystack.clouds.local.observer import LocalObserver
from skystack.clouds.model import ClusterRef, Inventory, Node, Placement
from skystack.errors import CloudError


class LocalDiscovery(Discovery):
    def list_nodes(self, clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
        """Lists each folder once for all the clusters."""
        listing = cache(observer.list_folder)

        def nodes(cluster: ClusterRef) -> list[Node]:
            one = cast(LocalObserver, self.cloud.observer(cluster))
            one.listing = listing
            return one.nodes()

        return nodes_or_errors(clusters, nodes)

    def find_clusters(self, owner: str, region: str | None) -> Inventory:
        account, inventory = observer.current_account(), Inventory([], [])
        for folder in sorted(observer.root_of(account).glob("regions/*")):
            if region and region not in (folder.name, folder.name.partition(".")[0]):
                continue
            # The folder's name stands for its region and zone together.
            placement = Placement(None if folder.name == "default" else folder.name, None)
            try:
                tags = [LocalNode(node).tags() for node in folder.iterdir()]
            except OSError as error:
                inventory.failures.append(f"{folder} cannot be listed: {error.strerror}.")
                continue
            found = (cluster_tags.read(one, self.cloud.name, account, placement) for one in tags)
            inventory.clusters.extend(cluster for cluster in found if cluster and cluster.owner == owner)
        return inventory
