"""The entry to AWS. Each method imports only what it needs, so that `status` stays quick."""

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

# What a provider does when its region changes has differed between versions.
IMMUTABLE = frozenset({"region", "vpc_name", "use_internal_ips"})


class AwsCloud(Cloud):
    name = "aws"
    supported_fields = frozenset({
        "instance_type", "accelerator", "cpus", "memory", "use_spot", "disk_size", "disk_tier", "max_hourly_cost",
        "ports", "image_id", "labels", "autostop", "ttl",
    })  # fmt: skip
    replacing = IMMUTABLE | {"zone", "instance_type", "use_spot", "image", "disk_from", "network_tier"}
    traits = Traits(
        credential_prefixes=("AWS_",),
        immutable=IMMUTABLE,
        has_sized_disks=True,
        uses_catalog=True,
        installs_tools=True,
        has_docker=True,
        clones_disks=True,
        can_stop=True,
        shutdown_can_destroy=True,
        terminating_is_irreversible=True,
        backend_schemes=frozenset({"s3"}),
        bucket_stores=("s3", "r2", "nebius", "coreweave", "vastdata", "oci", "ibm"),
        grant_delay=60,
        visibility_delay=5,
        # Large GPU and bare-metal instances take many minutes to boot and to let go of their disks.
        state_change_timeout=1200,
        boot_timeout=600,
    )
    features = {
        Access: "skystack.clouds.aws.features:AwsAccess",
        Credentials: "skystack.clouds.aws.features:AwsCredentials",
        Discovery: "skystack.clouds.aws.features:AwsDiscovery",
        FastNetwork: "skystack.clouds.aws.features:AwsFastNetwork",
        Prices: "skystack.clouds.aws.prices:AwsPrices",
        Storage: "skystack.clouds.aws.features:AwsStorage",
    }

    def check(self) -> str:
        from skystack.clouds.aws import identity

        return identity.describe(may_remember=True)

    def account(self, placement: Placement) -> str:
        from skystack.clouds.aws import identity

        return identity.identify().account

    def settings(self, section: Value) -> dict[str, str]:
        from skystack.clouds.aws import settings

        return settings.SECTION.of_machines(section)

    def shape(self, machines: Machines, resources: Resources) -> Machines:
        from skystack.clouds.aws import validation

        return validation.shape(machines, resources)

    def preflight(self, machines: Machines) -> LaunchFailure | None:
        from skystack.clouds.aws import preflight

        return preflight.check(machines)

    def classify(self, failure: str) -> LaunchFailure:
        from skystack.clouds.aws import errors

        return errors.TABLE.classify(failure)

    def observer(self, cluster: ClusterRef) -> Observer:
        from skystack.clouds.aws.observer import AwsObserver

        return AwsObserver(cluster)

    def graph(self, inputs: GraphInputs) -> CloudGraph:
        from skystack.clouds.aws.resources import AwsGraph

        return AwsGraph(inputs)

    def plugin(self) -> tuple[str, str]:
        from importlib.metadata import version

        from skystack.clouds.aws import api

        api.require_extra()
        return "aws", version("pulumi-aws")

    def handlers(self) -> Mapping[str, Handler]:
        from skystack.clouds.aws.disk_image import DiskImage
        from skystack.clouds.aws.lookups import AwsNodeLookup, NetworkLookup

        return {"DiskImage": DiskImage(), "Network": NetworkLookup(), "Site": AwsNodeLookup()}
