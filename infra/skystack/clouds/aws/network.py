"""A cluster's network: a VPC if it needs its own, a security group, and what `network_tier: best` adds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pulumi
from pulumi_aws import ec2

from skystack.clouds.aws import fast_network
from skystack.clouds.common.settings import EVERYWHERE, port_rules
from skystack.clouds.graph import GraphInputs, PluginResource
from skystack.clouds.machines import Machines

Tags = Mapping[str, pulumi.Input[str]]


def own_vpc(zone_ids: Sequence[str], tags: Tags, options: pulumi.ResourceOptions) -> pulumi.Output[str]:
    """Declares a VPC, and returns its id once it is usable. It has a subnet in every zone, for a move to another."""
    vpc = ec2.Vpc("vpc", cidr_block="10.96.0.0/16", enable_dns_hostnames=True, tags=tags, opts=options)
    gateway = ec2.InternetGateway("gateway", vpc_id=vpc.id, tags=tags, opts=options)
    route = ec2.Route(
        "route",
        route_table_id=vpc.main_route_table_id,
        destination_cidr_block=EVERYWHERE,
        gateway_id=gateway.id,
        opts=options,
    )
    subnets = [
        ec2.Subnet(
            f"subnet-{zone}",
            vpc_id=vpc.id,
            availability_zone_id=zone,
            cidr_block=f"10.96.{number * 16}.0/20",
            tags=tags,
            opts=options,
        )
        for number, zone in enumerate(zone_ids)
    ]
    return pulumi.Output.all(vpc.id, route.id, *(subnet.id for subnet in subnets)).apply(lambda ids: str(ids[0]))


def _ranges_by_ports(machines: Machines) -> dict[tuple[int, int], list[str]]:
    """Returns the source ranges of each span of TCP ports. AWS refuses a rule that is given twice."""
    merged: dict[tuple[int, int], set[str]] = defaultdict(set)
    for rule in port_rules(machines).values():
        for first, _, last in (span.partition("-") for span in rule.ports):
            merged[int(first), int(last or first)].update(rule.source_ranges)
    return {span: sorted(ranges) for span, ranges in merged.items()}


def firewall(
    machines: Machines, vpc_id: pulumi.Output[str], tags: Tags, options: pulumi.ResourceOptions
) -> ec2.SecurityGroup:
    between_nodes = ec2.SecurityGroupIngressArgs(protocol="-1", from_port=0, to_port=0, self=True)
    from_outside = [
        ec2.SecurityGroupIngressArgs(protocol="tcp", from_port=first, to_port=last, cidr_blocks=ranges)
        for (first, last), ranges in _ranges_by_ports(machines).items()
    ]
    outward = [ec2.SecurityGroupEgressArgs(protocol="-1", from_port=0, to_port=0, cidr_blocks=[EVERYWHERE])]
    if machines.network_tier:
        # EFA's traffic is not IP, so no range of addresses lets it out.
        outward.append(ec2.SecurityGroupEgressArgs(protocol="-1", from_port=0, to_port=0, self=True))
    return ec2.SecurityGroup(
        "skystack-firewall",
        # A change of this text would replace the group.
        description="The nodes of one skystack cluster",
        vpc_id=vpc_id,
        ingress=[between_nodes, *from_outside],
        # The provider removes the rule that AWS adds by itself.
        egress=outward,
        tags=tags,
        # The Guard has seen the nodes go by then, so what still holds the group will not let go by itself.
        opts=options.merge(pulumi.ResourceOptions(custom_timeouts=pulumi.CustomTimeouts(delete="2m"))),
    )


def warn_of_foreign_group(machines: Machines, group: str) -> None:
    """Warns of what the task and the settings ask of a firewall, since skystack leaves this group as it is."""
    undone = [f"open the ports {', '.join(machines.ports)}"] if machines.ports else []
    undone += [f"apply {key}" for key in ("ssh_ranges", "port_ranges") if machines.setting(key)]
    if undone:
        pulumi.log.warn(
            f"skystack does not change the security group {group}, which it has not made, so it cannot "
            f"{' or '.join(undone)}. Do that in the group, or remove aws.security_group_name."
        )


class EfaNetwork:
    """Declares a placement group, EFA interfaces, and Elastic IPs where those need them."""

    def __init__(self, inputs: GraphInputs, tags: Tags, options: pulumi.ResourceOptions) -> None:
        self._inputs, self._tags, self._options = inputs, tags, options
        machines = inputs.machines
        # A group stays in the zone of its first instance. It is free, and stays empty where a reservation is taken.
        name = f"skystack-group-{machines.zone or machines.region}"
        self._group = ec2.PlacementGroup(name, strategy="cluster", tags=tags, opts=options)
        self.shared = [self._group]
        self.addresses: list[ec2.Eip] = []

    def instance_properties(
        self, placement: PluginResource, group_id: pulumi.Output[str], guard: pulumi.Resource
    ) -> Mapping[str, Any]:
        """Returns the properties that decide an instance's network. Only a launch template can ask for EFA."""
        machines, after_guard = self._inputs.machines, pulumi.ResourceOptions(depends_on=[guard])
        if fast_network.needs_elastic_addresses(machines):
            options = self._options.merge(after_guard)
            names = (f"address-{rank}" for rank in range(machines.count))
            self.addresses = [ec2.Eip(name, domain="vpc", tags=self._tags, opts=options) for name in names]
        public = {} if self.addresses else self._public_address()
        interfaces: list[Any] = [
            {
                "network_card_index": card,
                "device_index": device,
                "interface_type": kind,
                "subnet_id": placement["subnetId"],
                "security_groups": [group_id],
                "delete_on_termination": "true",
                **public,
            }
            for card, device, kind in fast_network.interfaces(machines.instance_type)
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
        group = pulumi.Output.all(placement["isReserved"], placement["reservedGroup"], self._group.name)
        return {
            "launch_template": {"id": template.id, "version": "1"},
            "placement_group": group.apply(lambda known: (known[1] or None) if known[0] else known[2]),
        }

    def _public_address(self) -> dict[str, str]:
        """Returns the request for a public address. With several interfaces, AWS refuses even `false`."""
        machines = self._inputs.machines
        if len(fast_network.interfaces(machines.instance_type)) > 1:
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
