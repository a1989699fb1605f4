"""Creates, lists and deletes a task's blob containers, and tells rclone how to reach them."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skystack.clouds import config
from skystack.clouds.azure import api, credentials, permissions, roles, settings
from skystack.clouds.buckets import BucketAccess, BucketLocation, BucketStore, Tags
from skystack.clouds.cluster_tags import PREFIX
from skystack.clouds.model import ClusterRef
from skystack.errors import CloudError, InputError
from skystack.task.buckets import ACCOUNT, Address

if TYPE_CHECKING:
    from azure.storage.blob import BlobServiceClient

# Directory markers keep empty folders.
RCLONE_OPTIONS = {"type": "azureblob", "no_check_container": "true", "directory_markers": "true"}
CONTAINER = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
# The keys of metadata are C# names.
KEY_PREFIX = PREFIX.replace("-", "_")
# Azure allows a delegated signature seven days at most.
SIGNATURE_LIFETIME = timedelta(days=6)
CLIENT_OPTIONS: dict[str, Any] = {"connection_timeout": 5, "read_timeout": 10, "retry_total": 1, "initial_backoff": 1}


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
    subscription = credentials.login().subscription
    account_id = storage_accounts(subscription).get(address.account or "")
    if account_id and permissions.of_caller(account_id).allow(permissions.ASSIGN_ROLES):
        return None
    return role_refusal(address, subscription, account_id)


def storage_accounts(subscription: str) -> dict[str, str]:
    """Maps the name of each storage account in the subscription to its id."""
    return {item["name"]: item["id"] for item in api.listing(f"/subscriptions/{subscription}{roles.STORAGE_ACCOUNTS}")}


def role_refusal(address: Address, subscription: str, account_id: str | None) -> str:
    if not account_id:
        return f"{address} is not in the subscription {subscription}, so the nodes get no role."
    command = permissions.admins_command(permissions.ROLE_ADMIN, account_id)
    return f"You may not give the nodes' identity a role on {address}. An admin can run {command}."


def variable(name: str) -> str:
    return os.environ.get(f"AZURE_STORAGE_{name}", "")


def account_url(account: str, given: Mapping[str, str]) -> str:
    domain = given.get("domain") or variable("DOMAIN") or "blob.core.windows.net"
    is_emulator = (given.get("localemu") or variable("IS_LOCAL_EMULATOR")).lower() in ("1", "t", "true")
    by_path = is_emulator or domain.startswith(("127.0.0.1", "localhost"))
    protocol = given.get("protocol") or variable("PROTOCOL") or "https"
    return f"{protocol}://{f'{domain}/{account}' if by_path else f'{account}.{domain}'}"


def _arm_credential() -> Any:
    """Returns the login of the ARM_ variables, if any. Neither the SDK's default chain nor rclone reads those."""
    if "AZURE_CLIENT_ID" in os.environ or credentials.method() in ("cli", "default"):
        return None
    return credentials.credential(credentials.login(), credentials.endpoints().authority)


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
    return settings.storage_account() or variable("ACCOUNT") or _connection(os.environ).get("AccountName", "")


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
    return account_url(address.account or "", {})


def _signed_access(address: Address, signature: str) -> BucketAccess:
    return BucketAccess({**RCLONE_OPTIONS, "sas_url": f"{_url(address)}/{address.name}?{signature}"})


def _options(address: Address, **more: str) -> dict[str, str]:
    return {**RCLONE_OPTIONS, "account": address.account or "", "endpoint": _url(address), **more}


def _metadata(tags: Tags) -> dict[str, str]:
    return {key.replace(PREFIX, KEY_PREFIX): value for key, value in tags.items()}


def _tags(metadata: Mapping[str, str] | None) -> Tags:
    return {key.replace(KEY_PREFIX, PREFIX): value for key, value in (metadata or {}).items()}


def _advice(address: Address) -> str:
    scope = f"$(az storage account show --name {address.account} --query id --output tsv)"
    command = permissions.admins_command("Storage Blob Data Contributor", scope)
    return f"Even an Owner needs a role for the data. An admin can run {command}, or you can set AZURE_STORAGE_KEY."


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
                cause += f" {_advice(address)}"
            is_denied = getattr(error, "status_code", None) == 403
            raise CloudError(f"Azure failed at {what} {address}: {cause}", is_final=is_denied) from error
