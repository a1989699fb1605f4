"""Finds a zone, a VPC and a subnet in the caller's account."""

from collections.abc import Sequence

from skystack.clouds.aws import tags
from skystack.clouds.aws.api import Json, Service
from skystack.clouds.common.errors import NOT_IN_REGION, NOT_IN_ZONE
from skystack.errors import CloudError


def zones(region: str) -> dict[str, str]:
    """Each zone's id, which is the same for everybody, with the name that it has in this account."""
    listed = Service("ec2", region).listing("describe_availability_zones", "AvailabilityZones")
    regular = (zone for zone in listed if zone.get("ZoneType", "availability-zone") == "availability-zone")
    return {zone["ZoneId"]: zone["ZoneName"] for zone in regular}


def zone_name(region: str, zone: str) -> str:
    """`zone` is an id or a name."""
    known = zones(region)
    if zone not in (*known, *known.values()):
        raise CloudError(f"{NOT_IN_ZONE}: this account has no zone {zone}. It has {', '.join(sorted(known.values()))}.")
    return known.get(zone, zone)


def vpc(region: str, name: str | None) -> str | None:
    """The one with this name or id. Without a name the default one, if the region has one."""
    key = "is-default" if not name else "vpc-id" if name.startswith("vpc-") and name[4:].isalnum() else "tag:Name"
    ec2 = Service("ec2", region)
    found = ec2.listing("describe_vpcs", "Vpcs", Filters=tags.filters({key: name or "true"}))
    # A name may look like an id.
    if name and not found and key == "vpc-id":
        found = ec2.listing("describe_vpcs", "Vpcs", Filters=tags.filters({"tag:Name": name}))
    # A filter takes * and ? for wildcards.
    ids = sorted(item["VpcId"] for item in found if name in (None, item["VpcId"], tags.value(item, "Name")))
    if len(ids) > 1:
        raise CloudError(f"{region} has several VPCs named {name}: {', '.join(ids)}. Set aws.vpc_name to an id.")
    if name and not ids:
        raise CloudError(f"{NOT_IN_REGION}: {region} has no VPC named {name}.")
    return next(iter(ids), None)


def subnet(region: str, vpc_id: str, zone: str | None, *, is_private: bool) -> str:
    """`zone` is a name."""
    ec2, in_vpc = Service("ec2", region), tags.filters({"vpc-id": vpc_id})
    subnets = ec2.listing("describe_subnets", "Subnets", Filters=in_vpc)
    tables = ec2.listing("describe_route_tables", "RouteTables", Filters=in_vpc)
    if chosen := choose_subnet(subnets, tables, zone, is_private=is_private):
        return chosen
    which = "subnet" if is_private else "subnet with a route to an internet gateway"
    advice = "" if is_private else " For private subnets, set aws.use_internal_ips."
    raise CloudError(f"{NOT_IN_ZONE}: {vpc_id} has no {which} in {zone or region}.{advice}")


def choose_subnet(subnets: Sequence[Json], tables: Sequence[Json], zone: str | None, *, is_private: bool) -> str | None:
    """A node without a public address reaches the internet only from a private subnet with a way out."""
    routes = {
        "main" if link.get("Main") else link.get("SubnetId"): table["Routes"]
        for table in tables
        for link in table.get("Associations", ())
    }

    def ways_out(item: Json) -> list[Json]:
        own = routes.get(item["SubnetId"], routes.get("main", ()))
        return [r for r in own if r.get("DestinationCidrBlock") == "0.0.0.0/0" and r.get("State") != "blackhole"]

    def is_public(item: Json) -> bool:
        return any(route.get("GatewayId", "").startswith("igw-") for route in ways_out(item))

    def order(item: Json) -> tuple[bool, bool, bool, bool, int, str]:
        free = item["AvailableIpAddressCount"]
        return not free, is_public(item), not ways_out(item), not item.get("DefaultForAz"), -free, item["SubnetId"]

    here = (item for item in subnets if zone in (None, item["AvailabilityZone"]))
    # An Outpost's subnet has the name of its parent zone, and is on the customer's own rack.
    ordinary = (item for item in here if not (item.get("Ipv6Native") or item.get("OutpostArn")))
    usable = sorted((item for item in ordinary if is_private or is_public(item)), key=order)
    return usable[0]["SubnetId"] if usable else None
