"""Reads and writes the files of a Pulumi backend in Cloud Storage."""

from urllib.parse import quote

from skystack.clouds.common.http import ignore_not_found
from skystack.clouds.features import StateFiles, split_address
from skystack.clouds.gcp import credentials
from skystack.clouds.gcp.api import STORAGE, UPLOADS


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
