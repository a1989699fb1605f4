"""The entry to Azure. Each method imports only what it needs, so that `status` stays quick."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from skystack.clouds.base import Cloud, Observer, Traits
from skystack.clouds.features import Access, ClientStop, Credentials, Discovery, FastNetwork, Prices, Storage
from skystack.clouds.model import ClusterRef, LaunchFailure, Placement

if TYPE_CHECKING:
    from skystack.clouds.graph import CloudGraph, GraphInputs
    from skystack.clouds.handler import Handler
    from skystack.clouds.machines import Machines
    from skystack.task.document import Value
    from skystack.task.model import Resources

# These would change the group or the interfaces, which come before the Guard that could refuse.
IMMUTABLE = frozenset({"region", "subnet_id", "use_internal_ips"})


class AzureCloud(Cloud):
    name = "azure"
    supported_fields = frozenset({
        "instance_type", "accelerator", "cpus", "memory", "use_spot", "disk_size", "disk_tier", "max_hourly_cost",
        "ports", "image_id", "labels", "autostop", "ttl",
    })  # fmt: skip
    # An OS disk cannot be changed under a running VM.
    replacing = IMMUTABLE | {"instance_type", "use_spot", "image", "disk_size", "disk_tier", "network_tier"}
    traits = Traits(
        credential_prefixes=("ARM_", "AZURE_"),
        immutable=IMMUTABLE,
        uses_catalog=True,
        installs_tools=True,
        has_docker=True,
        can_stop=True,
        backend_schemes=frozenset({"azblob"}),
        bucket_stores=("azure",),
        grant_delay=600,
        visibility_delay=5,
        # Large GPU sizes take many minutes to go, and an interface stays reserved for three after a failed create.
        state_change_timeout=1200,
        boot_timeout=600,
    )
    features = {
        Access: "skystack.clouds.azure.features:AzureAccess",
        ClientStop: "skystack.clouds.azure.auto_shutdown:AzureClientStop",
        Credentials: "skystack.clouds.azure.features:AzureCredentials",
        Discovery: "skystack.clouds.azure.features:AzureDiscovery",
        FastNetwork: "skystack.clouds.azure.features:AzureFastNetwork",
        Prices: "skystack.clouds.azure.prices:AzurePrices",
        Storage: "skystack.clouds.azure.features:AzureStorage",
    }

    def check(self) -> str:
        from skystack.clouds.azure import identity

        return identity.describe(may_remember=True)

    def account(self, placement: Placement) -> str:
        from skystack.clouds.azure import credentials

        self.check()
        return credentials.login().subscription

    def settings(self, section: Value) -> dict[str, str]:
        from skystack.clouds.azure import settings

        return settings.SECTION.of_machines(section)

    def shape(self, machines: Machines, resources: Resources) -> Machines:
        from skystack.clouds.azure import validation

        return validation.shape(machines, resources)

    def preflight(self, machines: Machines) -> LaunchFailure | None:
        from skystack.clouds.azure import preflight

        return preflight.check(machines)

    def classify(self, failure: str) -> LaunchFailure:
        from skystack.clouds.azure import errors

        return errors.TABLE.classify(failure)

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
