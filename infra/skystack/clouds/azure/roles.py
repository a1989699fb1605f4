"""The roles of a cluster's own identity, above all the one with which its nodes deallocate and delete its VMs."""

import json
import time
import uuid
from collections.abc import Callable

from skystack.clouds import cluster_tags
from skystack.clouds.azure import api, errors, on_node, permissions, tags
from skystack.clouds.common.errors import ignore
from skystack.clouds.common.http import Json
from skystack.clouds.model import ClusterRef

# All that the cluster's custom role allows.
ACTIONS = [*on_node.RIGHTS.values(), "Microsoft.Authorization/permissions/read"]
# The narrowest built-in role that has those. Its id is the same everywhere.
VM_CONTRIBUTOR = "9980e02c-c2be-4d73-94e8-173b1dc7cf3c"
# Desktop Virtualization Power On Off Contributor, which may deallocate a VM and neither make nor delete one.
POWER_ROLE = "40c5ff49-9181-41f8-ae61-143b0e78555e"
STORAGE_ACCOUNTS = "/providers/Microsoft.Storage/storageAccounts"


def identity_id(cluster: ClusterRef) -> str:
    return f"{tags.group_id(cluster)}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/nodes"


def principal_of(cluster: ClusterRef) -> str | None:
    identity = api.find(identity_id(cluster))
    return str(identity["properties"]["principalId"]) if identity else None


def assignments(scope: str, principal: str) -> list[Json]:
    """Lists a principal's role assignments at, above and below a scope."""
    return api.listing(scope + tags.ASSIGNMENTS, {"$filter": f"principalId eq '{principal}'"})


def can_end(cluster: ClusterRef, principal: str) -> bool:
    """Returns whether the identity has a role for autostop and a lifetime."""
    found = assignments(tags.group_id(cluster), principal)
    return any(not item["properties"]["roleDefinitionId"].lower().endswith(POWER_ROLE) for item in found)


def assign(scope: str, principal: str, role: str, *, is_wanted: bool) -> None:
    """Creates or deletes a role assignment. Its name follows from what it assigns, so nothing is remembered."""
    name = uuid.uuid5(uuid.NAMESPACE_URL, f"{scope} {principal} {role}".lower())
    path = f"{scope}{tags.ASSIGNMENTS}/{name}"
    if not is_wanted:
        api.ask("DELETE", path)
        return
    # Without the type, Azure refuses an identity that is too new to be known everywhere.
    given = {"roleDefinitionId": role, "principalId": principal, "principalType": "ServicePrincipal"}
    api.ask("PUT", path, absences=("RoleAssignmentExists",), body={"properties": given})


def revoke_all(cluster: ClusterRef) -> None:
    """Deletes the identity's roles on containers, which would outlast it. Skips those that the caller may not."""
    with ignore(*errors.DENIALS, "ScopeLocked"):
        if principal := principal_of(cluster):
            for item in assignments(f"/subscriptions/{cluster.account}", principal):
                if STORAGE_ACCOUNTS.lower() in item["id"].lower():
                    api.ask("DELETE", item["id"])


def ensure(cluster: ClusterRef) -> bool:
    """Gives the identity the narrowest role that the caller can, unless it has one. Returns whether it has one now."""
    if not (principal := principal_of(cluster)):
        raise api.AzureError(
            f"the identity of {cluster.name}", {"code": "ResourceNotFound", "message": "It is not listed."}
        )
    group = tags.group_id(cluster)
    if can_end(cluster, principal):
        return True
    allowed = permissions.of_caller()
    if not allowed.allow(permissions.ASSIGN_ROLES):
        return False
    definitions = f"/subscriptions/{cluster.account}{tags.ROLES}"
    # A condition on the caller's own role can forbid what its permissions list, so each step may still be refused.
    if allowed.allow(*permissions.DEFINE_ROLES):
        # Each attempt has another identity, so no id is used again that Azure may still know as deleted.
        custom = f"{definitions}/{uuid.uuid5(uuid.NAMESPACE_URL, f'{group} {principal}')}"
        if _is_accepted(lambda: _define(cluster, custom)) and _is_accepted(
            lambda: _assign_when_known(group, principal, custom)
        ):
            return True
    return _is_accepted(lambda: _assign_when_known(group, principal, f"{definitions}/{VM_CONTRIBUTOR}"))


def allow_deallocation(cluster: ClusterRef, principal: str) -> None:
    """Lets the identity deallocate a VM whose guest powers off, if the caller can.

    A custom role would be narrower, but only somebody who may delete one could then finish the teardown.
    """
    role = f"/subscriptions/{cluster.account}{tags.ROLES}/{POWER_ROLE}"
    if permissions.of_caller().allow(permissions.ASSIGN_ROLES):
        _is_accepted(lambda: _assign_when_known(tags.group_id(cluster), principal, role))


def delete(cluster: ClusterRef, role: str) -> None:
    """Deletes a custom role, and any assignment of it that has outlasted the group."""
    try:
        api.ask("DELETE", role)
    except api.AzureError as error:
        if error.code != "RoleDefinitionHasAssignments":
            raise
        for item in api.listing(f"/subscriptions/{cluster.account}{tags.ASSIGNMENTS}"):
            if item["properties"]["roleDefinitionId"].lower() == role.lower():
                api.ask("DELETE", item["id"])
        api.ask("DELETE", role)


def _define(cluster: ClusterRef, role: str) -> None:
    """Creates the custom role. It belongs to the subscription, so that it can be found when the group is gone."""
    own_tags = {**cluster_tags.of(cluster), cluster_tags.REGION: cluster.placements[-1].region}
    definition = {
        "roleName": f"{tags.role_prefix(cluster.id)}{cluster.created_at}",
        "type": "CustomRole",
        "description": json.dumps(own_tags, sort_keys=True),
        "assignableScopes": [f"/subscriptions/{cluster.account}"],
        "permissions": [{"actions": ACTIONS}],
    }
    api.ask("PUT", role, absences=(), body={"properties": definition})


def _assign_when_known(group: str, principal: str, role: str) -> None:
    """Assigns a role, retrying until Azure knows a role or an identity that has just been made."""
    deadline, pause = time.monotonic() + errors.PROPAGATION_DELAY, 1
    while True:
        try:
            return assign(group, principal, role, is_wanted=True)
        except api.AzureError as error:
            if error.code not in errors.TOO_NEW or time.monotonic() > deadline:
                raise
        time.sleep(pause)
        pause = min(pause * 2, 15)


def _is_accepted(request: Callable[[], None]) -> bool:
    """Makes a request, and returns False if a missing permission, a limit or a policy forbids it."""
    with ignore(*errors.DENIALS, "RoleDefinitionLimitExceeded", "RequestDisallowedByPolicy"):
        request()
        return True
    return False
