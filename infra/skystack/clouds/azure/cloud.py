"""What Azure can do. Whatever needs an SDK is imported when it is used."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from skystack.clouds.base import Cloud, Observer
from skystack.clouds.model import Census, ClusterRef, Exposure, Fabric, Node, Placement, Setback
from skystack.errors import CloudError

if TYPE_CHECKING:
    from skystack.clouds.buckets import BucketStore, Right
    from skystack.clouds.graph import CloudGraph, GraphInputs
    from skystack.clouds.handler import Handler
    from skystack.clouds.machines import Machines
    from skystack.clouds.state_backend import Store
    from skystack.task.buckets import Address
    from skystack.task.document import Value
    from skystack.task.model import Resources

CLI_FILES = ("azureProfile.json", "clouds.config", "config", "msal_token_cache.json")
OWN_IDENTITY = "its own, which may deallocate and delete its VMs"


class AzureCloud(Cloud):
    name = "azure"
    honours = frozenset({
        "instance_type", "accelerator", "cpus", "memory", "use_spot", "disk_size", "disk_tier", "max_hourly_cost",
        "ports", "image_id", "labels", "autostop", "ttl",
    })  # fmt: skip
    # These would change the group or the interfaces, which come before the Guard that could refuse.
    fixed = frozenset({"region", "subnet_id", "use_internal_ips"})
    # An OS disk cannot be changed under a running VM.
    replacing = fixed | {"instance_type", "use_spot", "image", "disk_size", "disk_tier", "network_tier"}
    is_listed = True
    burstable_types = r"Standard_B\d.*"
    equips_nodes = True
    has_docker = True
    can_stop = True
    needs_tending = True
    schemes = frozenset({"azblob"})
    stores = ("azure",)
    rights_take = 600
    visibility_delay = 5
    # Large GPU sizes take many minutes to go, and an interface stays reserved for three after a failed create.
    patience = 1200
    boot_patience = 600

    def check(self) -> str:
        from skystack.clouds.azure import identity

        return identity.describe(may_remember=True)

    def recheck(self) -> str:
        from skystack.clouds.azure import identity

        line = identity.describe(may_remember=False)
        from skystack.clouds.azure import permissions

        limits = permissions.limits(permissions.of_caller())
        return f"{line}. {limits}" if limits else line

    def account(self, placement: Placement) -> str:
        from skystack.clouds.azure import credentials

        self.check()
        return credentials.login().subscription

    def settings(self, section: Value) -> dict[str, str]:
        from skystack.clouds.azure import settings

        return settings.of_machines(section)

    def shape(self, machines: Machines, resources: Resources) -> Machines:
        from skystack.clouds.azure import validation

        return validation.shape(machines, resources)

    def disk_price(self, machines: Machines) -> float:
        from skystack.clouds.azure import disks

        return disks.price(machines)

    def has_network_tiers(self, machines: Machines) -> bool:
        from skystack.clouds.azure import fast_network

        return fast_network.changes(machines)

    def fabric(self, machines: Machines) -> Fabric:
        from skystack.clouds.azure import fast_network

        return fast_network.fabric(machines)

    def exposure(self, machines: Machines) -> Exposure | None:
        found = super().exposure(machines)
        return found._replace(identity=found.identity or OWN_IDENTITY) if found else None

    def credential_files(self) -> Mapping[str, Path]:
        from skystack.clouds.azure import credentials

        return {f"~/.azure/{name}": credentials.cli_folder() / name for name in CLI_FILES}

    def preflight(self, machines: Machines) -> Setback | None:
        from skystack.clouds.azure import preflight

        return preflight.obstacle(machines)

    def classify(self, failure: str) -> Setback:
        from skystack.clouds.azure import errors

        return errors.classify(failure)

    def observer(self, cluster: ClusterRef) -> Observer:
        from skystack.clouds.azure.observer import AzureObserver

        return AzureObserver(cluster)

    def survey(self, clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
        from skystack.clouds.azure import instances

        return instances.survey(clusters)

    def census(self, owner: str, region: str | None) -> Census:
        from skystack.clouds.azure import discovery

        return discovery.take(owner, region)

    def store(self, url: str) -> Store:
        from skystack.clouds.azure.state_backend import Bucket

        return Bucket(url)

    def bucket_store(self, name: str) -> BucketStore:
        from skystack.clouds.azure.buckets import BlobStore

        return BlobStore()

    def grant(self, cluster: ClusterRef, rights: Sequence[Right], former: Collection[Address]) -> list[str]:
        from skystack.clouds.azure import grants

        return grants.change(cluster, rights, former)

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
