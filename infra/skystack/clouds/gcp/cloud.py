"""The entry to GCP. Each method imports only what it needs, so that `status` stays quick."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from skystack.clouds.base import Cloud, Observer, Traits
from skystack.clouds.features import Access, Credentials, Discovery, FastNetwork, Prices, Storage
from skystack.clouds.model import ClusterRef, LaunchFailure, Placement

if TYPE_CHECKING:
    from skystack.clouds.graph import CloudGraph, GraphInputs
    from skystack.clouds.handler import Handler
    from skystack.clouds.machines import Machines
    from skystack.task.document import Value
    from skystack.task.model import Resources

IMMUTABLE = frozenset({"region", "vpc_name", "use_internal_ips", "os_login"})


class GcpCloud(Cloud):
    name = "gcp"
    supported_fields = frozenset({
        "instance_type", "accelerator", "cpus", "memory", "use_spot", "disk_size", "disk_tier", "max_hourly_cost",
        "ports", "image_id", "labels", "autostop", "ttl",
    })  # fmt: skip
    replacing = IMMUTABLE | {
        "zone",
        "instance_type",
        "accelerator",
        "use_spot",
        "image",
        "disk_tier",
        "service_account",
    }
    replacing |= {"disk_from", "network_tier"}
    traits = Traits(
        credential_prefixes=("CLOUDSDK_", "GCE_", "GCLOUD_", "GOOGLE_"),
        immutable=IMMUTABLE,
        has_sized_disks=True,
        uses_catalog=True,
        installs_tools=True,
        has_docker=True,
        clones_disks=True,
        can_stop=True,
        can_stop_spot=True,
        backend_schemes=frozenset({"gs"}),
        bucket_stores=("gcs",),
        grant_delay=420,
        visibility_delay=5,
        # Machines with many local SSDs take many minutes to start and to go.
        state_change_timeout=1200,
        boot_timeout=600,
    )
    features = {
        Access: "skystack.clouds.gcp.features:GcpAccess",
        Credentials: "skystack.clouds.gcp.features:GcpCredentials",
        Discovery: "skystack.clouds.gcp.features:GcpDiscovery",
        FastNetwork: "skystack.clouds.gcp.features:GcpFastNetwork",
        Prices: "skystack.clouds.gcp.prices:GcpPrices",
        Storage: "skystack.clouds.gcp.features:GcpStorage",
    }

    def check(self) -> str:
        from skystack.clouds.gcp import identity

        return identity.describe(may_remember=True)

    def account(self, placement: Placement) -> str:
        from skystack.clouds.gcp import identity

        return identity.confirmed_project()

    def settings(self, section: Value) -> dict[str, str]:
        from skystack.clouds.gcp import settings

        return settings.SECTION.of_machines(section)

    def shape(self, machines: Machines, resources: Resources) -> Machines:
        from skystack.clouds.gcp import validation

        return validation.shape(machines, resources)

    def preflight(self, machines: Machines) -> LaunchFailure | None:
        from skystack.clouds.gcp import preflight

        return preflight.check(machines)

    def classify(self, failure: str) -> LaunchFailure:
        from skystack.clouds.gcp import errors

        return errors.TABLE.classify(failure)

    def observer(self, cluster: ClusterRef) -> Observer:
        from skystack.clouds.gcp.observer import GcpObserver

        return GcpObserver(cluster)

    def graph(self, inputs: GraphInputs) -> CloudGraph:
        from skystack.clouds.gcp.resources import GcpGraph

        return GcpGraph(inputs)

    def plugin(self) -> tuple[str, str]:
        from importlib.metadata import version

        from skystack.clouds.gcp import credentials

        credentials.require_extra()
        return "gcp", version("pulumi-gcp")

    def handlers(self) -> Mapping[str, Handler]:
        from skystack.clouds.gcp.disk_image import DiskImage
        from skystack.clouds.gcp.instance_fixups import Keeper
        from skystack.clouds.gcp.lookups import GcpNodeLookup, NetworkLookup
        from skystack.clouds.gcp.os_login import Login

        return {
            "DiskImage": DiskImage(),
            "Keeper": Keeper(),
            "Login": Login(),
            "Network": NetworkLookup(),
            "Site": GcpNodeLookup(),
        }
