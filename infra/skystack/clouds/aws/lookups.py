"""Looks up a cluster's VPC, subnet, image and reservation, once, for its stack's state."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from skystack.clouds.aws import hardware, identity, reservations, settings, tags
from skystack.clouds.aws.api import Json, Service
from skystack.clouds.common.errors import NOT_IN_REGION, NOT_IN_ZONE, ignore
from skystack.clouds.common.lookups import (
    NodeLookup,
    NotFoundError,
    Reservation,
    check_image,
    choose_reservation,
    patiently,
)
from skystack.clouds.handler import Handler, Properties
from skystack.errors import CloudError
from skystack.system.reporting import Reporter


class NetworkLookup(Handler):
    """Finds the VPC, and the security group if one is named.

    Inputs: account, region, vpcName, and perhaps subnetNames, groupName and mayBeNew. Outputs: zoneIds, groupId, and
    vpcId, which is empty if the cluster needs its own VPC.
    """

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        identity.identify().require_account(inputs["account"], "The cluster")
        named = inputs["vpcName"] or None, inputs.get("subnetNames", ()), inputs.get("groupName")
        vpc, group = patiently(lambda: find_network(inputs["region"], *named), inputs, reporter)
        if vpc is None:
            reporter.note(f"{inputs['region']} has no default VPC, so the cluster gets one of its own.")
        return vpc or "own", inputs | {
            "vpcId": vpc or "",
            "groupId": group or "",
            "zoneIds": sorted(list_zones(inputs["region"])),
        }


class AwsNodeLookup(NodeLookup):
    """Finds the nodes' image, subnet and reservation.

    Outputs: imageId, subnetId, reservationId, isCapacityBlock. With a networkTier also isReserved, and reservedGroup,
    which is the reservation's placement group if it has one.
    """

    replacing_inputs = ("zone", "instanceType", "isSpot", "image", "networkTier")

    def look_up(self, inputs: Properties, previous: Properties, reporter: Reporter) -> Properties:
        identity.identify().require_account(inputs["account"], "The cluster")
        region = inputs["region"]
        zone = zone_name(region, inputs["zone"]) if inputs["zone"] else None
        reservation = _reservation(inputs, zone, previous.get("reservationId"), reporter)
        if reservation:
            reporter.note(f"Taking the capacity reservation {reservation['CapacityReservationId']}.")
        if inputs["lacksDriver"] and not inputs["image"]:
            reporter.warn(
                f"The default image has no driver for a {inputs['instanceType']}. Name one that has in image_id."
            )
        outputs: Properties = {}
        if inputs.get("networkTier"):
            taken = reservation or _open_reservation(inputs, zone)
            group = taken.get("PlacementGroupArn", "").partition("placement-group/")[2]
            outputs = {"isReserved": bool(taken), "reservedGroup": group}
        return outputs | {
            "imageId": _image(inputs),
            "subnetId": _subnet(inputs, zone or reservation.get("AvailabilityZone"), reporter),
            "reservationId": reservation.get("CapacityReservationId", ""),
            "isCapacityBlock": reservation.get("ReservationType") == "capacity-block",
        }


def _subnet(inputs: Properties, zone: str | None, reporter: Reporter) -> str:
    region, names = inputs["region"], inputs.get("subnetNames", ())
    zones = [zone] if zone else _zones_with(region, inputs["instanceType"]) if inputs.get("mayBeNew") else ()
    find = partial(find_subnet, region, inputs["vpcId"], zones, names, is_private=inputs["isPrivate"])
    if inputs.get("mayBeNew") and inputs["isPrivate"]:
        # A subnet without a way out will do, but only once no better one can be expected.
        with suppress(NotFoundError):
            return patiently(partial(find, needs_nat=True), inputs, reporter)
        return find()
    return patiently(find, inputs, reporter)


def _zones_with(region: str, instance_type: str) -> list[str]:
    """Lists the zones that offer an instance type. Empty if the caller may not ask."""
    asked = {"LocationType": "availability-zone", "Filters": tags.filters({"instance-type": instance_type})}
    with ignore("UnauthorizedOperation"):
        offerings = Service("ec2", region).listing("describe_instance_type_offerings", "InstanceTypeOfferings", **asked)
        return sorted(item["Location"] for item in offerings)
    return []


def _reservation(inputs: Properties, zone: str | None, current: str | None, reporter: Reporter) -> Json:
    """Returns a reservation named in the config file that takes all the nodes, or {}."""
    if inputs["isSpot"] or not inputs["reservations"]:
        return {}
    candidates = [
        Reservation(name, item["AvailableInstanceCount"], item["TotalInstanceCount"], name == current, item)
        for item in reservations.active(inputs["region"])
        if (name := item["CapacityReservationId"]) in inputs["reservations"]
        and reservations.fits(item, inputs["instanceType"], zone)
    ]
    return choose_reservation(candidates, inputs, reporter)


def _open_reservation(inputs: Properties, zone: str | None) -> Json:
    """Returns a reservation that the nodes will take unasked unless they are in another placement group, or {}."""
    if inputs["isSpot"] or not settings.SECTION.current().get("prioritize_reservations"):
        return {}
    for item in reservations.active(inputs["region"]):
        is_open = item.get("InstanceMatchCriteria") == "open"
        has_room = item["AvailableInstanceCount"] >= inputs.get("count", 1)
        if is_open and has_room and reservations.fits(item, inputs["instanceType"], zone):
            return item
    return {}


def _image(inputs: Properties) -> str:
    """Returns the image's id, after checking that the nodes can boot it."""
    region, image_id = inputs["region"], inputs["image"]
    if not image_id:
        name = hardware.image_parameter(inputs["hasGpu"], inputs["arch"])
        image_id = Service("ssm", region).call("get_parameter", Name=name)["Parameter"]["Value"]
    found = Service("ec2", region).listing("describe_images", "Images", ImageIds=[image_id])
    if not found:
        raise CloudError(f"{NOT_IN_REGION}: {region} has no image {image_id} that this account may use.")
    image = found[0]
    roots = (item for item in image["BlockDeviceMappings"] if item["DeviceName"] == image["RootDeviceName"])
    needed = max((root.get("Ebs", {}).get("VolumeSize", 0) for root in roots), default=0)
    check_image(image_id, image["Architecture"], needed, inputs)
    return str(image_id)


def list_zones(region: str) -> dict[str, str]:
    """Maps each zone's id, which is the same for everybody, to the name that it has in this account."""
    listed = Service("ec2", region).listing("describe_availability_zones", "AvailabilityZones")
    regular = (zone for zone in listed if zone.get("ZoneType", "availability-zone") == "availability-zone")
    return {zone["ZoneId"]: zone["ZoneName"] for zone in regular}


def zone_name(region: str, zone: str) -> str:
    """Returns this account's name for a zone that is given by id or by name."""
    known = list_zones(region)
    if zone not in (*known, *known.values()):
        raise CloudError(f"{NOT_IN_ZONE}: this account has no zone {zone}. It has {', '.join(sorted(known.values()))}.")
    return known.get(zone, zone)


def find_network(
    region: str, vpc_name: str | None, subnet_names: Collection[str], group_name: str | None
) -> tuple[str | None, str | None]:
    """Returns the ids of the VPC and of the named security group. Named subnets imply their VPC."""
    ec2 = Service("ec2", region)
    if subnet_names and not vpc_name:
        vpcs = sorted({item["VpcId"] for item in _named(ec2.listing("describe_subnets", "Subnets"), subnet_names)})
        if not vpcs:
            raise NotFoundError(f"{NOT_IN_REGION}: {region} has no subnet named {' or '.join(subnet_names)}.")
        if len(vpcs) > 1:
            raise CloudError(f"aws.subnet_names names subnets of several VPCs: {', '.join(vpcs)}. Set aws.vpc_name.")
        (vpc_name,) = vpcs
    vpc = find_vpc(region, vpc_name)
    if not group_name:
        return vpc, None
    in_vpc = tags.filters({"vpc-id": vpc or ""})
    for group in ec2.listing("describe_security_groups", "SecurityGroups", Filters=in_vpc) if vpc else ():
        if group_name in (group["GroupName"], group["GroupId"]):
            return vpc, group["GroupId"]
    raise NotFoundError(f"{NOT_IN_REGION}: {vpc or 'the default VPC'} in {region} has no security group {group_name}.")


def _named(subnets: Sequence[Json], names: Collection[str]) -> list[Json]:
    return [item for item in subnets if not names or item["SubnetId"] in names or tags.value(item, "Name") in names]


def find_vpc(region: str, name: str | None) -> str | None:
    """Returns the id of the VPC with this name or id. Without a name, returns the default VPC's if there is one."""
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
        raise NotFoundError(f"{NOT_IN_REGION}: {region} has no VPC named {name}.")
    return next(iter(ids), None)


def find_subnet(
    region: str,
    vpc_id: str,
    zones: Collection[str],
    names: Collection[str],
    *,
    is_private: bool,
    needs_nat: bool = False,
) -> str:
    """Returns the id of the subnet for the nodes. `zones` and `names` narrow the choice unless they are empty."""
    ec2, in_vpc = Service("ec2", region), tags.filters({"vpc-id": vpc_id})
    subnets = _named(ec2.listing("describe_subnets", "Subnets", Filters=in_vpc), names)
    tables = ec2.listing("describe_route_tables", "RouteTables", Filters=in_vpc)
    if chosen := choose_subnet(subnets, tables, zones, is_private=is_private, needs_nat=needs_nat):
        return chosen
    which = f"subnet named {' or '.join(names)}" if names else "subnet"
    if needs_nat or not is_private:
        which += f" with a route to {'a NAT' if needs_nat else 'an internet'} gateway"
    advice = "" if is_private else " For private subnets, set aws.use_internal_ips."
    raise NotFoundError(f"{NOT_IN_ZONE}: {vpc_id} has no {which} in {' or '.join(zones) or region}.{advice}")


def choose_subnet(
    subnets: Sequence[Json],
    tables: Sequence[Json],
    zones: Collection[str],
    *,
    is_private: bool,
    needs_nat: bool = False,
) -> str | None:
    """Picks the best subnet. A node without a public address needs a private one with a route to the internet."""
    routes = {
        "main" if link.get("Main") else link.get("SubnetId"): table["Routes"]
        for table in tables
        for link in table.get("Associations", ())
    }

    def default_routes(item: Json) -> list[Json]:
        own = routes.get(item["SubnetId"], routes.get("main", ()))
        return [r for r in own if r.get("DestinationCidrBlock") == "0.0.0.0/0" and r.get("State") != "blackhole"]

    def is_public(item: Json) -> bool:
        return any(route.get("GatewayId", "").startswith("igw-") for route in default_routes(item))

    def order(item: Json) -> tuple[bool, bool, bool, bool, int, str]:
        free, is_default = item["AvailableIpAddressCount"], item.get("DefaultForAz")
        return not free, is_public(item), not default_routes(item), not is_default, -free, item["SubnetId"]

    here = (item for item in subnets if not zones or item["AvailabilityZone"] in zones)
    # An Outpost's subnet has the name of its parent zone, and is on the customer's own rack.
    ordinary = (item for item in here if not (item.get("Ipv6Native") or item.get("OutpostArn")))
    usable = sorted((item for item in ordinary if is_private or is_public(item)), key=order)
    if needs_nat:
        usable = [item for item in usable if default_routes(item) and not is_public(item)]
    return usable[0]["SubnetId"] if usable else None
