"""Direct access to the files of a backend that is a folder or a bucket, which is much faster than starting Pulumi."""

import os
from contextlib import suppress
from pathlib import Path

from skystack.clouds import registry
from skystack.clouds.features import StateFiles, Storage
from skystack.engine.backend import STACKS, Backend, stack_in
from skystack.errors import CloudError
from skystack.system import home


class FolderFiles(StateFiles):
    def __init__(self, root: Path) -> None:
        self._root = root

    def listing(self, folder: str) -> dict[str, str]:
        found = {}
        with suppress(FileNotFoundError), os.scandir(self._root / folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    found[entry.name] = f"{entry.stat().st_mtime_ns} {entry.stat().st_size}"
        return found

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self._root / name).read_bytes()
        return None

    def write(self, name: str, content: bytes) -> None:
        (self._root / name).parent.mkdir(parents=True, exist_ok=True)
        home.write_atomically(self._root / name, content, 0o666)

    def delete(self, name: str) -> None:
        # Pulumi keeps a file's attributes in a second one.
        for suffix in "", ".attrs":
            (self._root / (name + suffix)).unlink(missing_ok=True)


def for_backend(backend: Backend) -> StateFiles | None:
    """Returns a backend's files, or None for Pulumi Cloud and for a bucket whose cloud's SDK is not installed."""
    if backend.folder:
        return FolderFiles(backend.folder)
    scheme = backend.url.partition("://")[0]
    for cloud in map(registry.load, registry.names()):
        if scheme in cloud.traits.backend_schemes:
            with suppress(CloudError):
                return cloud.feature(Storage).state_files(backend.url)
    return None


def stack_versions(files: StateFiles) -> dict[str, str]:
    """Lists skystack's stacks, each with a version that changes whenever the stack does."""
    return {stack: version for file, version in files.listing(STACKS).items() if (stack := stack_in(file))}
