"""Lets a cluster's own service account use the task's buckets, through a role in the policy of each."""

import time
from collections.abc import Collection, Sequence

from skystack.clouds import cluster_tags
from skystack.clouds.buckets import BucketGrant
from skystack.clouds.common.http import ApiError, DeniedError, Json, ignore_not_found
from skystack.clouds.gcp import leftovers, tags
from skystack.clouds.gcp.api import STORAGE
from skystack.clouds.model import ClusterRef
from skystack.errors import CloudError
from skystack.task.buckets import Address

READING, WRITING = "roles/storage.objectViewer", "roles/storage.objectUser"
# Seconds before each retry. A new account is unknown for up to a minute, and others may be changing the policy.
RETRY_DELAYS = (1, 2, 4, 8, 15, 30, 30)
RETRY_STATUSES = (400, 409, 412)


def change(cluster: ClusterRef, wanted: Sequence[BucketGrant], former: Collection[Address]) -> list[str]:
    """Gives the wanted roles and takes the former ones. Returns a sentence for each that the caller may not give."""
    if tags.IAM not in cluster.services or not (email := _account(cluster, is_needed=bool(wanted))):
        return []
    roles = dict.fromkeys(former) | {grant.address: WRITING if grant.may_write else READING for grant in wanted}
    refused = []
    for address, role in roles.items():
        try:
            with ignore_not_found():
                _bind(address, f"serviceAccount:{email}", role)
        except DeniedError:
            if role:
                refused.append(f"You may not give {email} the role {role} on {address}.")
    return refused


def with_role(policy: Json, member: str, role: str | None) -> Json:
    """Returns the policy with the member in just this one of the two roles, or in neither. All else stays."""
    bindings, has_it = [], False
    for binding in policy.get("bindings", ()):
        is_ours = binding["role"] in (READING, WRITING) and "condition" not in binding
        if is_ours and binding["role"] == role:
            members, has_it = list(dict.fromkeys([*binding["members"], member])), True
        else:
            members = [one for one in binding["members"] if not (is_ours and one == member)]
        if members:
            bindings.append({**binding, "members": members})
    if role and not has_it:
        bindings.append({"role": role, "members": [member]})
    return {**policy, "bindings": bindings}


def _account(cluster: ClusterRef, *, is_needed: bool) -> str | None:
    """Returns the email of the cluster's service account. If it is needed, waits for a new one to be listed."""
    for pause in (0, *RETRY_DELAYS) if is_needed else (0,):
        time.sleep(pause)
        for found in leftovers.in_iam(cluster.account):
            if tags.of_resource(found.item).get(cluster_tags.ID) == cluster.id:
                return str(found.item["email"])
    if is_needed:
        raise CloudError(f"GCP does not list the service account of {cluster.name}.")
    return None


def _bind(address: Address, member: str, role: str | None) -> None:
    path = f"b/{address.name}/iam"
    for pause in (*RETRY_DELAYS, None):
        # An earlier version leaves out conditions, which writing it back would erase. Its etag guards against a race.
        policy = STORAGE.call("GET", path, optionsRequestedPolicyVersion="3")
        wanted = with_role(policy, member, role)
        try:
            if wanted["bindings"] != policy.get("bindings", []):
                STORAGE.call("PUT", path, wanted)
            return
        except ApiError as error:
            if pause is None or error.status not in RETRY_STATUSES:
                raise
            time.sleep(pause)
