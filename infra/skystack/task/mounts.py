"""`workdir` and `file_mounts`."""

import posixpath
import re

from skystack.task import git, quantities
from skystack.task.document import Reader, Value
from skystack.task.model import WORKDIR, GitSource, Storage
from skystack.task.resources import DISK_TIERS

URL = re.compile(r"[a-z][a-z0-9+.-]*://", re.IGNORECASE)
STORES = ("s3", "gcs", "azure", "r2", "ibm", "oci", "nebius", "coreweave", "vastdata", "hf", "volume")
PRESETS = ("MODEL_CHECKPOINT_RO", "MODEL_CHECKPOINT_RW", "DATASET_RO", "DATASET_RW")
MOUNT: dict[str, Reader] = {
    "read_only": Value.boolean,
    "hf_mount_args": lambda v: tuple(item.text() for item in v.items()),
}
MOUNT_CACHED: dict[str, Reader] = {
    **dict.fromkeys(["buffer_size", "vfs_cache_max_size", "vfs_cache_max_age", "vfs_read_ahead"], Value.text),
    **dict.fromkeys(["vfs_read_chunk_size", "vfs_write_back"], Value.text),
    "transfers": lambda v: v.integer(1),
    "vfs_read_chunk_streams": Value.integer,
    "read_only": Value.boolean,
}
CONFIG: dict[str, Reader] = {
    **dict.fromkeys(["storage_type", "attach_mode"], Value.text),
    "disk_size": quantities.whole_gb,
    "disk_tier": lambda v: v.choice(DISK_TIERS),
    "mount": lambda v: v.record(MOUNT),
    "mount_cached": lambda v: v.record(MOUNT_CACHED),
}


def _storage_source(value: Value) -> str | tuple[str, ...]:
    if not value.is_list:
        return value.text()
    return tuple(item.text() for item in value.items()) or value.fail("needs at least one path.")


STORAGE: dict[str, Reader] = {
    "name": Value.text,
    "source": _storage_source,
    "store": lambda v: v.choice(STORES),
    "mode": lambda v: v.choice(["MOUNT", "COPY", "MOUNT_CACHED"]),
    "persistent": Value.boolean,
    "type": lambda v: v.choice(PRESETS),
    "config": lambda v: v.record(CONFIG),
}


def normalise(destination: str) -> str:
    """Returns the destination as a path that starts with `~` or `/`. One that leaves the home keeps its `..`."""
    if destination.startswith("/"):
        return posixpath.normpath("/" + destination.lstrip("/"))
    if destination != "~" and not destination.startswith("~/"):
        destination = f"{WORKDIR}/{destination}"
    relative = posixpath.normpath("." + destination[1:])
    return "~" if relative == "." else f"~/{relative}"


def read_workdir(value: Value) -> str | GitSource:
    if value.is_map:
        return git.read(value)
    return value.text() or value.fail("is empty. Write . for the current directory.")


def read_file_mounts(section: Value, has_workdir: bool) -> dict[str, str | Storage]:
    seen: dict[str, str] = {}
    for destination, value in section.entries().items():
        target = normalise(value.with_text(destination).text())
        if URL.match(destination):
            value.fail("a destination is a path on the node, not a URL.")
        if not destination:
            value.fail("a destination cannot be empty.")
        if ".." in target.split("/") or target == "/":
            value.fail("this destination leads out of the node's home. Write it as an absolute path.")
        if has_workdir and target == WORKDIR:
            value.fail(f"workdir already goes to {WORKDIR}.")
        if seen.setdefault(target, destination) != destination:
            value.fail(f"is the same place as {seen[target]}.")
    return {destination: _source(value) for destination, value in section.entries().items()}


def _source(value: Value) -> str | Storage:
    if value.is_map:
        given = value.record(STORAGE)
        return Storage(**{"persistent": given.get("store") != "volume", **given})
    text = value.text()
    if URL.match(text):
        return Storage(source=text, mode="COPY")
    return text or value.fail("a source cannot be empty.")
