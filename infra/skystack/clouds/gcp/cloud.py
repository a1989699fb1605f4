"""What GCP can do. Whatever needs an SDK is imported when it is used."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from skystack.clouds.base import Cloud, Observer
from skystack.clouds.model import Census, ClusterRef, Fabric, Node, Placement, RegistryLogin, Setback
from skystack.errors import CloudError

if TYPE_CHECKING:
    from skystack.clouds.buckets import BucketStore, Right
    from skystack.clouds.graph import CloudGraph, GraphInputs
    from skystack.clouds.handler import Handler
    from skystack.clouds.machines import Machines, Offer
    from skystack.clouds.state_backend import Store
    from skystack.task.buckets import Address
    from skystack.task.document import Value
    from skystack.task.model import Resources


class GcpCloud(Cloud):
    name = "gcp"
    honours = frozenset({
        "instance_type", "accelerator", "cpus", "memory", "use_spot", "disk_size", "disk_tier", "max_hourly_cost",
        "ports", "image_id", "labels", "autostop", "ttl",
    })  # fmt: skip
    fixed = frozenset({"region", "vpc_name", "use_internal_ips", "os_login"})
    replacing = fixed | {"zone", "instance_type", "accelerator", "use_spot", "image", "disk_tier", "service_account"}
    replacing |= {"disk_from", "network_tier"}
    has_sized_disks = True
    is_listed = True
    burstable_types = r".*-(micro|small|medium)"
    # SkyPilot's figures.
    default_host_cpus: ClassVar[Mapping[str, int]] = {
        **{f"{gpu}:{count}": 8 * count for gpu in ("V100", "P100", "P4") for count in (1, 2, 4, 8)},
        "T4:1": 4,
        "T4:2": 8,
        "T4:4": 48,
    }
    equips_nodes = True
    has_docker = True
    clones_disks = True
    can_stop = True
    can_stop_spot = True
    schemes = frozenset({"gs"})
    stores = ("gcs",)
    rights_take = 420
    visibility_delay = 5
    # Machines with many local SSDs take many minutes to start and to go.
    patience = 1200
    boot_patience = 600

    def check(self) -> str:
        from skystack.clouds.gcp import identity

        return identity.describe(may_remember=True)

    def recheck(self) -> str:
        from skystack.clouds.gcp import identity

        detail = identity.describe(may_remember=False)

        from skystack.clouds.gcp import permissions, settings

        # Missing permissions are no error, since `status`, `plan` and `sweep` need few of them.
        lacks = permissions.report(identity.project(), makes_account=not settings.names_account())
        return f"{detail}. {lacks}" if lacks else detail

    def account(self, placement: Placement) -> str:
        from skystack.clouds.gcp import identity

        return identity.confirmed_project()

    def settings(self, section: Value) -> dict[str, str]:
        from skystack.clouds.gcp import settings

        return settings.of_machines(section)

    def shape(self, machines: Machines, resources: Resources) -> Machines:
        from skystack.clouds.gcp import validation

        return validation.shape(machines, resources)

    def services(self, machines: Machines) -> Collection[str]:
        from skystack.clouds.gcp import settings, tags

        used = [tags.IMAGES] * bool(machines.disk_from) + [tags.PLACEMENT] * bool(machines.network_tier)
        return used if machines.setting(settings.ACCOUNT) else [*used, tags.IAM]

    def grants_for_autostop(self, machines: Machines, *, is_down: bool) -> bool:
        return is_down

    def disk_price(self, machines: Machines) -> float:
        from skystack.clouds.gcp.disks import Disk

        return Disk.of(machines).price

    def credential_files(self) -> Mapping[str, Path]:
        from skystack.clouds.gcp.credentials import LOGIN_FILE, key_file, login_file

        return {f"~/.config/gcloud/{LOGIN_FILE}": key_file() or login_file()}

    def reserved(self, offers: Sequence[Offer], count: int) -> Collection[Offer]:
        from skystack.clouds.gcp import reservations

        return reservations.covered(offers, count)

    def has_network_tiers(self, machines: Machines) -> bool:
        from skystack.clouds.gcp import fast_network

        return fast_network.changes(machines)

    def fabric(self, machines: Machines) -> Fabric:
        from skystack.clouds.gcp import fast_network

        return fast_network.fabric(machines)

    def preflight(self, machines: Machines) -> Setback | None:
        from skystack.clouds.gcp import preflight

        return preflight.obstacle(machines)

    def classify(self, failure: str) -> Setback:
        from skystack.clouds.gcp import errors

        return errors.classify(failure)

    def registry_login(self, host: str) -> RegistryLogin | None:
        from skystack.clouds.gcp import registries

        return registries.login(host)

    def observer(self, cluster: ClusterRef) -> Observer:
        from skystack.clouds.gcp.observer import GcpObserver

        return GcpObserver(cluster)

    def survey(self, clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
        from skystack.clouds.gcp import instances

        return instances.survey(clusters)

    def census(self, owner: str, region: str | None) -> Census:
        from skystack.clouds.gcp import discovery

        return discovery.take(owner, region)

    def store(self, url: str) -> Store:
        from skystack.clouds.gcp.state_backend import Bucket

        return Bucket(url)

    def bucket_store(self, name: str) -> BucketStore:
        from skystack.clouds.gcp.buckets import GcsStore

        return GcsStore()

    def grant(self, cluster: ClusterRef, rights: Sequence[Right], former: Collection[Address]) -> list[str]:
        from skystack.clouds.gcp import grants

        return grants.change(cluster, rights, former)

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
        from skystack.clouds.gcp.lookups import Network, Site
        from skystack.clouds.gcp.os_login import Login

        return {"DiskImage": DiskImage(), "Keeper": Keeper(), "Login": Login(), "Network": Network(), "Site": Site()}
