"""The files of a self-managed Pulumi backend, wherever they are kept."""

from abc import ABC, abstractmethod
from urllib.parse import parse_qsl, unquote, urlsplit


class Store(ABC):
    """Names are relative to the backend's address, with slashes. Every method may raise CloudError or OSError."""

    @abstractmethod
    def listing(self, folder: str) -> dict[str, str]:
        """The files directly in a folder, by their last name, each with a stamp that changes when it does."""

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """Nobody ever reads a part of it."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Does nothing if there is no such file."""


def split_address(url: str) -> tuple[str, str, str]:
    """A backend's bucket, the prefix of its files' names, and its query."""
    address = urlsplit(url)
    folder = unquote(address.path).strip("/")
    prefix = dict(parse_qsl(address.query)).get("prefix", "") + folder + "/" * bool(folder)
    return address.netloc, prefix, address.query
