"""Finds out before Pulumi starts that a launch would fail. A VM that Azure refuses holds its interface for 180 s."""

from collections.abc import Sequence

from skystack.clouds.azure import api, auto_shutdown, credentials, errors, identity, permissions, settings
from skystack.clouds.common.http import Json
from skystack.clouds.machines import Machines
from skystack.clouds.model import LaunchFailure, Scope
from skystack.errors import CloudError
from skystack.system.parallel import in_parallel


def check(machines: Machines) -> LaunchFailure | None:
    try:
        identity.describe(may_remember=True)
    except CloudError as error:
        return errors.TABLE.classify_login(error)
    try:
        return _check_permissions(machines) or _check_named_resources(machines) or _check_size(machines)
    except CloudError:
        # It only saves time, so nobody needs the permission to ask.
        return None


def check_availability(machines: Machines, skus: Sequence[Json], usages: Sequence[Json]) -> LaunchFailure | None:
    """Checks the size and the quotas. A subscription that has never had a VM lists nothing, which proves nothing."""
    sizes = {sku["name"].lower(): sku for sku in skus if sku.get("resourceType") == "virtualMachines"}
    if not (size := sizes.get(machines.instance_type.lower())):
        return LaunchFailure(Scope.REGION, "the region does not have this size.", is_final=True) if sizes else None
    if restricted := [item for item in size.get("restrictions", ()) if item["type"] == "Location"]:
        cause = f"the subscription may not use this size here ({restricted[0].get('reasonCode')})."
        return LaunchFailure(Scope.REGION, cause, is_final=True)
    # Spot VMs of all families share one quota, and count against no other.
    counted = ["lowprioritycores"] if machines.use_spot else ["cores", size.get("family", "").lower()]
    needed = (machines.cpus or 1) * machines.count
    for usage in usages:
        # What is in use does not count, as it may be the very cluster that is to be replaced.
        if usage["name"]["value"].lower() in counted and (limit := int(usage["limit"])) < needed:
            name = usage["name"].get("localizedValue") or usage["name"]["value"]
            cause = f'the quota "{name}" is {limit} vCPUs, and this needs {needed:g}.'
            return LaunchFailure(Scope.QUOTA, cause, is_final=True)
    return None


def _check_permissions(machines: Machines) -> LaunchFailure | None:
    allowed = permissions.of_caller()
    problem = permissions.why_no_launch(allowed)
    if machines.ttl and not (problem or settings.named_identity(machines) or allowed.allow(permissions.ASSIGN_ROLES)):
        problem = auto_shutdown.why_not(machines.ttl, allowed)
    return LaunchFailure(Scope.CLOUD, problem, is_final=True, is_denial=True) if problem else None


def _check_size(machines: Machines) -> LaunchFailure | None:
    compute = f"/subscriptions/{credentials.subscription()}/providers/Microsoft.Compute"
    listings = [
        (f"{compute}/skus", {"$filter": f"location eq '{machines.region}'"}),
        (f"{compute}/locations/{machines.region}/usages", {}),
    ]
    return check_availability(machines, *in_parallel(lambda listing: api.listing(*listing), listings))


def _check_named_resources(machines: Machines) -> LaunchFailure | None:
    if (identity := settings.named_identity(machines)) and not api.find(identity):
        cause = f"azure.remote_identity: there is no managed identity {identity}."
        return LaunchFailure(Scope.EVERYTHING, cause, is_final=True)
    if subnet := machines.setting("subnet_id"):
        network_id, _, name = subnet.rsplit("/", 2)
        network = api.find(network_id)
        if not network or name.lower() not in (item["name"].lower() for item in network["properties"]["subnets"]):
            return LaunchFailure(Scope.EVERYTHING, f"azure.subnet_id: there is no subnet {subnet}.", is_final=True)
        if network["location"] != machines.region:
            return LaunchFailure(Scope.WHOLE_REGION, f"azure.subnet_id is in {network['location']}.", is_final=True)
    return None
