"""What AWS can do. Whatever needs an SDK is imported when it is used."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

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


class AwsCloud(Cloud):
    name = "aws"
    honours = frozenset({
        "instance_type", "accelerator", "cpus", "memory", "use_spot", "disk_size", "disk_tier", "max_hourly_cost",
        "ports", "image_id", "labels", "autostop", "ttl",
    })  # fmt: skip
    # What a provider does when its region changes has differed between versions.
    fixed = frozenset({"region", "vpc_name", "use_internal_ips"})
    replacing = fixed | {"zone", "instance_type", "use_spot", "image", "disk_from", "network_tier"}
    has_sized_disks = True
    is_listed = True
    burstable_types = r"t\d\w*\..*"
    equips_nodes = True
    has_docker = True
    clones_disks = True
    can_stop = True
    shutdown_can_destroy = True
    terminating_is_irreversible = True
    schemes = frozenset({"s3"})
    stores = ("s3", "r2", "nebius", "coreweave", "vastdata", "oci", "ibm")
    rights_take = 60
    visibility_delay = 5
    # Large GPU and bare-metal instances take many minutes to boot and to let go of their disks.
    patience = 1200
    boot_patience = 600

    def check(self) -> str:
        from skystack.clouds.aws import identity

        return identity.describe(may_remember=True)

    def recheck(self) -> str:
        from skystack.clouds.aws import identity, permissions

        return "\n".join([identity.describe(may_remember=False), *permissions.limits()])

    def account(self, placement: Placement) -> str:
        from skystack.clouds.aws import identity

        return identity.identify().account

    def is_zone_name(self, region: str, zone: str) -> bool:
        return bool(re.fullmatch(re.escape(region) + "[a-z]", zone))

    def settings(self, section: Value) -> dict[str, str]:
        from skystack.clouds.aws import settings

        return settings.of_machines(section)

    def shape(self, machines: Machines, resources: Resources) -> Machines:
        from skystack.clouds.aws import validation

        return validation.shape(machines, resources)

    def services(self, machines: Machines) -> Collection[str]:
        from skystack.clouds.aws import settings, tags

        images = {machines.disk_from.partition("/")[0], str(machines.region)} if machines.disk_from else ()
        others = [tags.IAM] * (not settings.named_profile(machines)) + [tags.EFA] * bool(machines.network_tier)
        return [*(tags.IMAGES_IN + region for region in images), *others]

    def grants_for_autostop(self, machines: Machines, *, is_down: bool) -> bool:
        from skystack.clouds.aws import efa

        if machines.ttl:
            return not is_down
        return is_down and bool(machines.network_tier) and efa.needs_elastic_addresses(machines)

    def disk_price(self, machines: Machines) -> float:
        from skystack.clouds.aws.disks import Disk

        return Disk.of(machines).price

    def credential_files(self) -> Mapping[str, Path]:
        moved = {"~/.aws/credentials": "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/config": "AWS_CONFIG_FILE"}
        return {usual: Path(os.environ.get(name) or usual).expanduser() for usual, name in moved.items()}

    def reserved(self, offers: Sequence[Offer], count: int) -> Collection[Offer]:
        from skystack.clouds.aws import reservations

        return reservations.covered(offers, count)

    def has_network_tiers(self, machines: Machines) -> bool:
        from skystack.clouds.aws import efa

        return bool(efa.cards(machines.instance_type))

    def fabric(self, machines: Machines) -> Fabric:
        from skystack.clouds.aws import efa

        return efa.fabric(machines)

    def preflight(self, machines: Machines) -> Setback | None:
        from skystack.clouds.aws import preflight

        return preflight.obstacle(machines)

    def classify(self, failure: str) -> Setback:
        from skystack.clouds.aws import errors

        return errors.classify(failure)

    def registry_login(self, host: str) -> RegistryLogin | None:
        from skystack.clouds.aws import registries

        return registries.login(host)

    def observer(self, cluster: ClusterRef) -> Observer:
        from skystack.clouds.aws.observer import AwsObserver

        return AwsObserver(cluster)

    def survey(self, clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
        from skystack.clouds.aws import instances

        return instances.survey(clusters)

    def census(self, owner: str, region: str | None) -> Census:
        from skystack.clouds.aws import discovery

        return discovery.take(owner, region)

    def store(self, url: str) -> Store:
        from skystack.clouds.aws.state_backend import Bucket

        return Bucket(url)

    def bucket_store(self, name: str) -> BucketStore:
        from skystack.clouds.aws.buckets import S3Store
        from skystack.clouds.aws.s3_compatible import Lookalike

        return S3Store() if name == "s3" else Lookalike(name)

    def grant(self, cluster: ClusterRef, rights: Sequence[Right], former: Collection[Address]) -> list[str]:
        from skystack.clouds.aws import grants

        return grants.change(cluster, rights)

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
        from skystack.clouds.aws.lookups import Network, Site

        return {"DiskImage": DiskImage(), "Network": Network(), "Site": Site()}
