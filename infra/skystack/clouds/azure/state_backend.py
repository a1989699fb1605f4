"""Reads and writes the files of a Pulumi backend in a blob container."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from skystack.clouds.azure import credentials
from skystack.clouds.features import StateFiles, split_address
from skystack.errors import CloudError

if TYPE_CHECKING:
    from azure.storage.blob import ContainerClient

OPTIONS: dict[str, Any] = {"connection_timeout": 5, "read_timeout": 10, "retry_total": 1, "initial_backoff": 1}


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
    account = given.get("storage_account") or variable("ACCOUNT")
    key, signature = variable("KEY"), variable("SAS_TOKEN")
    if not (key or signature) and (text := variable("CONNECTION_STRING")):
        return ContainerClient.from_connection_string(text, name, **OPTIONS)
    if not account:
        raise CloudError("no storage account is named. Set AZURE_STORAGE_ACCOUNT.")
    credential = {"account_name": account, "account_key": key} if key else signature or credentials.storage_credential()
    return ContainerClient(account_url(account, given), name, credential, **OPTIONS)


def variable(name: str) -> str:
    return os.environ.get(f"AZURE_STORAGE_{name}", "")


def account_url(account: str, given: Mapping[str, str]) -> str:
    domain = given.get("domain") or variable("DOMAIN") or "blob.core.windows.net"
    is_emulator = (given.get("localemu") or variable("IS_LOCAL_EMULATOR")).lower() in ("1", "t", "true")
    by_path = is_emulator or domain.startswith(("127.0.0.1", "localhost"))
    protocol = given.get("protocol") or variable("PROTOCOL") or "https"
    return f"{protocol}://{f'{domain}/{account}' if by_path else f'{account}.{domain}'}"
