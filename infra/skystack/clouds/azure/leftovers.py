"""Finds what a cluster has in a subscription besides its VMs: its resource group, what is in it, and its role."""

from skystack.clouds.azure import api, tags
from skystack.clouds.common.http import Json
from skystack.clouds.model import ClusterRef, Leftover
from skystack.system.parallel import in_parallel

# A node's own parts. The rest of the group's contents are free of charge, and go with it.
PARTS = {tags.DISKS: "disk", tags.INTERFACES: "network interface", tags.ADDRESSES: "public address"}
# Each of these names what a part is attached to.
HOLDERS = ("managedBy", "virtualMachine", "ipConfiguration")


def of_cluster(cluster: ClusterRef) -> dict[Leftover, bool]:
    """Maps each leftover to whether it can be deleted now."""
    found: dict[Leftover, bool] = {}
    if group := api.find(group_id := tags.group_id(cluster)):
        listings = in_parallel(api.listing, [group_id + path for path in PARTS])
        for kind, items in zip(PARTS.values(), listings, strict=True):
            found |= {Leftover(kind, item["id"]): _is_free(item) and _is_free(group) for item in items}
        found[Leftover("resource group", group_id, is_shared=True)] = _is_free(group)
    for role in custom_roles(cluster.account):
        if role["properties"]["roleName"].startswith(tags.role_prefix(cluster.id)):
            role_id = f"/subscriptions/{cluster.account}{tags.ROLES}/{role['name']}"
            # It cannot go while it is assigned, and its assignment goes with the group.
            found[Leftover("role", role_id, is_shared=True)] = not group
    return found


def custom_roles(subscription: str) -> list[Json]:
    return api.listing(f"/subscriptions/{subscription}{tags.ROLES}", {"$filter": "type eq 'CustomRole'"})


def _is_free(item: Json) -> bool:
    """Returns whether a resource is neither attached to anything nor already being deleted."""
    facts = item | item.get("properties", {})
    return facts.get("provisioningState") != "Deleting" and not any(map(facts.get, HOLDERS))
