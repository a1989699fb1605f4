"""Looks up a cluster's network, zone, image and reservation, once, for its stack's state."""

import re
from collections.abc import Collection, Sequence

from skystack.clouds.common.errors import NOT_IN_REGION, NOT_IN_ZONE
from skystack.clouds.common.http import DeniedError, Json
from skystack.clouds.common.lookups import (
    NodeLookup,
    NotFoundError,
    Reservation,
    check_image,
    choose_reservation,
    patiently,
)
from skystack.clouds.gcp import compute, os_login, permissions, reservations, settings
from skystack.clouds.gcp.api import COMPUTE
from skystack.clouds.gcp.errors import ZONE_DENIED
from skystack.clouds.handler import Handler, Properties
from skystack.errors import CloudError, InputError
from skystack.system.reporting import Reporter

ARCHITECTURES = {"X86_64": "x86_64", "ARM64": "arm64"}


class NetworkLookup(Handler):
    """Finds the network.

    Inputs: project, region, vpcName, osLogin, and perhaps subnetNames and mayBeNew. Outputs: network and subnet,
    both empty if the cluster needs its own.
    """

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        project, region = inputs["project"], inputs["region"]
        # Plain `pulumi up` has no preflight, and no instance is made before this lookup.
        permissions.require(project, makes_account=False)
        if not inputs["osLogin"] and os_login.is_on(COMPUTE.call("GET", f"projects/{project}")):
            raise InputError(os_login.UNDECIDED)
        named = inputs["vpcName"] or None, inputs.get("subnetNames", ())
        network, subnet = patiently(lambda: find_subnet(project, region, *named), inputs, reporter) or ("", "")
        if not network:
            reporter.note(f"{project} has no default network in {region}, so the cluster gets one of its own.")
        return network or "own", inputs | {"network": network, "subnet": subnet}


class GcpNodeLookup(NodeLookup):
    """Finds the nodes' zone, image and reservation.

    Outputs: zoneName, imagePath, reservation, isBound. With a networkTier also isReserved, and reservedPolicy, which
    is the reservation's placement policy if it has one.
    """

    replacing_inputs = ("zone", "instanceType", "gpu", "gpuCount", "isSpot", "image", "networkTier")

    def look_up(self, inputs: Properties, previous: Properties, reporter: Reporter) -> Properties:
        kind, gpu = inputs["instanceType"], inputs["gpu"] or None
        zone = find_zone(inputs["project"], inputs["region"], inputs["zone"] or None, kind, gpu)
        taken = _reservation(inputs, zone, previous.get("reservation"), reporter)
        if taken:
            reporter.note(f"Taking the reservation {taken['name']}.")
        if inputs["lacksDriver"]:
            reporter.warn(f"The default image's driver may not work with {gpu}. Name one that does in image_id.")
        outputs: Properties = {}
        if inputs.get("networkTier"):
            used = taken or _open_reservation(inputs, zone)
            policy = next(map(compute.path_of, used.get("resourcePolicies", {}).values()), "")
            outputs = {"isReserved": bool(used), "reservedPolicy": policy}
        return outputs | {
            "zoneName": zone,
            "imagePath": _image(inputs),
            # An open reservation refuses to be asked for by name, and is taken anyway.
            "reservation": taken["target"] if taken.get("specificReservationRequired") else "",
            "isBound": taken.get("deploymentType") == "DENSE",
        }


def _fitting(listed: list[Json], inputs: Properties, zone: str) -> list[Json]:
    needs = zone, inputs["instanceType"], inputs["gpu"] or None, inputs["gpuCount"]
    return [item for item in listed if reservations.fits(item, *needs)]


def _reservation(inputs: Properties, zone: str, current: str | None, reporter: Reporter) -> Json:
    """Returns a reservation named in the config file that takes all the nodes, or {}."""
    if inputs["isSpot"]:
        return {}
    named = _fitting(reservations.named(inputs["project"], inputs["reservations"], [inputs["region"]]), inputs, zone)
    candidates = [
        Reservation(item["name"], reservations.room(item), reservations.size(item), item["target"] == current, item)
        for item in named
    ]
    return choose_reservation(candidates, inputs, reporter)


def _open_reservation(inputs: Properties, zone: str) -> Json:
    """Returns a reservation that the nodes will take unasked unless they have another placement policy, or {}."""
    if inputs["isSpot"] or not settings.SECTION.current().get("prioritize_reservations"):
        return {}
    found = _fitting(reservations.open_ones(inputs["project"], [inputs["region"]]), inputs, zone)
    return next((item for item in found if reservations.room(item) >= inputs.get("count", 1)), {})


def _image(inputs: Properties) -> str:
    """Returns the image's path, after checking that the nodes can boot it."""
    if not (image := COMPUTE.find(inputs["image"])):
        raise InputError(f"image_id: there is no image {inputs['image']}.")
    arch = ARCHITECTURES.get(image.get("architecture", "")) or inputs["arch"]
    check_image(image["name"], arch, int(image.get("diskSizeGb", 0)), inputs)
    return compute.path_of(image["selfLink"])


def find_region(project: str, name: str) -> Json:
    if found := COMPUTE.find(f"projects/{project}/regions/{name}"):
        return found
    raise CloudError(f"{NOT_IN_REGION}: {project} has no region {name}.")


def find_zone(project: str, region_name: str, named: str | None, instance_type: str, gpu: str | None) -> str:
    """Returns the named zone, or else the region's first, that has the machine type and the GPU to attach."""
    needs = [f"machineTypes/{instance_type}", *([f"acceleratorTypes/{gpu}"] if gpu else [])]
    for name in [named] if named else sorted(map(compute.last, find_region(project, region_name)["zones"])):
        try:
            if all(COMPUTE.find(f"projects/{project}/zones/{name}/{need}") for need in needs):
                return name
        except DeniedError as error:
            if named or not re.search(ZONE_DENIED, str(error)):
                raise
    raise CloudError(f"{NOT_IN_ZONE}: {named or region_name} has no {' with '.join(map(compute.last, needs))}.")


def find_subnet(
    project: str, region_name: str, vpc_name: str | None, names: Collection[str] = ()
) -> tuple[str, str] | None:
    """Returns the paths of a network and its subnet, or None if none is named and the default network will not do."""
    for name in vpc_name or "", *names:
        if "/" in name and f"/projects/{project}/" not in f"/{name}":
            raise CloudError(f"{name} is not in the cluster's project, {project}. Shared VPC is not supported.")
    subnets = COMPUTE.listing(f"projects/{project}/regions/{region_name}/subnetworks", "items")
    if names:
        subnets = [
            s for s in subnets if any(s["selfLink"].endswith("/" + n[max(n.find("projects/"), 0) :]) for n in names)
        ]
        networks = sorted({compute.last(item["network"]) for item in subnets})
        if not networks:
            raise NotFoundError(f"{NOT_IN_REGION}: {region_name} has no subnet named {' or '.join(names)}.")
        if networks[1:] and not vpc_name:
            raise CloudError(
                f"gcp.subnet_names names subnets of several networks: {', '.join(networks)}. Set gcp.vpc_name."
            )
        vpc_name = vpc_name or networks[0]
    network = f"projects/{project}/global/networks/{compute.last(vpc_name or 'default')}"
    if chosen := choose_subnet(subnets, network):
        return network, chosen
    if not vpc_name:
        return None
    if not COMPUTE.find(network):
        raise NotFoundError(f"gcp.vpc_name: {project} has no network {vpc_name}.")
    which = f"subnet named {' or '.join(names)}" if names else "subnet"
    raise NotFoundError(f"{NOT_IN_REGION}: the network {vpc_name} has no {which} for instances in {region_name}.")


def choose_subnet(subnets: Sequence[Json], network: str) -> str | None:
    usable = (
        compute.path_of(item["selfLink"])
        for item in subnets
        if compute.path_of(item["network"]) == network
        # The others are kept for proxies, NAT and the like.
        and item.get("purpose", "PRIVATE") in ("PRIVATE", "PRIVATE_RFC_1918")
        and item.get("stackType") != "IPV6_ONLY"
    )
    return min(usable, key=lambda path: (compute.last(path) != compute.last(network), path), default=None)
