"""Two resources that make nothing. They look things up once and keep the answers in the stack's state.

A program that looked them up on every run would move a live cluster to the newest image, or to another zone.
"""

from skystack.clouds.common.http import Json
from skystack.clouds.gcp import compute, os_login, permissions, places, reservations, settings
from skystack.clouds.gcp.api import COMPUTE
from skystack.clouds.handler import Change, Handler, Properties
from skystack.errors import InputError
from skystack.system.reporting import Reporter

ARCHITECTURES = {"X86_64": "x86_64", "ARM64": "arm64"}


class Network(Handler):
    """Inputs: project, region, vpcName, osLogin. Outputs: network and subnet, empty if the cluster needs its own."""

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        project, region = inputs["project"], inputs["region"]
        # Plain `pulumi up` has no preflight, and no instance is made before this lookup.
        permissions.require(project, makes_account=False)
        if not inputs["osLogin"] and os_login.is_on(COMPUTE.call("GET", f"projects/{project}")):
            raise InputError(os_login.UNDECIDED)
        network, subnet = places.subnet(project, region, inputs["vpcName"] or None) or ("", "")
        if not network:
            reporter.note(f"{project} has no default network in {region}, so the cluster gets one of its own.")
        return network or "own", inputs | {"network": network, "subnet": subnet}


class Site(Handler):
    """Outputs: zoneName, imagePath, reservation, isBound. They change only when the nodes are replaced.

    With a networkTier also isReserved, and reservedPolicy, the placement policy of the reservation if it has one.
    """

    DECIDING = ("zone", "instanceType", "gpu", "gpuCount", "isSpot", "image", "networkTier")

    def diff(self, state: Properties, inputs: Properties, reporter: Reporter) -> Change:
        return Change([key for key in self.DECIDING if inputs.get(key) != state.get(key)])

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        return "site", _resolved(inputs, reporter)

    def update(self, resource_id: str, state: Properties, inputs: Properties, reporter: Reporter) -> Properties:
        return _resolved(inputs, reporter, held=state["reservation"])


def _resolved(inputs: Properties, reporter: Reporter, held: str = "") -> Properties:
    kind, gpu = inputs["instanceType"], inputs["gpu"] or None
    zone = places.zone(inputs["project"], inputs["region"], inputs["zone"] or None, kind, gpu)
    taken = _reservation(inputs, zone, held, reporter)
    if taken:
        reporter.note(f"Taking the reservation {taken['name']}.")
    if inputs["lacksDriver"]:
        reporter.warn(f"The default image's driver may not work with {gpu}. Name one that does in image_id.")
    if inputs.get("networkTier"):
        used = taken or _open_reservation(inputs, zone)
        policy = next(map(compute.path_of, used.get("resourcePolicies", {}).values()), "")
        inputs = inputs | {"isReserved": bool(used), "reservedPolicy": policy}
    return inputs | {
        "zoneName": zone,
        "imagePath": _image(inputs),
        # An open reservation refuses to be asked for by name, and is taken anyway.
        "reservation": taken["target"] if taken.get("specificReservationRequired") else "",
        "isBound": taken.get("deploymentType") == "DENSE",
    }


def _fitting(listed: list[Json], inputs: Properties, zone: str) -> list[Json]:
    needs = zone, inputs["instanceType"], inputs["gpu"] or None, inputs["gpuCount"]
    return [item for item in listed if reservations.fits(item, *needs)]


def _reservation(inputs: Properties, zone: str, held: str, reporter: Reporter) -> Json:
    """A named one that takes all the nodes. `held` is full of the very nodes that are being replaced."""
    if inputs["isSpot"]:
        return {}
    count = inputs.get("count", 1)
    named = _fitting(reservations.named(inputs["project"], inputs["reservations"], [inputs["region"]]), inputs, zone)
    for item in named:
        if (reservations.size(item) if item["target"] == held else reservations.room(item)) >= count:
            return item
    for item in named:
        room = f"has room for {reservations.room(item)} of {count:g} nodes"
        reporter.warn(f"The reservation {item['name']} {room}, so it is not asked for.")
    return {}


def _open_reservation(inputs: Properties, zone: str) -> Json:
    """One that the nodes take unasked, unless they have another placement policy."""
    if inputs["isSpot"] or not settings.current().get("prioritize_reservations"):
        return {}
    found = _fitting(reservations.open_ones(inputs["project"], [inputs["region"]]), inputs, zone)
    return next((item for item in found if reservations.room(item) >= inputs.get("count", 1)), {})


def _image(inputs: Properties) -> str:
    if not (image := COMPUTE.find(inputs["image"])):
        raise InputError(f"image_id: there is no image {inputs['image']}.")
    name, needed = image["name"], int(image.get("diskSizeGb", 0))
    if (arch := ARCHITECTURES.get(image.get("architecture", ""), inputs["arch"])) != inputs["arch"]:
        raise InputError(f"image_id: {name} is for {arch}, and {inputs['instanceType']} is {inputs['arch']}.")
    if needed > inputs["diskSize"]:
        raise InputError(f"disk_size: the image {name} needs {needed} GB, and the task gives {inputs['diskSize']}.")
    return compute.path_of(image["selfLink"])
