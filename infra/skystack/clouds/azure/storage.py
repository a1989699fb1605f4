"""Blob Storage: a task's containers, a cluster's role on each, and the files of a Pulumi backend."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl

from skystack.clouds.azure import credentials, errors, roles, tags
from skystack.clouds.buckets import BucketGrant, BucketStore
from skystack.clouds.common.errors import ignore
from skystack.clouds.features import StateFiles, Storage, split_address
from skystack.clouds.model import ClusterRef
from skystack.errors import CloudError
from skystack.task.buckets import Address

if TYPE_CHECKING:
    from azure.storage.blob import BlobServiceClient, ContainerClient

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skystack.clouds import config
from skystack.clouds.azure import api, permissions, settings
from skystack.clouds.buckets import BucketAccess, BucketLocation, Tags
from skystack.clouds.cluster_tags import PREFIX
from skystack.errors import InputError
from skystack.task.buckets import ACCOUNT

# Storage Blob Data Reader and Contributor, whose ids are the same everywhere.
READING, WRITING = "2a2b9908-6ea1-4ae2-8e65-a410df84e7d1", "ba92f5b4-2d11-453d-a403-e96b0029c9fe"
CONTAINERS = "/blobServices/default/containers"
# Directory markers keep empty folders.
RCLONE_OPTIONS = {"type": "azureblob", "no_check_container": "true", "directory_markers": "true"}
CONTAINER = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
# The keys of metadata are C# names.
KEY_PREFIX = PREFIX.replace("-", "_")
# Azure allows a delegated signature seven days at most.
SIGNATURE_LIFETIME = timedelta(days=6)
CLIENT_OPTIONS: dict[str, Any] = {"connection_timeout": 5, "read_timeout": 10, "retry_total": 1, "initial_backoff": 1}


class AzureStorage(Storage):
    def state_files(self, url: str) -> StateFiles:
        return BlobStateFiles(url)

    def bucket_store(self, name: str) -> BucketStore:
        return BlobStore()

    def grant(self, cluster: ClusterRef, grants: Sequence[BucketGrant], former: Collection[Address]) -> list[str]:
        wanted = dict.fromkeys(former) | {grant.address: WRITING if grant.may_write else READING for grant in grants}
        if not wanted or not (principal := roles.principal_of(cluster)):
            return []
        accounts, refused = _storage_accounts(cluster.account), []
        for address, role in wanted.items():
            account_id = accounts.get(address.account or "")
            is_set = account_id and _set_role(cluster, f"{account_id}{CONTAINERS}/{address.name}", principal, role)
            if role and not is_set:
                refused.append(_role_refusal(address, cluster.account, account_id))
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
    account = given.get("storage_account") or _variable("ACCOUNT")
    key, signature = _variable("KEY"), _variable("SAS_TOKEN")
    if not (key or signature) and (text := _variable("CONNECTION_STRING")):
        return ContainerClient.from_connection_string(text, name, **CLIENT_OPTIONS)
    if not account:
        raise CloudError("no storage account is named. Set AZURE_STORAGE_ACCOUNT.")
    credential = {"account_name": account, "account_key": key} if key else signature or credentials.storage_credential()
    return ContainerClient(_account_url(account, given), name, credential, **CLIENT_OPTIONS)


class BlobStore(BucketStore):
    cloud = "azure"
    secrets = "AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN"

    def is_set_up(self) -> bool:
        with suppress(CloudError):
            credentials.require_extra()
            return bool(_default_account())
        return False

    def completed(self, address: Address) -> Address:
        account = address.account or _default_account()
        if not account or not ACCOUNT.fullmatch(account):
            raise InputError(
                f"The container {address.name} needs a storage account, of 3 to 24 lower-case letters and digits. "
                f"Name one of yours as azure.storage_account in {config.path()}, or in AZURE_STORAGE_ACCOUNT."
            )
        return replace(address, account=account)

    def exists(self, address: Address) -> bool:
        with _service("listing", address) as service:
            next(iter(service.get_container_client(address.name).list_blob_names(results_per_page=1)), None)
            return True
        return False

    def tags(self, address: Address) -> Tags:
        with _service("reading", address) as service:
            return _tags(service.get_container_client(address.name).get_container_properties().metadata)
        return {}

    def create(self, address: Address, tags: Tags, location: BucketLocation) -> None:
        if not CONTAINER.fullmatch(address.name):
            raise InputError(
                f"{address} cannot be made: a container's name may have only letters, digits and single hyphens."
            )
        with _service("making", address) as service:
            service.create_container(address.name, _metadata(tags))

    def set_tags(self, address: Address, tags: Tags) -> None:
        with _service("tagging", address) as service:
            service.get_container_client(address.name).set_container_metadata(_metadata(tags))

    def delete(self, address: Address) -> None:
        with _service("deleting", address) as service:
            service.delete_container(address.name)

    def listing(self) -> dict[Address, Tags]:
        whole = self.completed(Address("azure", ""))
        with _service("listing", whole) as service:
            containers = service.list_containers(include_metadata=True)
            return {replace(whole, name=item.name): _tags(item.metadata) for item in containers}
        return {}

    def caller_access(self, address: Address) -> BucketAccess | None:
        if access := self.task_access(address, os.environ):
            return access
        if _arm_credential():
            return _signed_access(address, _delegated_signature(address))
        variables = {name: value for name, value in os.environ.items() if name.startswith("AZURE_")}
        # rclone's own search for credentials would probe the metadata address before it asks `az`.
        option = "env_auth" if "AZURE_CLIENT_ID" in variables or credentials.is_on_azure() else "use_az"
        return BucketAccess(_options(address, **{option: "true"}), {**variables, "HOME": str(Path.home())})

    def task_access(self, address: Address, variables: Mapping[str, str]) -> BucketAccess | None:
        key, signature = _keys(address, variables)
        if signature and not key:
            return _signed_access(address, signature.lstrip("?"))
        return BucketAccess(_options(address, key=key)) if key else None

    def uploaded_access(self, address: Address) -> BucketAccess | None:
        return BucketAccess(_options(address, use_az="true"))

    def identity_access(self, address: Address, cluster: ClusterRef, identity: str | None) -> BucketAccess | None:
        if cluster.cloud == self.cloud:
            return BucketAccess(_options(address, use_msi="true", msi_mi_res_id=identity or roles.identity_id(cluster)))
        return BucketAccess(_options(address, env_auth="true")) if cluster.cloud == "kubernetes" and identity else None

    def why_denied(self, address: Address, identity: str | None) -> str | None:
        reasons = []
        try:
            self.exists(address)
        except CloudError as error:
            if error.is_final:
                reasons.append(str(error))
        with suppress(CloudError):
            if not identity and (reason := _why_not_grantable(address)):
                reasons.append(reason)
        return " ".join(reasons) or None

    def public_access(self, address: Address) -> BucketAccess | None:
        return BucketAccess(_options(address), is_anonymous=True)


def _why_not_grantable(address: Address) -> str | None:
    """Returns why the caller could not give a cluster's identity a role on this container, if so."""
    subscription = credentials.subscription()
    account_id = _storage_accounts(subscription).get(address.account or "")
    if account_id and permissions.of_caller(account_id).allow(permissions.ASSIGN_ROLES):
        return None
    return _role_refusal(address, subscription, account_id)


def _storage_accounts(subscription: str) -> dict[str, str]:
    """Maps the name of each storage account in the subscription to its id."""
    return {item["name"]: item["id"] for item in api.listing(f"/subscriptions/{subscription}{roles.STORAGE_ACCOUNTS}")}


def _role_refusal(address: Address, subscription: str, account_id: str | None) -> str:
    if not account_id:
        return f"{address} is not in the subscription {subscription}, so the nodes get no role."
    command = permissions.admins_command(permissions.ROLE_ADMIN, account_id)
    return f"You may not give the nodes' identity a role on {address}. An admin can run {command}."


def _variable(name: str) -> str:
    return os.environ.get(f"AZURE_STORAGE_{name}", "")


def _account_url(account: str, given: Mapping[str, str]) -> str:
    domain = given.get("domain") or _variable("DOMAIN") or "blob.core.windows.net"
    is_emulator = (given.get("localemu") or _variable("IS_LOCAL_EMULATOR")).lower() in ("1", "t", "true")
    by_path = is_emulator or domain.startswith(("127.0.0.1", "localhost"))
    protocol = given.get("protocol") or _variable("PROTOCOL") or "https"
    return f"{protocol}://{f'{domain}/{account}' if by_path else f'{account}.{domain}'}"


def _arm_credential() -> Any:
    """Returns the login of the ARM_ variables, if any. Neither the SDK's default chain nor rclone reads those."""
    if "AZURE_CLIENT_ID" in os.environ or credentials.method() in ("cli", "default"):
        return None
    return credentials.credential(credentials.subscription(), credentials.endpoints().authority)


def _delegated_signature(address: Address) -> str:
    """Returns a signature with the caller's rights on one container. rclone could not renew a CI job's token."""
    from azure.storage.blob import generate_container_sas

    now = datetime.now(UTC)
    start, expiry = now - timedelta(minutes=15), now + SIGNATURE_LIFETIME
    with _service("signing in to", address) as service:
        key = service.get_user_delegation_key(start, expiry)
        return generate_container_sas(
            address.account or "", address.name, user_delegation_key=key, permission="racwdl", expiry=expiry
        )
    raise CloudError(f"{address} does not exist.")


def _default_account() -> str:
    return settings.storage_account() or _variable("ACCOUNT") or _connection(os.environ).get("AccountName", "")


def _connection(variables: Mapping[str, str]) -> dict[str, str]:
    parts = (part.partition("=") for part in variables.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";"))
    return {name.strip(): value for name, _, value in parts}


def _keys(address: Address, variables: Mapping[str, str]) -> tuple[str, str]:
    """Returns a key and a signature, each empty unless it is for this account and not, say, for Pulumi's backend."""
    if (connection := _connection(variables)).get("AccountName") == address.account:
        return connection.get("AccountKey", ""), connection.get("SharedAccessSignature", "")
    if variables.get("AZURE_STORAGE_ACCOUNT", "") not in ("", address.account):
        return "", ""
    return variables.get("AZURE_STORAGE_KEY", ""), variables.get("AZURE_STORAGE_SAS_TOKEN", "")


def _url(address: Address) -> str:
    return _account_url(address.account or "", {})


def _signed_access(address: Address, signature: str) -> BucketAccess:
    return BucketAccess({**RCLONE_OPTIONS, "sas_url": f"{_url(address)}/{address.name}?{signature}"})


def _options(address: Address, **more: str) -> dict[str, str]:
    return {**RCLONE_OPTIONS, "account": address.account or "", "endpoint": _url(address), **more}


def _metadata(tags: Tags) -> dict[str, str]:
    return {key.replace(PREFIX, KEY_PREFIX): value for key, value in tags.items()}


def _tags(metadata: Mapping[str, str] | None) -> Tags:
    return {key.replace(KEY_PREFIX, PREFIX): value for key, value in (metadata or {}).items()}


@contextmanager
def _service(what: str, address: Address) -> Iterator["BlobServiceClient"]:
    """Yields a client for the storage account. Ignores a missing container, and raises CloudError for all else."""
    credentials.require_extra()
    from azure.storage.blob import BlobServiceClient

    key, signature = _keys(address, os.environ)
    try:
        credential: Any = {"account_name": address.account, "account_key": key} if key else signature
        yield BlobServiceClient(
            _url(address), credential or _arm_credential() or credentials.storage_credential(), **CLIENT_OPTIONS
        )
    except Exception as error:
        if getattr(error, "error_code", None) != "ContainerNotFound":
            cause = str(error).partition("\n")[0]
            if getattr(error, "error_code", None) == "AuthorizationPermissionMismatch" and not (key or signature):
                scope = f"$(az storage account show --name {address.account} --query id --output tsv)"
                command = permissions.admins_command("Storage Blob Data Contributor", scope)
                cause += " Even an Owner needs a role for the data. "
                cause += f"An admin can run {command}, or you can set AZURE_STORAGE_KEY."
            is_denied = getattr(error, "status_code", None) == 403
            raise CloudError(f"Azure failed at {what} {address}: {cause}", is_final=is_denied) from error
