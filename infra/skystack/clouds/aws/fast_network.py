"""What `network_tier: best` adds to a cluster: a placement group, EFA interfaces, and addresses for them."""

from collections.abc import Mapping, Sequence
from typing import Any

import pulumi
from pulumi_aws import ec2

from skystack.clouds.aws import efa
from skystack.clouds.aws.network import Tags
from skystack.clouds.graph import GraphInputs, PluginResource

# These replace an instance.
PROPERTIES = ["launchTemplate", "placementGroup"]


class EfaParts:
    def __init__(self, inputs: GraphInputs, tags: Tags, options: pulumi.ResourceOptions) -> None:
        self._inputs, self._tags, self._options = inputs, tags, options
        machines = inputs.machines
        # A group stays in the zone of its first instance. It is free, and stays empty where a reservation is taken.
        name = f"skystack-group-{machines.zone or machines.region}"
        self._group = ec2.PlacementGroup(name, strategy="cluster", tags=tags, opts=options)
        self.shared = [self._group]
        self.addresses: list[ec2.Eip] = []

    def for_instances(
        self, site: PluginResource, firewall: ec2.SecurityGroup, guard: pulumi.Resource
    ) -> Mapping[str, Any]:
        """An instance's properties that decide its network. Only a launch template can ask for EFA."""
        machines, after_guard = self._inputs.machines, pulumi.ResourceOptions(depends_on=[guard])
        if efa.needs_elastic_addresses(machines):
            options = self._options.merge(after_guard)
            names = (f"address-{rank}" for rank in range(machines.count))
            self.addresses = [ec2.Eip(name, domain="vpc", tags=self._tags, opts=options) for name in names]
        public = {} if self.addresses else self._public_address()
        interfaces: list[Any] = [
            {
                "network_card_index": card,
                "device_index": device,
                "interface_type": kind,
                "subnet_id": site["subnetId"],
                "security_groups": [firewall.id],
                "delete_on_termination": "true",
                **public,
            }
            for card, device, kind in efa.interfaces(machines.instance_type)
        ]
        # The provider replaces an instance whose template has a new version. So none is ever made.
        frozen = pulumi.ResourceOptions(replace_on_changes=["networkInterfaces", "tagSpecifications"])
        template = ec2.LaunchTemplate(
            "skystack-template",
            network_interfaces=interfaces,
            # Without the labels, which may change.
            tag_specifications=[{"resource_type": "network-interface", "tags": self._inputs.tags}],
            tags=self._tags,
            opts=self._options.merge(after_guard).merge(frozen),
        )
        group = pulumi.Output.all(site["isReserved"], site["reservedGroup"], self._group.name)
        return {
            "launch_template": {"id": template.id, "version": "1"},
            "placement_group": group.apply(lambda known: (known[1] or None) if known[0] else known[2]),
        }

    def _public_address(self) -> dict[str, str]:
        """AWS refuses even `false` for an instance with several interfaces."""
        machines = self._inputs.machines
        if len(efa.interfaces(machines.instance_type)) > 1:
            return {}
        return {"associate_public_ip_address": "false" if machines.setting("use_internal_ips") else "true"}

    def associate(self, nodes: Sequence[ec2.Instance]) -> list[ec2.EipAssociation]:
        options = self._options.merge(pulumi.ResourceOptions(delete_before_replace=True))
        return [
            ec2.EipAssociation(
                f"association-{rank}",
                allocation_id=address.allocation_id,
                network_interface_id=nodes[rank].primary_network_interface_id,
                opts=options,
            )
            for rank, address in enumerate(self.addresses)
        ]
