"""Blob Storage for a cluster: its identity's role on each container, and the files of a Pulumi backend."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl

from skystack.clouds.azure import buckets, credentials, errors, roles, tags
from skystack.clouds.buckets import BucketGrant, BucketStore
from skystack.clouds.common.errors import ignore
from skystack.clouds.features import StateFiles, Storage, split_address
from skystack.clouds.model import ClusterRef
from skystack.errors import CloudError
from skystack.task.buckets import Address

if TYPE_CHECKING:
    from azure.storage.blob import ContainerClient

# Storage Blob Data Reader and Contributor, whose ids are the same everywhere.
READING, WRITING = "2a2b9908-6ea1-4ae2-8e65-a410df84e7d1", "ba92f5b4-2d11-453d-a403-e96b0029c9fe"
CONTAINERS = "/blobServices/default/containers"


class AzureStorage(Storage):
    def state_files(self, url: str) -> StateFiles:
        return BlobStateFiles(url)

    def bucket_store(self, name: str) -> BucketStore:
        return buckets.BlobStore()

    def grant(self, cluster: ClusterRef, grants: Sequence[BucketGrant], former: Collection[Address]) -> list[str]:
        data_roles = dict.fromkeys(former) | {
            grant.address: WRITING if grant.may_write else READING for grant in grants
        }
        if not data_roles or not (principal := roles.principal_of(cluster)):
            return []
        accounts, refused = buckets.storage_accounts(cluster.account), []
        for address, role in data_roles.items():
            account_id = accounts.get(address.account or "")
            is_set = account_id and _set_role(cluster, f"{account_id}{CONTAINERS}/{address.name}", principal, role)
            if role and not is_set:
                refused.append(buckets.role_refusal(address, cluster.account, account_id))
        return refused


def _set_role(cluster: ClusterRef, scope: str, principal: str, role: str | None) -> bool:
    """Leaves the principal with just this data role, or none. Returns False if the caller is denied."""
    with ignore(*errors.DENIALS):
        for one in READING, WRITING:
            roles.assign(scope, principal, f"/subscriptions/{cluster.account}{tags.ROLES}/{one}", is_wanted=one == role)
        return True
    return False


class BlobStateFiles(StateFiles):
    def __init__(self, url: str) -> None:
        credentials.require_extra()
        self._name, self._prefix, self._query = split_address(url)

    def listing(self, folder: str) -> dict[str, str]:
        from azure.storage.blob import BlobProperties

        start = f"{self._prefix}{folder}/"
        with self._calling("listing") as container:
            blobs = (item for item in container.walk_blobs(start) if isinstance(item, BlobProperties))
            return {blob.name[len(start) :]: blob.etag for blob in blobs}

    def read(self, name: str) -> bytes | None:
        with self._calling("reading") as container:
            return container.download_blob(self._prefix + name).readall()
        return None

    def write(self, name: str, content: bytes) -> None:
        with self._calling("writing") as container:
            container.upload_blob(self._prefix + name, content, overwrite=True)

    def delete(self, name: str) -> None:
        with self._calling("deleting") as container:
            container.delete_blob(self._prefix + name)

    @contextmanager
    def _calling(self, what: str) -> Iterator["ContainerClient"]:
        """Yields the container's client. Ignores a missing blob, and raises CloudError for all else."""
        try:
            yield _container(self._name, self._query, credentials.fingerprint())
        except Exception as error:
            if getattr(error, "error_code", None) != "BlobNotFound":
                cause = str(error).partition("\n")[0]
                raise CloudError(f"Azure failed at {what} in the container {self._name}: {cause}") from error


@lru_cache(maxsize=2)
def _container(name: str, query: str, _fingerprint: str) -> "ContainerClient":
    """Returns a client with the options that Pulumi reads from the backend's URL and from its variables."""
    from azure.storage.blob import ContainerClient

    given = dict(parse_qsl(query))
    account = given.get("storage_account") or buckets.variable("ACCOUNT")
    key, signature = buckets.variable("KEY"), buckets.variable("SAS_TOKEN")
    if not (key or signature) and (text := buckets.variable("CONNECTION_STRING")):
        return ContainerClient.from_connection_string(text, name, **buckets.CLIENT_OPTIONS)
    if not account:
        raise CloudError("no storage account is named. Set AZURE_STORAGE_ACCOUNT.")
    credential = {"account_name": account, "account_key": key} if key else signature or credentials.storage_credential()
    return ContainerClient(buckets.account_url(account, given), name, credential, **buckets.CLIENT_OPTIONS)
