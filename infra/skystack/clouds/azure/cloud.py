"""The entry to Azure. Each method imports only what it needs, so that `status` stays quick."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from skystack.clouds.base import Observer
from skystack.clouds.common.vm_cloud import VmCloud, VmDiscovery, VmFastNetwork
from skystack.clouds.features import (
    Access,
    ClientStop,
    Credentials,
    Discovery,
    FastNetwork,
    Prices,
    StateFiles,
    Storage,
)
from skystack.clouds.model import ClusterRef, Exposure, Placement

if TYPE_CHECKING:
    from skystack.clouds.buckets import BucketGrant, BucketStore
    from skystack.clouds.graph import CloudGraph, GraphInputs
    from skystack.clouds.handler import Handler
    from skystack.clouds.machines import Machines
    from skystack.task.buckets import Address

# These would change the group or the interfaces, which come before the Guard that could refuse.
IMMUTABLE = frozenset({"region", "subnet_id", "use_internal_ips"})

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


class AzureCloud(VmCloud):
    name = "azure"
    # An OS disk cannot be changed under a running VM.
    replacing = IMMUTABLE | {"instance_type", "use_spot", "image", "disk_size", "disk_tier", "network_tier"}
    traits = replace(
        VmCloud.traits,
        credential_prefixes=("ARM_", "AZURE_"),
        immutable=IMMUTABLE,
        backend_schemes=frozenset({"azblob"}),
        bucket_stores=("azure",),
        grant_delay=600,
    )
    features = {
        Access: AzureAccess,
        ClientStop: "skystack.clouds.azure.auto_shutdown:AzureClientStop",
        Credentials: AzureCredentials,
        Discovery: VmDiscovery,
        FastNetwork: VmFastNetwork,
        Prices: "skystack.clouds.azure.prices:AzurePrices",
        Storage: AzureStorage,
    }

    def account(self, placement: Placement) -> str:
        from skystack.clouds.azure import credentials

        self.check()
        return credentials.login().subscription

    def observer(self, cluster: ClusterRef) -> Observer:
        from skystack.clouds.azure.observer import AzureObserver

        return AzureObserver(cluster)

    def graph(self, inputs: GraphInputs) -> CloudGraph:
        from skystack.clouds.azure.resources import AzureGraph

        return AzureGraph(inputs)

    def plugin(self) -> tuple[str, str]:
        from importlib.metadata import version

        from skystack.clouds.azure import credentials

        credentials.require_extra()
        return "azure-native", version("pulumi-azure-native")

    def handlers(self) -> Mapping[str, Handler]:
        from skystack.clouds.azure.endings import NodeRights, Shutdown

        return {"NodeRights": NodeRights(), "Shutdown": Shutdown()}
