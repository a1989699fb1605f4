"""The optional abilities of Azure. Each method imports only what it needs, so that `status` stays quick."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from skystack.clouds.features import Access, Credentials, Discovery, FastNetwork, Storage
from skystack.clouds.model import ClusterRef, Exposure, Fabric, Inventory, Node
from skystack.errors import CloudError

if TYPE_CHECKING:
    from skystack.clouds.buckets import BucketGrant, BucketStore
    from skystack.clouds.features import StateFiles
    from skystack.clouds.machines import Machines
    from skystack.task.buckets import Address


CLI_FILES = ("azureProfile.json", "clouds.config", "config", "msal_token_cache.json")
OWN_IDENTITY = "its own, which may deallocate and delete its VMs"


class AzureAccess(Access):
    def exposure(self, machines: Machines) -> Exposure | None:
        found = super().exposure(machines)
        return found._replace(identity=found.identity or OWN_IDENTITY) if found else None


class AzureCredentials(Credentials):
    def verify(self) -> str:
        from skystack.clouds.azure import identity

        line = identity.describe(may_remember=False)
        from skystack.clouds.azure import permissions

        limits = permissions.limits(permissions.of_caller())
        return f"{line}. {limits}" if limits else line

    def files(self) -> Mapping[str, Path]:
        from skystack.clouds.azure import credentials

        return {f"~/.azure/{name}": credentials.cli_folder() / name for name in CLI_FILES}


class AzureDiscovery(Discovery):
    def list_nodes(self, clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
        from skystack.clouds.azure import instances

        return instances.list_nodes(clusters)

    def find_clusters(self, owner: str, region: str | None) -> Inventory:
        from skystack.clouds.azure import discovery

        return discovery.find_clusters(owner, region)


class AzureFastNetwork(FastNetwork):
    def changes_machines(self, machines: Machines) -> bool:
        from skystack.clouds.azure import fast_network

        return fast_network.changes_machines(machines)

    def fabric(self, machines: Machines) -> Fabric:
        from skystack.clouds.azure import fast_network

        return fast_network.fabric(machines)


class AzureStorage(Storage):
    def state_files(self, url: str) -> StateFiles:
        from skystack.clouds.azure.state_backend import BlobStateFiles

        return BlobStateFiles(url)

    def bucket_store(self, name: str) -> BucketStore:
        from skystack.clouds.azure.buckets import BlobStore

        return BlobStore()

    def grant(self, cluster: ClusterRef, rights: Sequence[BucketGrant], former: Collection[Address]) -> list[str]:
        from skystack.clouds.azure import grants

        return grants.change(cluster, rights, former)
