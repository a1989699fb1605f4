"""Cloud Storage, as a store of a task's buckets."""

import json
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import quote

from skystack.clouds.buckets import BucketStore, Marks, Site, Way
from skystack.clouds.gcp import api, credentials, identity, state_backend, tags, tokens
from skystack.clouds.gcp.api import GcpError, Json
from skystack.clouds.marks import ID, NAME
from skystack.clouds.model import ClusterRef
from skystack.errors import CloudError
from skystack.task.buckets import Address

BUCKETS = "storage/v1/b"
# Markers keep an empty folder. A bucket with uniform access refuses the ACL that rclone would send.
COMMON = {"type": "gcs", "no_check_bucket": "true", "directory_markers": "true", "bucket_policy_only": "true"}
PRIVATE = {"uniformBucketLevelAccess": {"enabled": True}, "publicAccessPrevention": "enforced"}
KEY_VARIABLE = "GOOGLE_CREDENTIALS"
# Seconds for which Google by default keeps, and bills for, what is deleted or overwritten.
USUAL_SOFT_DELETE = 7 * 86400


class GcsStore(BucketStore):
    cloud = "gcp"
    secrets = f"{KEY_VARIABLE}, with a service account's key as its text"

    def is_set_up(self) -> bool:
        with suppress(CloudError):
            tokens.require_extra()
            return bool(state_backend.other_host()) or credentials.has_credentials()
        return False

    def exists(self, address: Address) -> bool:
        # Who may use a bucket's objects need not have the right to read its settings.
        with api.unless_missing():
            return call("GET", f"{BUCKETS}/{address.name}/o", maxResults="1") is not None
        return False

    def marks(self, address: Address) -> Marks:
        with api.unless_missing():
            return dict(call("GET", f"{BUCKETS}/{address.name}").get("labels") or {})
        return {}

    def create(self, address: Address, marks: Marks, site: Site) -> None:
        body = {"name": address.name, "location": site.region or "US", "iamConfiguration": PRIVATE}
        call("POST", BUCKETS, {**body, "labels": _labels(marks)}, project=site.account or _project())
        if ID in marks:
            self.turn_off_soft_delete(address)

    def turn_off_soft_delete(self, address: Address) -> None:
        _set_soft_delete(address, 0)

    def set_marks(self, address: Address, marks: Marks) -> None:
        before = self.marks(address)
        if ID in before and ID not in marks:
            # It no longer goes with a cluster, so it gets the protection that other lasting buckets have.
            _set_soft_delete(address, USUAL_SOFT_DELETE)
        call("PATCH", f"{BUCKETS}/{address.name}", {"labels": dict.fromkeys(before) | _labels(marks)})

    def delete(self, address: Address) -> None:
        objects = f"{BUCKETS}/{address.name}/o"

        def remove(item: Json) -> None:
            with api.unless_missing():
                call("DELETE", f"{objects}/{quote(item['name'], safe='')}", generation=str(item["generation"]))

        with api.unless_missing(), ThreadPoolExecutor(10) as pool:
            for page in _pages(objects, versions="true"):
                list(pool.map(remove, page))
            call("DELETE", f"{BUCKETS}/{address.name}")

    def listing(self) -> dict[Address, Marks]:
        items = (item for page in _pages(BUCKETS, project=_project()) for item in page)
        return {Address("gcs", item["name"]): item.get("labels") or {} for item in items}

    def callers_way(self, address: Address) -> Way | None:
        if host := state_backend.other_host():
            return Way({**COMMON, "anonymous": "true", "endpoint": f"{host}/storage/v1/"})
        if token := os.environ.get(credentials.TOKEN, "").strip():
            return Way({**COMMON, "access_token": token})
        if not credentials.has_key():
            return Way({**COMMON, "env_auth": "true"}) if credentials.is_on_google() else None
        if file := credentials.key_file():
            return Way({**COMMON, "env_auth": "true"}, {"GOOGLE_APPLICATION_CREDENTIALS": str(file.absolute())})
        return self.given_way(address, {KEY_VARIABLE: json.dumps(tokens.key())})

    def given_way(self, address: Address, variables: Mapping[str, str]) -> Way | None:
        with suppress(ValueError):
            key = json.dumps(json.loads(variables.get(KEY_VARIABLE, "")))
            return Way({**COMMON, "service_account_credentials": key})
        return None

    def uploaded_way(self, address: Address) -> Way | None:
        # Without the file, rclone would go on to ask a metadata address.
        file = credentials.key_file() or credentials.login_file()
        return Way({**COMMON, "env_auth": "true"}) if file.is_file() else None

    def identitys_way(self, address: Address, cluster: ClusterRef, identity: str | None) -> Way | None:
        is_pod = cluster.cloud == "kubernetes" and identity
        return Way({**COMMON, "env_auth": "true"}) if cluster.cloud == self.cloud or is_pod else None

    def public_way(self, address: Address) -> Way | None:
        return None if state_backend.other_host() else Way({**COMMON, "anonymous": "true"}, is_anonymous=True)


def call(method: str, path: str, body: Json | None = None, **query: str) -> Json:
    content = state_backend.send(method, path, query, json=body)
    return api.as_json(content) if content and method != "DELETE" else {}


def _set_soft_delete(address: Address, seconds: int) -> None:
    try:
        call("PATCH", f"{BUCKETS}/{address.name}", {"softDeletePolicy": {"retentionDurationSeconds": str(seconds)}})
    except GcpError as error:
        # An organisation may prescribe the duration, and the bucket works all the same.
        if "storage.softDeletePolicySeconds" not in str(error):
            raise


def _pages(path: str, **query: str) -> Iterator[list[Json]]:
    while True:
        page = call("GET", path, None, **query)
        yield page.get("items", [])
        if not page.get("nextPageToken"):
            return
        query["pageToken"] = page["nextPageToken"]


def _labels(marks: Marks) -> dict[str, str | None]:
    return {key: tags.as_label(value) if key == NAME else value for key, value in marks.items()}


def _project() -> str:
    """Another host needs no credentials, and so may have no project."""
    return "default" if state_backend.other_host() and not credentials.has_credentials() else identity.project()
