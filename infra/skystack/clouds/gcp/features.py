"""The optional abilities of GCP. Each method imports only what it needs, so that `status` stays quick."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from skystack.clouds.features import Access, Credentials, Discovery, FastNetwork, Storage
from skystack.clouds.model import ClusterRef, Fabric, Inventory, Node, RegistryLogin
from skystack.errors import CloudError

if TYPE_CHECKING:
    from skystack.clouds.buckets import BucketGrant, BucketStore
    from skystack.clouds.features import StateFiles
    from skystack.clouds.machines import Machines
    from skystack.task.buckets import Address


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


class GcpDiscovery(Discovery):
    def services(self, machines: Machines) -> Collection[str]:
        from skystack.clouds.gcp import settings, tags

        uses = {
            tags.IMAGES: machines.disk_from,
            tags.PLACEMENT: machines.network_tier,
            tags.IAM: not machines.setting(settings.ACCOUNT),
        }
        return [name for name, is_used in uses.items() if is_used]

    def list_nodes(self, clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
        from skystack.clouds.gcp import instances

        return instances.list_nodes(clusters)

    def find_clusters(self, owner: str, region: str | None) -> Inventory:
        from skystack.clouds.gcp import discovery

        return discovery.find_clusters(owner, region)


class GcpFastNetwork(FastNetwork):
    def changes_machines(self, machines: Machines) -> bool:
        from skystack.clouds.gcp import fast_network

        return fast_network.changes_machines(machines)

    def fabric(self, machines: Machines) -> Fabric:
        from skystack.clouds.gcp import fast_network

        return fast_network.fabric(machines)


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
