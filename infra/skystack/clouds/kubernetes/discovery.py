"""Many clusters at once, by their labels alone."""

from collections.abc import Sequence
from functools import cache

from skystack.clouds import cluster_tags
from skystack.clouds.kubernetes import contexts, identity, pods
from skystack.clouds.kubernetes.api import Api, ApiError, Json, in_parallel
from skystack.clouds.kubernetes.observer import KINDS
from skystack.clouds.model import ClusterRef, Inventory, Node, Placement
from skystack.errors import CloudError


def survey(clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
    """Two calls for each namespace."""
    found: dict[str, list[Node] | CloudError] = {}

    def look(place: tuple[Placement, str]) -> None:
        (context, namespace), pinned = place
        here = [cluster for cluster in clusters if (cluster.placements[-1], cluster.account) == place]
        try:
            api = Api(context)
            identity.insist_on(api, namespace, pinned, ", ".join(cluster.name for cluster in here))
            listed = api.listing("pods", namespace, labelSelector=cluster_tags.ID)
        except CloudError as error:
            found.update(dict.fromkeys((cluster.id for cluster in here), error))
            return
        for cluster in here:
            found[cluster.id] = [
                pods.as_node(p) for p in listed if p["metadata"]["labels"][cluster_tags.ID] == cluster.id
            ]

    in_parallel(look, {(cluster.placements[-1], cluster.account) for cluster in clusters})
    return found


def take(owner: str, only: str | None) -> Inventory:
    census, account_of = Inventory([], []), cache(identity.of)
    asked = Placement(only, None)
    for context, usual in contexts.chosen(asked):
        try:
            for item in _marked(Api(context), owner, usual, is_confined=only not in (None, context)):
                metadata = item["metadata"]
                tags = metadata["labels"] | {
                    cluster_tags.NAME: metadata.get("annotations", {}).get(cluster_tags.NAME, "")
                }
                placement = Placement(context, metadata["namespace"])
                if cluster := cluster_tags.read(tags, "kubernetes", account_of(placement), placement):
                    census.clusters.append(cluster)
        except CloudError as error:
            census.failures.append(str(error))
    return census


def _marked(api: Api, owner: str, namespace: str | None, *, is_confined: bool) -> list[Json]:
    """In every namespace, or in the usual one for a user who may see no more."""

    def listing(kind: str) -> list[Json]:
        selector = f"{cluster_tags.OWNER}={owner}"
        try:
            return api.listing(kind, namespace if is_confined else None, labelSelector=selector)
        except ApiError as error:
            if error.reason != "Forbidden":
                raise
        return api.listing(kind, namespace, labelSelector=selector)

    return [item for items in in_parallel(listing, KINDS) for item in items]
