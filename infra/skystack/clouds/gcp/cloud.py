"""The entry to GCP. Each method imports only what it needs, so that `status` stays quick."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from skystack.clouds.base import Observer
from skystack.clouds.common.vm_cloud import VmCloud, VmDiscovery, VmFastNetwork
from skystack.clouds.features import Access, Credentials, Discovery, FastNetwork, Prices, StateFiles, Storage
from skystack.clouds.model import ClusterRef, Placement, RegistryLogin

if TYPE_CHECKING:
    from skystack.clouds.buckets import BucketGrant, BucketStore
    from skystack.clouds.graph import CloudGraph, GraphInputs
    from skystack.clouds.handler import Handler
    from skystack.clouds.machines import Machines
    from skystack.task.buckets import Address

IMMUTABLE = frozenset({"region", "vpc_name", "use_internal_ips", "os_login"})


class GcpAccess(Access):
    def grants_for_autostop(self, machines: Machines, *, is_down: bool) -> bool:
        return is_down


class GcpCredentials(Credentials):
    def verify(self) -> str:
        from skystack.clouds.gcp import identity

        detail = identity.describe(may_remember=False)

        from skystack.clouds.gcp import permissions, settings

        # Missing permissions are no error, since `status`, `plan` and `sweep` need few of them.
        lacks = permissions.limits(identity.project(), makes_account=not settings.names_account())
        return f"{detail}. {lacks}" if lacks else detail

    def files(self) -> Mapping[str, Path]:
        from skystack.clouds.gcp.credentials import LOGIN_FILE, key_file, login_file

        return {f"~/.config/gcloud/{LOGIN_FILE}": key_file() or login_file()}

    def registry_login(self, host: str) -> RegistryLogin | None:
        from skystack.clouds.common.boot_script import node_program

        is_artifact_registry = re.fullmatch(r"[a-z0-9-]+-docker\.pkg\.dev|([a-z]+\.)?gcr\.io", host)
        advice = "Name a service account with the role roles/artifactregistry.reader in gcp.remote_identity"
        return RegistryLogin(node_program("gcp"), {}, advice) if is_artifact_registry else None


class GcpDiscovery(VmDiscovery):
    def services(self, machines: Machines) -> Collection[str]:
        from skystack.clouds.gcp import settings, tags

        uses = {
            tags.IMAGES: machines.disk_from,
            tags.PLACEMENT: machines.network_tier,
            tags.IAM: not machines.setting(settings.ACCOUNT),
        }
        return [name for name, is_used in uses.items() if is_used]


class GcpStorage(Storage):
    def state_files(self, url: str) -> StateFiles:
        from skystack.clouds.gcp.state_backend import GcsStateFiles

        return GcsStateFiles(url)

    def bucket_store(self, name: str) -> BucketStore:
        from skystack.clouds.gcp.buckets import GcsStore

        return GcsStore()

    def grant(self, cluster: ClusterRef, rights: Sequence[BucketGrant], former: Collection[Address]) -> list[str]:
        from skystack.clouds.gcp import grants

        return grants.change(cluster, rights, former)


class GcpCloud(VmCloud):
    name = "gcp"
    replacing = IMMUTABLE | {
        "zone", "instance_type", "accelerator", "use_spot", "image", "disk_tier", "service_account", "disk_from",
        "network_tier",
    }  # fmt: skip
    traits = replace(
        VmCloud.traits,
        credential_prefixes=("CLOUDSDK_", "GCE_", "GCLOUD_", "GOOGLE_"),
        immutable=IMMUTABLE,
        has_sized_disks=True,
        clones_disks=True,
        can_stop_spot=True,
        backend_schemes=frozenset({"gs"}),
        bucket_stores=("gcs",),
        grant_delay=420,
    )
    features = {
        Access: GcpAccess,
        Credentials: GcpCredentials,
        Discovery: GcpDiscovery,
        FastNetwork: VmFastNetwork,
        Prices: "skystack.clouds.gcp.prices:GcpPrices",
        Storage: GcpStorage,
    }

    def account(self, placement: Placement) -> str:
        from skystack.clouds.gcp import identity

        return identity.confirmed_project()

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
