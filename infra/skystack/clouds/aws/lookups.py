"""Looks up a cluster's VPC, subnet, image and reservation, once, for its stack's state."""

from collections.abc import Sequence

from skystack.clouds.aws import hardware, identity, reservations, settings, tags
from skystack.clouds.aws.api import Json, Service
from skystack.clouds.common.errors import NOT_IN_REGION, NOT_IN_ZONE
from skystack.clouds.common.lookups import NodeLookup, Reservation, check_image, choose_reservation
from skystack.clouds.handler import Handler, Properties
from skystack.errors import CloudError
from skystack.system.reporting import Reporter


class NetworkLookup(Handler):
    """Finds the VPC.

    Inputs: account, region, vpcName. Outputs: zoneIds, and vpcId, which is empty if the cluster needs its own VPC.
    """

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        identity.identify().require_account(inputs["account"], "The cluster")
        vpc = find_vpc(inputs["region"], inputs["vpcName"] or None)
        if vpc is None:
            reporter.note(f"{inputs['region']} has no default VPC, so the cluster gets one of its own.")
        return vpc or "own", inputs | {"vpcId": vpc or "", "zoneIds": sorted(list_zones(inputs["region"]))}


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
            "subnetId": find_subnet(region, inputs["vpcId"], zone, is_private=inputs["isPrivate"]),
            "reservationId": reservation.get("CapacityReservationId", ""),
            "isCapacityBlock": reservation.get("ReservationType") == "capacity-block",
        }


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
        raise CloudError(f"{NOT_IN_REGION}: {region} has no VPC named {name}.")
    return next(iter(ids), None)


def find_subnet(region: str, vpc_id: str, zone: str | None, *, is_private: bool) -> str:
    """Returns the id of the subnet for the nodes. `zone` is a name."""
    ec2, in_vpc = Service("ec2", region), tags.filters({"vpc-id": vpc_id})
    subnets = ec2.listing("describe_subnets", "Subnets", Filters=in_vpc)
    tables = ec2.listing("describe_route_tables", "RouteTables", Filters=in_vpc)
    if chosen := choose_subnet(subnets, tables, zone, is_private=is_private):
        return chosen
    which = "subnet" if is_private else "subnet with a route to an internet gateway"
    advice = "" if is_private else " For private subnets, set aws.use_internal_ips."
    raise CloudError(f"{NOT_IN_ZONE}: {vpc_id} has no {which} in {zone or region}.{advice}")


def choose_subnet(subnets: Sequence[Json], tables: Sequence[Json], zone: str | None, *, is_private: bool) -> str | None:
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

    here = (item for item in subnets if zone in (None, item["AvailabilityZone"]))
    # An Outpost's subnet has the name of its parent zone, and is on the customer's own rack.
    ordinary = (item for item in here if not (item.get("Ipv6Native") or item.get("OutpostArn")))
    usable = sorted((item for item in ordinary if is_private or is_public(item)), key=order)
    return usable[0]["SubnetId"] if usable else None
