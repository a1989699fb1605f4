"""Where a cluster's instances are connected: its VPC, if it needs one of its own, and its security group."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import pulumi
from pulumi_aws import ec2

from skystack.clouds.aws.settings import listed
from skystack.clouds.common.settings import EVERYWHERE
from skystack.clouds.machines import Machines

Tags = Mapping[str, pulumi.Input[str]]


def own_vpc(zone_ids: Sequence[str], tags: Tags, options: pulumi.ResourceOptions) -> pulumi.Output[str]:
    """With a subnet in every zone, so that a move to another changes nothing here. Its id waits for all of it."""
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


def open_ports(machines: Machines) -> dict[tuple[int, int], list[str]]:
    """The ranges of addresses for each span of TCP ports. AWS refuses a rule that is given twice."""
    rules: dict[tuple[int, int], set[str]] = defaultdict(set)
    rules[22, 22].update(listed(machines, "ssh_ranges", EVERYWHERE))
    for span in machines.ports:
        first, _, last = span.partition("-")
        rules[int(first), int(last or first)].update(listed(machines, "port_ranges", EVERYWHERE))
    return {span: sorted(ranges) for span, ranges in rules.items()}


def firewall(
    machines: Machines, vpc_id: pulumi.Output[str], tags: Tags, options: pulumi.ResourceOptions
) -> ec2.SecurityGroup:
    between_nodes = ec2.SecurityGroupIngressArgs(protocol="-1", from_port=0, to_port=0, self=True)
    from_outside = [
        ec2.SecurityGroupIngressArgs(protocol="tcp", from_port=first, to_port=last, cidr_blocks=ranges)
        for (first, last), ranges in open_ports(machines).items()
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
