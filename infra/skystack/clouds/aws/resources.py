"""AWS's part of the resource graph. The names here are in users' state, and must never change."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pulumi
import pulumi_aws
from pulumi_aws import ec2, iam

from skystack.clouds.aws import boot_script, fast_network, images, network, permissions, settings, tags
from skystack.clouds.aws.disks import Disk
from skystack.clouds.graph import CloudGraph, GraphInputs, PluginResource

# The provider retries a lack of capacity like any passing fault, by default for most of an hour.
ATTEMPTS = 2
ROLE = "skystack-role"
TRUST = {
    "Version": "2012-10-17",
    "Statement": [{"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}],
}
# A stopped instance reads back without its public address, and new user data would restart a running one.
# What a shutdown does is changed by `skystack autostop` too.
NEVER_UPDATED = ["associatePublicIpAddress", "userData", "instanceInitiatedShutdownBehavior"]
# Without consent these are ignored too, so neither drift nor a new provider can replace or restart a node.
ONLY_WITH_CONSENT = [
    "ami", "subnetId", "instanceType", "keyName", "instanceMarketOptions", "capacityReservationSpecification",
]  # fmt: skip
IAM_TAG = re.compile(r"[\w .:/=+@-]*")


class AwsGraph(CloudGraph):
    def __init__(self, inputs: GraphInputs) -> None:
        super().__init__("skystack:aws:Cluster", inputs.name)
        self._inputs, machines = inputs, inputs.machines
        # No credentials are given to it: they would be kept in the state, expire, and block a destroy.
        provider = pulumi_aws.Provider(
            "aws",
            region=machines.region,
            allowed_account_ids=[inputs.account],
            max_retries=ATTEMPTS,
            opts=pulumi.ResourceOptions(parent=self),
        )
        self._options = pulumi.ResourceOptions(parent=self, provider=provider)
        self._labels = {key: value for key, _, value in (label.partition("=") for label in machines.labels)}
        self._tags = {"Name": inputs.name, **self._labels, **inputs.tags}

        self._vpc_id = self._vpc()
        self._firewall = network.firewall(machines, self._vpc_id, self._tags, self._options)
        self._key = ec2.KeyPair("skystack-key", public_key=inputs.public_key, tags=self._tags, opts=self._options)
        self._efa = fast_network.EfaParts(inputs, self._tags, self._options) if machines.network_tier else None
        self.shared = [self._firewall, self._key, *(self._efa.shared if self._efa else ())]
        self._profile: pulumi.Input[str] | None = settings.named_profile(machines)
        # Whoever runs this later, and with whatever rights, a role that is there stays.
        if self._profile is None and (ROLE in inputs.existing() or permissions.may_make_roles()):
            own = self._own_profile()
            self._profile, self.shared = own.name, [*self.shared, own]

    def _vpc(self) -> pulumi.Output[str]:
        machines = self._inputs.machines
        found = PluginResource(
            "skystack:aws:Network",
            "network",
            {"account": self._inputs.account, "region": machines.region, "vpcName": machines.setting("vpc_name") or ""},
            ["vpcId", "zoneIds"],
            pulumi.ResourceOptions(parent=self),
        )
        # The lookup never changes, so every preview but a stack's first shows these resources.
        return pulumi.Output.all(found["vpcId"], found["zoneIds"]).apply(
            lambda answers: answers[0] or network.own_vpc(answers[1], self._tags, self._options)
        )

    def _own_profile(self) -> iam.InstanceProfile:
        """Its role may do nothing."""
        path = self._inputs.cluster_id.apply(tags.iam_path)
        # IAM takes fewer characters in a tag than EC2 does, and ignores the case of keys.
        fitting = {key.lower(): (key, value) for key, value in self._labels.items() if IAM_TAG.fullmatch(key + value)}
        marked = {**dict(fitting.values()), **self._inputs.tags, tags.REGION: self._inputs.machines.region or ""}
        role = iam.Role(
            ROLE,
            path=path,
            assume_role_policy=json.dumps(TRUST),
            # A policy that somebody has attached by hand would otherwise block the teardown.
            force_detach_policies=True,
            tags=marked,
            opts=self._options,
        )
        return iam.InstanceProfile("skystack-profile", path=path, role=role.name, tags=marked, opts=self._options)

    def nodes(self, guard: pulumi.Resource) -> Sequence[pulumi.CustomResource]:
        site = self._site(guard)
        link = self._efa.for_instances(site, self._firewall, guard) if self._efa else self._usual_link(site)
        nodes = [self._instance(rank, site, link, guard) for rank in range(self._inputs.machines.count)]
        if self._efa:
            self.fittings = self._efa.associate(nodes)
        self.register_outputs({})
        return nodes

    def _usual_link(self, site: PluginResource) -> Mapping[str, Any]:
        return {
            "subnet_id": site["subnetId"],
            "vpc_security_group_ids": [self._firewall.id],
            "associate_public_ip_address": not self._inputs.machines.setting("use_internal_ips"),
        }

    def _site(self, guard: pulumi.Resource) -> PluginResource:
        machines = self._inputs.machines
        wanted = {
            "account": self._inputs.account,
            "region": machines.region,
            "vpcId": self._vpc_id,
            "zone": machines.zone or "",
            "isPrivate": bool(machines.setting("use_internal_ips")),
            "instanceType": machines.instance_type,
            "isSpot": machines.use_spot,
            "arch": machines.arch or "x86_64",
            "hasGpu": bool(machines.accelerator),
            "lacksDriver": images.lacks_driver(machines),
            "image": self.cloned_image(self._inputs, guard) or machines.image or "",
            "diskSize": Disk.of(machines).size,
            "reservations": settings.listed(machines, "specific_reservations"),
        }
        wanted |= {"count": machines.count} if machines.count > 1 else {}
        outputs = ["imageId", "subnetId", "reservationId", "isCapacityBlock"]
        if machines.network_tier:
            wanted["networkTier"] = machines.network_tier
            outputs += ["isReserved", "reservedGroup"]
        options = pulumi.ResourceOptions(parent=self, depends_on=[guard])
        return PluginResource("skystack:aws:Site", "site", wanted, outputs, options)

    def _user_data(self, rank: int) -> pulumi.Output[str]:
        autostop = self._inputs.autostop
        address = self._efa.addresses[rank].allocation_id if self._efa and self._efa.addresses else ""
        region = self._inputs.machines.region or ""
        parts = pulumi.Output.all(self._inputs.deadline, self._inputs.clearing, address)
        return parts.apply(
            lambda given: boot_script.user_data(given[0], autostop, given[1], address=given[2], region=region)
        )

    def _instance(
        self, rank: int, site: PluginResource, link: Mapping[str, Any], guard: pulumi.Resource
    ) -> ec2.Instance:
        machines, may_replace = self._inputs.machines, self._inputs.may_replace
        disk, autostop = Disk.of(machines), self._inputs.autostop
        # A one-time spot instance terminates at a shutdown anyway.
        is_mortal = machines.ttl or (autostop and autostop.down)
        held = ONLY_WITH_CONSENT + fast_network.PROPERTIES * bool(self._efa)
        options = pulumi.ResourceOptions(
            # The quota of addresses is low, and should fail before any instance bills.
            depends_on=[guard, *(self._efa.addresses if self._efa else ())],
            ignore_changes=NEVER_UPDATED + ([] if may_replace else held),
            # The provider would try these in place, which a spot instance or a smaller disk does not allow.
            replace_on_changes=["instanceType", "rootBlockDevice"] if may_replace else None,
            # Two at once would need twice the quota.
            delete_before_replace=True,
        )
        return ec2.Instance(
            f"node-{rank}",
            ami=site["imageId"],
            instance_type=machines.instance_type,
            **link,
            key_name=self._key.key_name,
            iam_instance_profile=self._profile,
            user_data=self._user_data(rank),
            instance_initiated_shutdown_behavior="terminate" if is_mortal and not machines.use_spot else None,
            # A container is one hop further away.
            metadata_options={"http_endpoint": "enabled", "http_tokens": "required", "http_put_response_hop_limit": 2},
            root_block_device={
                "volume_type": "gp3",
                "volume_size": disk.size,
                "iops": disk.iops,
                "throughput": disk.throughput,
                "encrypted": True,
                "delete_on_termination": True,
            },
            instance_market_options=site["isCapacityBlock"].apply(lambda block: _market(machines.use_spot, block)),
            capacity_reservation_specification=site["reservationId"].apply(_reservation),
            tags=self._tags,
            # The root device's own tags would come only after the create, and a kill in between would leak it.
            volume_tags=self._tags,
            opts=self._options.merge(options),
        )


def _market(is_spot: bool, is_capacity_block: bool) -> ec2.InstanceInstanceMarketOptionsArgsDict | None:
    if is_spot:
        # A persistent request would outlive the cluster, and make a new instance.
        once: ec2.InstanceInstanceMarketOptionsSpotOptionsArgsDict = {
            "spot_instance_type": "one-time",
            "instance_interruption_behavior": "terminate",
        }
        return {"market_type": "spot", "spot_options": once}
    return {"market_type": "capacity-block"} if is_capacity_block else None


def _reservation(reservation_id: str) -> ec2.InstanceCapacityReservationSpecificationArgsDict | None:
    return {"capacity_reservation_target": {"capacity_reservation_id": reservation_id}} if reservation_id else None
