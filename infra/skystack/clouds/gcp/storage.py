"""Cloud Storage: a task's buckets, a cluster's role on each, and the files of a Pulumi backend."""

import json
import os
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from urllib.parse import quote

from skystack.clouds import cluster_tags
from skystack.clouds.buckets import BucketAccess, BucketGrant, BucketLocation, BucketStore, Tags
from skystack.clouds.cluster_tags import ID, NAME
from skystack.clouds.common.http import ApiError, DeniedError, Json, ignore_not_found
from skystack.clouds.features import StateFiles, Storage, split_address
from skystack.clouds.gcp import credentials, identity, observer, tags
from skystack.clouds.gcp.api import POLICY_RETRY_DELAYS, POLICY_RETRY_STATUSES, STORAGE, UPLOADS, storage_emulator
from skystack.clouds.gcp.tags import as_label
from skystack.clouds.model import ClusterRef
from skystack.errors import CloudError
from skystack.system.parallel import in_parallel
from skystack.task.buckets import Address

READING, WRITING = "roles/storage.objectViewer", "roles/storage.objectUser"
# Directory markers keep empty folders. A bucket with uniform access refuses the ACL that rclone would send.
RCLONE_OPTIONS = {"type": "gcs", "no_check_bucket": "true", "directory_markers": "true", "bucket_policy_only": "true"}
AMBIENT = {**RCLONE_OPTIONS, "env_auth": "true"}
PRIVATE = {"uniformBucketLevelAccess": {"enabled": True}, "publicAccessPrevention": "enforced"}
KEY_VARIABLE = "GOOGLE_CREDENTIALS"
# Seconds for which Google by default keeps, and bills for, what is deleted or overwritten.
DEFAULT_SOFT_DELETE = 7 * 86400


class GcpStorage(Storage):
    def state_files(self, url: str) -> StateFiles:
        return GcsStateFiles(url)

    def bucket_store(self, name: str) -> BucketStore:
        return GcsStore()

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
        for item in observer.find_service_accounts(cluster.account).values():
            if tags.of_resource(item).get(cluster_tags.ID) == cluster.id:
                return str(item["email"])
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


class GcsStore(BucketStore):
    cloud = "gcp"
    secrets = f"{KEY_VARIABLE}, with a service account's key as its text"

    def is_set_up(self) -> bool:
        with suppress(CloudError):
            credentials.require_extra()
            return bool(storage_emulator()) or credentials.has_credentials()
        return False

    def exists(self, address: Address) -> bool:
        # A caller who may use a bucket's objects may not be allowed to read its settings.
        with ignore_not_found():
            return STORAGE.call("GET", f"b/{address.name}/o", maxResults="1") is not None
        return False

    def tags(self, address: Address) -> Tags:
        with ignore_not_found():
            return dict(STORAGE.call("GET", f"b/{address.name}").get("labels") or {})
        return {}

    def create(self, address: Address, tags: Tags, location: BucketLocation) -> None:
        body = {"name": address.name, "location": location.region or "US", "iamConfiguration": PRIVATE}
        STORAGE.create("b", {**body, "labels": _labels(tags)}, project=location.account or _project())
        if ID in tags:
            self.turn_off_soft_delete(address)

    def turn_off_soft_delete(self, address: Address) -> None:
        _set_soft_delete(address, 0)

    def set_tags(self, address: Address, tags: Tags) -> None:
        before = self.tags(address)
        if ID in before and ID not in tags:
            # It no longer goes with a cluster, so it gets the protection that other persistent buckets have.
            _set_soft_delete(address, DEFAULT_SOFT_DELETE)
        STORAGE.call("PATCH", f"b/{address.name}", {"labels": dict.fromkeys(before) | _labels(tags)})

    def delete(self, address: Address) -> None:
        objects = f"b/{address.name}/o"

        def remove(item: Json) -> None:
            STORAGE.remove(f"{objects}/{quote(item['name'], safe='')}", generation=str(item["generation"]))

        with ignore_not_found():
            for page in STORAGE.pages(objects, versions="true"):
                in_parallel(remove, STORAGE.items(page, "items"))
            STORAGE.remove(f"b/{address.name}")

    def listing(self) -> dict[Address, Tags]:
        items = STORAGE.listing("b", "items", project=_project())
        return {Address("gcs", item["name"]): item.get("labels") or {} for item in items}

    def caller_access(self, address: Address) -> BucketAccess | None:
        if host := storage_emulator():
            return BucketAccess({**RCLONE_OPTIONS, "anonymous": "true", "endpoint": f"{host}/storage/v1/"})
        if token := os.environ.get(credentials.TOKEN, "").strip():
            return BucketAccess({**RCLONE_OPTIONS, "access_token": token})
        if not credentials.has_key():
            return BucketAccess(AMBIENT) if credentials.is_on_google() else None
        if file := credentials.key_file():
            return BucketAccess(AMBIENT, {"GOOGLE_APPLICATION_CREDENTIALS": str(file.absolute())})
        return self.task_access(address, {KEY_VARIABLE: json.dumps(credentials.key())})

    def task_access(self, address: Address, variables: Mapping[str, str]) -> BucketAccess | None:
        with suppress(ValueError):
            key = json.dumps(json.loads(variables.get(KEY_VARIABLE, "")))
            return BucketAccess({**RCLONE_OPTIONS, "service_account_credentials": key})
        return None

    def uploaded_access(self, address: Address) -> BucketAccess | None:
        # Without the file, rclone would go on to ask a metadata address.
        file = credentials.key_file() or credentials.login_file()
        return BucketAccess(AMBIENT) if file.is_file() else None

    def identity_access(self, address: Address, cluster: ClusterRef, identity: str | None) -> BucketAccess | None:
        is_pod = cluster.cloud == "kubernetes" and identity
        return BucketAccess(AMBIENT) if cluster.cloud == self.cloud or is_pod else None

    def public_access(self, address: Address) -> BucketAccess | None:
        return None if storage_emulator() else BucketAccess({**RCLONE_OPTIONS, "anonymous": "true"}, is_anonymous=True)


def _set_soft_delete(address: Address, seconds: int) -> None:
    try:
        STORAGE.call("PATCH", f"b/{address.name}", {"softDeletePolicy": {"retentionDurationSeconds": str(seconds)}})
    except ApiError as error:
        # An organisation may prescribe the duration, and the bucket works all the same.
        if "storage.softDeletePolicySeconds" not in str(error):
            raise


def _labels(tags: Tags) -> dict[str, str | None]:
    return {key: as_label(value) if key == NAME else value for key, value in tags.items()}


def _project() -> str:
    """Returns the caller's project. An emulator needs no credentials, and so may have none."""
    return "default" if storage_emulator() and not credentials.has_credentials() else identity.project()
