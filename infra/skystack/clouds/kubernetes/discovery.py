"""Finds many clusters at once, by their labels alone."""

from collections.abc import Sequence
from functools import cache

from skystack.clouds import cluster_tags
from skystack.clouds.features import Discovery
from skystack.clouds.kubernetes import contexts, identity, pods
from skystack.clouds.kubernetes.api import Api, Json, ignore
from skystack.clouds.kubernetes.observer import KINDS
from skystack.clouds.model import ClusterRef, Inventory, Node, Placement
from skystack.errors import CloudError
from skystack.system.parallel import in_parallel


class KubernetesDiscovery(Discovery):
    def list_nodes(self, clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
        """Lists the clusters' pods, with two calls for each namespace."""
        found: dict[str, list[Node] | CloudError] = {}

        def list_namespace(place: tuple[Placement, str]) -> None:
            (context, namespace), pinned = place
            here = [cluster for cluster in clusters if (cluster.placements[-1], cluster.account) == place]
            try:
                api = Api(context)
                identity.require_account(api, namespace, pinned, ", ".join(cluster.name for cluster in here))
                listed = api.listing("pods", namespace, labelSelector=cluster_tags.ID)
            except CloudError as error:
                found.update(dict.fromkeys((cluster.id for cluster in here), error))
                return
            for cluster in here:
                found[cluster.id] = [
                    pods.as_node(p) for p in listed if p["metadata"]["labels"][cluster_tags.ID] == cluster.id
                ]

        in_parallel(list_namespace, {(cluster.placements[-1], cluster.account) for cluster in clusters})
        return found

    def find_clusters(self, owner: str, region: str | None) -> Inventory:
        inventory, account_of = Inventory([], []), cache(identity.account)
        asked = Placement(region, None)
        for context, namespace in contexts.candidates(asked):
            try:
                for item in _owned_by(Api(context), owner, namespace, is_confined=region not in (None, context)):
                    metadata = item["metadata"]
                    tags = metadata["labels"] | {
                        cluster_tags.NAME: metadata.get("annotations", {}).get(cluster_tags.NAME, "")
                    }
                    placement = Placement(context, metadata["namespace"])
                    if cluster := cluster_tags.read(tags, "kubernetes", account_of(placement), placement):
                        inventory.clusters.append(cluster)
            except CloudError as error:
                inventory.failures.append(str(error))
        return inventory


def _owned_by(api: Api, owner: str, namespace: str | None, *, is_confined: bool) -> list[Json]:
    """Lists an owner's objects in every namespace, or in the given one for a user who may see no more."""

    def listing(kind: str) -> list[Json]:
        selector = f"{cluster_tags.OWNER}={owner}"
        with ignore("Forbidden"):
            return api.listing(kind, namespace if is_confined else None, labelSelector=selector)
        return api.listing(kind, namespace, labelSelector=selector)

    return [item for items in in_parallel(listing, KINDS) for item in items]
