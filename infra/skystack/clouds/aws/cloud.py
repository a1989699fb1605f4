"""The entry to AWS. Each method imports only what it needs, so that `status` stays quick."""

from __future__ import annotations

import os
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

# What a provider does when its region changes has differed between versions.
IMMUTABLE = frozenset({"region", "vpc_name", "use_internal_ips"})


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


class AwsDiscovery(VmDiscovery):
    def services(self, machines: Machines) -> Collection[str]:
        from skystack.clouds.aws import tags
        from skystack.clouds.common.settings import named_identity

        images = {machines.disk_from.partition("/")[0], str(machines.region)} if machines.disk_from else ()
        uses = {tags.IAM: not named_identity(machines), tags.EFA: machines.network_tier}
        return [*(tags.IMAGES_IN + region for region in images), *(name for name, is_used in uses.items() if is_used)]


class AwsFastNetwork(VmFastNetwork):
    def changes_machines(self, machines: Machines) -> bool:
        from skystack.clouds.aws import fast_network

        return bool(fast_network.cards(machines.instance_type))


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


class AwsCloud(VmCloud):
    name = "aws"
    replacing = IMMUTABLE | {"zone", "instance_type", "use_spot", "image", "disk_from", "network_tier"}
    traits = replace(
        VmCloud.traits,
        credential_prefixes=("AWS_",),
        immutable=IMMUTABLE,
        has_sized_disks=True,
        clones_disks=True,
        shutdown_can_destroy=True,
        terminating_is_irreversible=True,
        backend_schemes=frozenset({"s3"}),
        bucket_stores=("s3", "r2", "nebius", "coreweave", "vastdata", "oci", "ibm"),
        grant_delay=60,
    )
    features = {
        Access: AwsAccess,
        Credentials: AwsCredentials,
        Discovery: AwsDiscovery,
        FastNetwork: AwsFastNetwork,
        Prices: "skystack.clouds.aws.prices:AwsPrices",
        Storage: AwsStorage,
    }

    def account(self, placement: Placement) -> str:
        from skystack.clouds.aws import identity

        return identity.identify().account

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
