"""What a cluster's own service account may do in Cloud Storage: a role in the policy of each bucket."""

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
# Seconds before each new try. A new account is unknown for up to a minute, and others may be changing the policy.
PAUSES = (1, 2, 4, 8, 15, 30, 30)
PASSING = (400, 409, 412)


def change(cluster: ClusterRef, rights: Sequence[BucketGrant], former: Collection[Address]) -> list[str]:
    if tags.IAM not in cluster.services or not (email := _account(cluster, is_needed=bool(rights))):
        return []
    roles = dict.fromkeys(former) | {right.address: WRITING if right.may_write else READING for right in rights}
    refused = []
    for address, role in roles.items():
        try:
            with ignore_not_found():
                _bind(address, f"serviceAccount:{email}", role)
        except DeniedError:
            refused += [f"You may not give {email} the role {role} on {address}."] * bool(role)
    return refused


def with_role(policy: Json, member: str, role: str | None) -> Json:
    """Leaves all else in the policy as it is."""
    bindings, has_it = [], False
    for binding in policy.get("bindings", ()):
        is_ours = binding["role"] in (READING, WRITING) and "condition" not in binding
        if is_ours and binding["role"] == role:
            members, has_it = list(dict.fromkeys([*binding["members"], member])), True
        else:
            members = [one for one in binding["members"] if not (is_ours and one == member)]
        bindings += [{**binding, "members": members}] * bool(members)
    return {**policy, "bindings": bindings + [{"role": role, "members": [member]}] * bool(role and not has_it)}


def _account(cluster: ClusterRef, *, is_needed: bool) -> str | None:
    for pause in (0, *PAUSES * is_needed):
        time.sleep(pause)
        for found in leftovers.in_iam(cluster.account):
            if tags.carried(found.item).get(cluster_tags.ID) == cluster.id:
                return str(found.item["email"])
    if is_needed:
        raise CloudError(f"GCP does not list the service account of {cluster.name}.")
    return None


def _bind(address: Address, member: str, role: str | None) -> None:
    path = f"b/{address.name}/iam"
    for pause in (*PAUSES, None):
        # An earlier version leaves out conditions, which writing it back would erase. Its etag guards against a race.
        policy = STORAGE.call("GET", path, optionsRequestedPolicyVersion="3")
        wanted = with_role(policy, member, role)
        try:
            if wanted["bindings"] != policy.get("bindings", []):
                STORAGE.call("PUT", path, wanted)
            return
        except ApiError as error:
            if pause is None or error.status not in PASSING:
                raise
            time.sleep(pause)
