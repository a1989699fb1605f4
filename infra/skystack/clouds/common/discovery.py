"""Collects an owner's clusters from the tags on whatever a cloud's listings return."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from skystack.clouds import cluster_tags
from skystack.clouds.model import Inventory, Placement
from skystack.errors import CloudError


@dataclass(frozen=True)
class ClusterSearch:
    cloud: str
    account: str
    owner: str
    # Empty for every region.
    regions: Collection[str] = ()
    inventory: Inventory = field(default_factory=lambda: Inventory([], []))

    def add(self, tags: Mapping[str, str], region: str | None, *services: str) -> None:
        """Records the cluster that a resource's tags name, if it is the owner's and in one of the regions.

        `services` are the cloud's optional services that the resource belongs to.
        """
        cluster = cluster_tags.read(tags, self.cloud, self.account, Placement(region, None))
        if cluster and cluster.owner == self.owner and (not self.regions or region in self.regions):
            self.inventory.clusters.append(replace(cluster, services=services))

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        """Records a listing that fails, so that the others can go on."""
        try:
            yield
        except CloudError as error:
            self.inventory.failures.append(str(error))
