"""Finds a zone, a network and a subnet in a project."""

import re
from collections.abc import Sequence

from skystack.clouds.common.errors import NOT_IN_REGION, NOT_IN_ZONE
from skystack.clouds.common.http import DeniedError, Json
from skystack.clouds.gcp import compute
from skystack.clouds.gcp.api import COMPUTE
from skystack.clouds.gcp.errors import ZONE_DENIED
from skystack.errors import CloudError


def region(project: str, name: str) -> Json:
    if found := COMPUTE.find(f"projects/{project}/regions/{name}"):
        return found
    raise CloudError(f"{NOT_IN_REGION}: {project} has no region {name}.")


def zone(project: str, region_name: str, named: str | None, instance_type: str, gpu: str | None) -> str:
    """The named one, or else the region's first, if it has the machine type and the GPU to attach."""
    needs = [f"machineTypes/{instance_type}", *[f"acceleratorTypes/{gpu}"] * bool(gpu)]
    for name in [named] if named else sorted(map(compute.last, region(project, region_name)["zones"])):
        try:
            if all(COMPUTE.find(f"projects/{project}/zones/{name}/{need}") for need in needs):
                return name
        except DeniedError as error:
            if named or not re.search(ZONE_DENIED, str(error)):
                raise
    raise CloudError(f"{NOT_IN_ZONE}: {named or region_name} has no {' with '.join(map(compute.last, needs))}.")


def subnet(project: str, region_name: str, vpc_name: str | None) -> tuple[str, str] | None:
    """The paths of a network and its subnet. None where no network is named and the default one will not do."""
    network = f"projects/{project}/global/networks/{vpc_name or 'default'}"
    if chosen := choose_subnet(
        COMPUTE.listing(f"projects/{project}/regions/{region_name}/subnetworks", "items"), network
    ):
        return network, chosen
    if not vpc_name:
        return None
    if not COMPUTE.find(network):
        raise CloudError(f"gcp.vpc_name: {project} has no network {vpc_name}.")
    raise CloudError(f"{NOT_IN_REGION}: the network {vpc_name} has no subnet for instances in {region_name}.")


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
