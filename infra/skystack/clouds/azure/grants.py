"""What a cluster's own identity may do in blob storage: a role on each container."""

import uuid
from collections.abc import Collection, Sequence

from skystack.clouds.azure import api, errors, permissions, tags
from skystack.clouds.buckets import BucketGrant
from skystack.clouds.common.http import Json
from skystack.clouds.model import ClusterRef
from skystack.task.buckets import Address

# Storage Blob Data Reader and Contributor, whose ids are the same everywhere.
READING, WRITING = "2a2b9908-6ea1-4ae2-8e65-a410df84e7d1", "ba92f5b4-2d11-453d-a403-e96b0029c9fe"
ACCOUNTS = "/providers/Microsoft.Storage/storageAccounts"


def identity_id(cluster: ClusterRef) -> str:
    return f"{tags.group_id(cluster)}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/nodes"


def principal_of(cluster: ClusterRef) -> str | None:
    """None if the cluster has no identity of its own."""
    identity = api.find(identity_id(cluster))
    return str(identity["properties"]["principalId"]) if identity else None


def assignments(scope: str, principal: str) -> list[Json]:
    """A principal's role assignments at, above and below a scope."""
    return api.listing(scope + tags.ASSIGNMENTS, {"$filter": f"principalId eq '{principal}'"})


def revoke_all(cluster: ClusterRef) -> None:
    """Takes the identity's roles on containers, which would outlast it. Those that the caller may not take, stay."""
    try:
        if principal := principal_of(cluster):
            for item in assignments(f"/subscriptions/{cluster.account}", principal):
                if ACCOUNTS.lower() in item["id"].lower():
                    api.ask("DELETE", item["id"])
    except api.AzureError as error:
        if error.code not in (*errors.DENIALS, "ScopeLocked"):
            raise


def change(cluster: ClusterRef, rights: Sequence[BucketGrant], former: Collection[Address]) -> list[str]:
    roles = dict.fromkeys(former) | {right.address: WRITING if right.may_write else READING for right in rights}
    if not roles or not (principal := principal_of(cluster)):
        return []
    subscription = f"/subscriptions/{cluster.account}"
    accounts = {item["name"]: item["id"] for item in api.listing(subscription + ACCOUNTS)}
    refused = []
    for address, role in roles.items():
        if address.account not in accounts:
            refused += [f"{address} is not in the subscription {cluster.account}, so the nodes get no role."] * bool(
                role
            )
            continue
        scope = f"{accounts[address.account]}/blobServices/default/containers/{address.name}"
        try:
            for one in READING, WRITING:
                assign(scope, principal, f"{subscription}{tags.ROLES}/{one}", is_wanted=one == role)
        except api.AzureError as error:
            if error.code not in errors.DENIALS:
                raise
            if role:
                command = permissions.admins_command(permissions.ROLE_ADMIN, accounts[address.account])
                refused.append(f"You may not give the nodes' identity a role on {address}. An admin can run {command}.")
    return refused


def assign(scope: str, principal: str, role: str, *, is_wanted: bool) -> None:
    """Its name follows from what it assigns, so nothing has to be remembered."""
    name = uuid.uuid5(uuid.NAMESPACE_URL, f"{scope} {principal} {role}".lower())
    path = f"{scope}{tags.ASSIGNMENTS}/{name}"
    if not is_wanted:
        api.ask("DELETE", path)
        return
    # Without the type, Azure refuses an identity that is too new to be known everywhere.
    given = {"roleDefinitionId": role, "principalId": principal, "principalType": "ServicePrincipal"}
    api.ask("PUT", path, absences=("RoleAssignmentExists",), body={"properties": given})
