"""Cloud Storage for a cluster: its service account's role on each bucket, and the files of a Pulumi backend."""

import time
from collections.abc import Collection, Sequence
from urllib.parse import quote

from skystack.clouds import cluster_tags
from skystack.clouds.buckets import BucketGrant, BucketStore
from skystack.clouds.common.http import ApiError, DeniedError, Json, ignore_not_found
from skystack.clouds.features import StateFiles, Storage, split_address
from skystack.clouds.gcp import buckets, credentials, discovery, tags
from skystack.clouds.gcp.api import POLICY_RETRY_DELAYS, POLICY_RETRY_STATUSES, STORAGE, UPLOADS
from skystack.clouds.model import ClusterRef
from skystack.errors import CloudError
from skystack.task.buckets import Address

READING, WRITING = "roles/storage.objectViewer", "roles/storage.objectUser"


class GcpStorage(Storage):
    def state_files(self, url: str) -> StateFiles:
        return GcsStateFiles(url)

    def bucket_store(self, name: str) -> BucketStore:
        return buckets.GcsStore()

    def grant(self, cluster: ClusterRef, grants: Sequence[BucketGrant], former: Collection[Address]) -> list[str]:
        if tags.IAM not in cluster.services or not (email := _account(cluster, is_needed=bool(grants))):
            return []
        roles = dict.fromkeys(former) | {grant.address: WRITING if grant.may_write else READING for grant in grants}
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
    for pause in (0, *POLICY_RETRY_DELAYS) if is_needed else (0,):
        time.sleep(pause)
        for found in discovery.service_accounts(cluster.account):
            if tags.of_resource(found.item).get(cluster_tags.ID) == cluster.id:
                return str(found.item["email"])
    if is_needed:
        raise CloudError(f"GCP does not list the service account of {cluster.name}.")
    return None


def _bind(address: Address, member: str, role: str | None) -> None:
    path = f"b/{address.name}/iam"
    for pause in (*POLICY_RETRY_DELAYS, None):
        # An earlier version leaves out conditions, which writing it back would erase. Its etag guards against a race.
        policy = STORAGE.call("GET", path, optionsRequestedPolicyVersion="3")
        wanted = with_role(policy, member, role)
        try:
            if wanted["bindings"] != policy.get("bindings", []):
                STORAGE.call("PUT", path, wanted)
            return
        except ApiError as error:
            if pause is None or error.status not in POLICY_RETRY_STATUSES:
                raise
            time.sleep(pause)


class GcsStateFiles(StateFiles):
    def __init__(self, url: str) -> None:
        credentials.require_extra()
        bucket, self._prefix, _ = split_address(url)
        self._objects = f"b/{bucket}/o"

    def listing(self, folder: str) -> dict[str, str]:
        start = f"{self._prefix}{folder}/"
        items = STORAGE.listing(self._objects, "items", prefix=start, delimiter="/")
        return {item["name"][len(start) :]: str(item["generation"]) for item in items}

    def read(self, name: str) -> bytes | None:
        with ignore_not_found():
            return STORAGE.request("GET", self._path(name), {"alt": "media"}).content
        return None

    def write(self, name: str, content: bytes) -> None:
        UPLOADS.request("POST", self._objects, {"uploadType": "media", "name": self._prefix + name}, data=content)

    def delete(self, name: str) -> None:
        STORAGE.remove(self._path(name))

    def _path(self, name: str) -> str:
        return f"{self._objects}/{quote(self._prefix + name, safe='')}"
