"""A Cloud Storage bucket that is Pulumi's backend, reached as its address tells Pulumi to."""

import os
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from skystack.clouds.gcp import api, tokens
from skystack.clouds.state_backend import Store


class Bucket(Store):
    def __init__(self, url: str) -> None:
        tokens.require_extra()
        address = urlsplit(url)
        folder = address.path.strip("/")
        self._objects = f"storage/v1/b/{address.netloc}/o"
        self._prefix = dict(parse_qsl(address.query)).get("prefix", "") + folder + "/" * bool(folder)

    def listing(self, folder: str) -> dict[str, str]:
        start = f"{self._prefix}{folder}/"
        found: dict[str, str] = {}
        query = {"prefix": start, "delimiter": "/"}
        while True:
            page = api.as_json(send("GET", self._objects, query))
            found |= {item["name"][len(start) :]: str(item["generation"]) for item in page.get("items", ())}
            if not page.get("nextPageToken"):
                return found
            query["pageToken"] = page["nextPageToken"]

    def read(self, name: str) -> bytes | None:
        with api.unless_missing():
            return send("GET", self._path(name), {"alt": "media"})
        return None

    def write(self, name: str, content: bytes) -> None:
        send("POST", f"upload/{self._objects}", {"uploadType": "media", "name": self._prefix + name}, data=content)

    def delete(self, name: str) -> None:
        with api.unless_missing():
            send("DELETE", self._path(name), {})

    def _path(self, name: str) -> str:
        return f"{self._objects}/{quote(self._prefix + name, safe='')}"


def other_host() -> str | None:
    """As in Google's own clients, and so in Pulumi. It gets no credentials."""
    other = os.environ.get("STORAGE_EMULATOR_HOST", "").rstrip("/")
    return (other if "://" in other else f"http://{other}") if other else None


def send(method: str, path: str, query: dict[str, str], **content: Any) -> bytes:
    host = other_host() or "https://storage.googleapis.com"
    return api.send(method, f"{host}/{path}", query, is_anonymous=bool(other_host()), **content)
