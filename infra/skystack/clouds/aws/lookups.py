"""Two resources that make nothing. They look things up once and keep the answers in the stack's state.

A program that looked them up on every run would move a live cluster to the newest image, or to another subnet.
"""

from skystack.clouds.aws import identity, images, places, reservations, settings
from skystack.clouds.aws.api import Json, Service
from skystack.clouds.common.errors import NOT_IN_REGION
from skystack.clouds.handler import Change, Handler, Properties
from skystack.errors import CloudError, InputError
from skystack.system.reporting import Reporter


class Network(Handler):
    """Inputs: account, region, vpcName. Outputs: vpcId, empty if the cluster needs a VPC of its own, and zoneIds."""

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        identity.require_account(inputs["account"], "The cluster")
        vpc = places.vpc(inputs["region"], inputs["vpcName"] or None)
        if vpc is None:
            reporter.note(f"{inputs['region']} has no default VPC, so the cluster gets one of its own.")
        return vpc or "own", inputs | {"vpcId": vpc or "", "zoneIds": sorted(places.zones(inputs["region"]))}


class Site(Handler):
    """Outputs: imageId, subnetId, reservationId, isCapacityBlock. They change only when the nodes are replaced.

    With a networkTier also isReserved, and reservedGroup, the placement group of the reservation if it has one.
    """

    DECIDING = ("zone", "instanceType", "isSpot", "image", "networkTier")

    def diff(self, state: Properties, inputs: Properties, reporter: Reporter) -> Change:
        return Change([key for key in self.DECIDING if inputs.get(key) != state.get(key)])

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        return "site", _resolved(inputs, reporter)

    def update(self, resource_id: str, state: Properties, inputs: Properties, reporter: Reporter) -> Properties:
        return _resolved(inputs, reporter, held=state["reservationId"])


def _resolved(inputs: Properties, reporter: Reporter, held: str = "") -> Properties:
    identity.require_account(inputs["account"], "The cluster")
    region = inputs["region"]
    zone = places.zone_name(region, inputs["zone"]) if inputs["zone"] else None
    reservation = _reservation(inputs, zone, held, reporter)
    if reservation:
        reporter.note(f"Taking the capacity reservation {reservation['CapacityReservationId']}.")
    if inputs["lacksDriver"] and not inputs["image"]:
        reporter.warn(f"The default image has no driver for a {inputs['instanceType']}. Name one that has in image_id.")
    if inputs.get("networkTier"):
        taken = reservation or _open_reservation(inputs, zone)
        group = taken.get("PlacementGroupArn", "").partition("placement-group/")[2]
        inputs = inputs | {"isReserved": bool(taken), "reservedGroup": group}
    return inputs | {
        "imageId": _image(inputs),
        "subnetId": places.subnet(region, inputs["vpcId"], zone, is_private=inputs["isPrivate"]),
        "reservationId": reservation.get("CapacityReservationId", ""),
        "isCapacityBlock": reservation.get("ReservationType") == "capacity-block",
    }


def _reservation(inputs: Properties, zone: str | None, held: str, reporter: Reporter) -> Json:
    """A named one that takes all the nodes. `held` is full of the very nodes that are being replaced."""
    if inputs["isSpot"] or not inputs["reservations"]:
        return {}
    count, cramped = inputs.get("count", 1), []
    for item in reservations.active(inputs["region"]):
        name, room = item["CapacityReservationId"], item["AvailableInstanceCount"]
        if name in inputs["reservations"] and reservations.fits(item, inputs["instanceType"], zone):
            if room >= count or (name == held and item["TotalInstanceCount"] >= count):
                return item
            cramped.append(f"The reservation {name} has room for {room} of {count:g} nodes, so it is not asked for.")
    for line in cramped:
        reporter.warn(line)
    return {}


def _open_reservation(inputs: Properties, zone: str | None) -> Json:
    """One that the nodes take unasked, unless they are in another placement group."""
    if inputs["isSpot"] or not settings.current().get("prioritize_reservations"):
        return {}
    for item in reservations.active(inputs["region"]):
        is_open = item.get("InstanceMatchCriteria") == "open"
        has_room = item["AvailableInstanceCount"] >= inputs.get("count", 1)
        if is_open and has_room and reservations.fits(item, inputs["instanceType"], zone):
            return item
    return {}


def _image(inputs: Properties) -> str:
    region, image_id = inputs["region"], inputs["image"]
    if not image_id:
        name = images.parameter(inputs["hasGpu"], inputs["arch"])
        image_id = Service("ssm", region).call("get_parameter", Name=name)["Parameter"]["Value"]
    found = Service("ec2", region).listing("describe_images", "Images", ImageIds=[image_id])
    if not found:
        raise CloudError(f"{NOT_IN_REGION}: {region} has no image {image_id} that this account may use.")
    image = found[0]
    if image["Architecture"] != inputs["arch"]:
        raise InputError(
            f"image_id: {image_id} is for {image['Architecture']}, and {inputs['instanceType']} is {inputs['arch']}."
        )
    roots = (item for item in image["BlockDeviceMappings"] if item["DeviceName"] == image["RootDeviceName"])
    needed = max((root.get("Ebs", {}).get("VolumeSize", 0) for root in roots), default=0)
    if needed > inputs["diskSize"]:
        raise InputError(f"disk_size: the image {image_id} needs {needed} GB, and the task gives {inputs['diskSize']}.")
    return str(image_id)
