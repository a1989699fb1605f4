"""The optional abilities of AWS. Each method imports only what it needs, so that `status` stays quick."""

from __future__ import annotations

import os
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


class AwsAccess(Access):
    def grants_for_autostop(self, machines: Machines, *, is_down: bool) -> bool:
        from skystack.clouds.aws import fast_network

        if machines.ttl:
            return not is_down
        return is_down and bool(machines.network_tier) and fast_network.needs_elastic_addresses(machines)


class AwsCredentials(Credentials):
    def verify(self) -> str:
        from skystack.clouds.aws import identity, permissions

        return "\n".join([identity.describe(may_remember=False), *permissions.limits()])

    def files(self) -> Mapping[str, Path]:
        moved = {"~/.aws/credentials": "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/config": "AWS_CONFIG_FILE"}
        return {usual: Path(os.environ.get(name) or usual).expanduser() for usual, name in moved.items()}

    def registry_login(self, host: str) -> RegistryLogin | None:
        from skystack.clouds.common.boot_script import node_program

        ecr = re.fullmatch(r"\d{12}\.dkr\.ecr(?:-fips)?\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?", host)
        advice = "Name a role with the policy AmazonEC2ContainerRegistryReadOnly in aws.remote_identity"
        return RegistryLogin(node_program("aws"), {"region": ecr[1]}, advice) if ecr else None


class AwsDiscovery(Discovery):
    def services(self, machines: Machines) -> Collection[str]:
        from skystack.clouds.aws import tags
        from skystack.clouds.common.settings import named_identity

        images = {machines.disk_from.partition("/")[0], str(machines.region)} if machines.disk_from else ()
        uses = {tags.IAM: not named_identity(machines), tags.EFA: machines.network_tier}
        return [*(tags.IMAGES_IN + region for region in images), *(name for name, is_used in uses.items() if is_used)]

    def list_nodes(self, clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
        from skystack.clouds.aws import instances

        return instances.list_nodes(clusters)

    def find_clusters(self, owner: str, region: str | None) -> Inventory:
        from skystack.clouds.aws import discovery

        return discovery.find_clusters(owner, region)


class AwsFastNetwork(FastNetwork):
    def changes_machines(self, machines: Machines) -> bool:
        from skystack.clouds.aws import fast_network

        return bool(fast_network.cards(machines.instance_type))

    def fabric(self, machines: Machines) -> Fabric:
        from skystack.clouds.aws import fast_network

        return fast_network.fabric(machines)


class AwsStorage(Storage):
    def state_files(self, url: str) -> StateFiles:
        from skystack.clouds.aws.state_backend import S3StateFiles

        return S3StateFiles(url)

    def bucket_store(self, name: str) -> BucketStore:
        from skystack.clouds.aws.buckets import S3Store
        from skystack.clouds.aws.s3_compatible import S3CompatibleStore

        return S3Store() if name == "s3" else S3CompatibleStore(name)

    def grant(self, cluster: ClusterRef, rights: Sequence[BucketGrant], former: Collection[Address]) -> list[str]:
        from skystack.clouds.aws import grants

        return grants.change(cluster, rights)
