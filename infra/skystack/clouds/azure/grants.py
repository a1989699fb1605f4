"""Lets a cluster's own identity use the task's containers, through a role on each."""

import uuid
from collections.abc import Collection, Sequence

from skystack.clouds.azure import api, credentials, errors, permissions, tags
from skystack.clouds.buckets import BucketGrant
from skystack.clouds.common.errors import ignore
from skystack.clouds.common.http import Json
from skystack.clouds.model import ClusterRef
from skystack.task.buckets import Address

# Storage Blob Data Reader and Contributor, whose ids are the same everywhere.
READING, WRITING = "2a2b9908-6ea1-4ae2-8e65-a410df84e7d1", "ba92f5b4-2d11-453d-a403-e96b0029c9fe"
ACCOUNTS = "/providers/Microsoft.Storage/storageAccounts"
CONTAINERS = "/blobServices/default/containers"


def identity_id(cluster: ClusterRef) -> str:
    return f"{tags.group_id(cluster)}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/nodes"


def principal_of(cluster: ClusterRef) -> str | None:
    """Returns the principal id of the cluster's own identity, or None if it has none."""
    identity = api.find(identity_id(cluster))
    return str(identity["properties"]["principalId"]) if identity else None


def assignments(scope: str, principal: str) -> list[Json]:
    """Lists a principal's role assignments at, above and below a scope."""
    return api.listing(scope + tags.ASSIGNMENTS, {"$filter": f"principalId eq '{principal}'"})


def revoke_all(cluster: ClusterRef) -> None:
    """Deletes the identity's roles on containers, which would outlast it. Skips those that the caller may not."""
    with ignore(*errors.DENIALS, "ScopeLocked"):
        if principal := principal_of(cluster):
            for item in assignments(f"/subscriptions/{cluster.account}", principal):
                if ACCOUNTS.lower() in item["id"].lower():
                    api.ask("DELETE", item["id"])


def change(cluster: ClusterRef, wanted: Sequence[BucketGrant], former: Collection[Address]) -> list[str]:
    """Gives the wanted roles and takes the former ones. Returns a sentence for each that the caller may not give."""
    roles = dict.fromkeys(former) | {grant.address: WRITING if grant.may_write else READING for grant in wanted}
    if not roles or not (principal := principal_of(cluster)):
        return []
    accounts, refused = _storage_accounts(cluster.account), []
    for address, role in roles.items():
        account_id = accounts.get(address.account or "")
        is_set = account_id and _set_role(cluster, f"{account_id}{CONTAINERS}/{address.name}", principal, role)
        if role and not is_set:
            refused.append(_refusal(address, cluster.account, account_id))
    return refused


def why_not_grantable(address: Address) -> str | None:
    """Returns why the caller could not give a cluster's identity a role on this container, if so."""
    subscription = credentials.login().subscription
    account_id = _storage_accounts(subscription).get(address.account or "")
    if account_id and permissions.of_caller(account_id).allow(permissions.ASSIGN_ROLES):
        return None
    return _refusal(address, subscription, account_id)


def _storage_accounts(subscription: str) -> dict[str, str]:
    """Maps the name of each storage account in the subscription to its id."""
    return {item["name"]: item["id"] for item in api.listing(f"/subscriptions/{subscription}{ACCOUNTS}")}


def _set_role(cluster: ClusterRef, scope: str, principal: str, role: str | None) -> bool:
    """Leaves the principal with just this data role, or none. Returns False if the caller is denied."""
    with ignore(*errors.DENIALS):
        for one in READING, WRITING:
            assign(scope, principal, f"/subscriptions/{cluster.account}{tags.ROLES}/{one}", is_wanted=one == role)
        return True
    return False


def _refusal(address: Address, subscription: str, account_id: str | None) -> str:
    if not account_id:
        return f"{address} is not in the subscription {subscription}, so the nodes get no role."
    command = permissions.admins_command(permissions.ROLE_ADMIN, account_id)
    return f"You may not give the nodes' identity a role on {address}. An admin can run {command}."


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
