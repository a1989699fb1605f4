"""Compiles a task's storage into the spec's buckets."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from skystack.compiler.codec import to_pairs
from skystack.compiler.spec import Bucket, Mount
from skystack.errors import InputError
from skystack.task import buckets
from skystack.task.model import WORKDIR, Storage, Task
from skystack.task.mounts import URL, normalise

_WEIGHTS = {"vfs_read_chunk_streams": 16, "vfs_read_chunk_size": "32M"}
_SAMPLES = {"vfs_read_chunk_streams": 0, "vfs_read_chunk_size": "8M"}
PRESETS: dict[str, dict[str, object]] = {
    "MODEL_CHECKPOINT_RO": {**_WEIGHTS, "read_only": True},
    "MODEL_CHECKPOINT_RW": {**_WEIGHTS, "transfers": 8},
    "DATASET_RO": {**_SAMPLES, "read_only": True},
    "DATASET_RW": {**_SAMPLES, "transfers": 16},
}
SIZE = re.compile(r"\d+(\.\d+)?(b|[kmgtp](ib?)?)?", re.IGNORECASE), "a size such as 64M or 20G"
TIME = re.compile(r"(\d+(\.\d+)?(ms|s|m|h))+|\d+(\.\d+)?[dwMy]?"), "a time such as 5s or 1h"
TUNING_FORMATS = {
    "buffer_size": SIZE, "vfs_cache_max_size": SIZE, "vfs_read_ahead": SIZE, "vfs_read_chunk_size": SIZE,
    "vfs_cache_max_age": TIME, "vfs_write_back": TIME,
}  # fmt: skip
# Gives the mount for a local path, as typed, at a place in the task.
CompileUpload = Callable[[str, str], Mount]


def compile_buckets(task: Task, local: CompileUpload) -> tuple[Bucket, ...]:
    found = []
    for destination, storage in task.file_mounts.items():
        if isinstance(storage, Storage):
            found.append(_BucketCompiler(task.places[f"file_mounts.{destination}"], storage).bucket(destination, local))
    for destination in task.file_mounts:
        _check_not_inside_mount(normalise(destination), task.places[f"file_mounts.{destination}"], found)
    for name in {one.name for one in found if one.is_named and not one.persistent}:
        if any(one.is_named and one.name == name and one.persistent for one in found):
            raise InputError(f"{task.places['file_mounts']}: the bucket {name} is given as persistent and as not.")
    return tuple(sorted(found, key=lambda bucket: bucket.destination))


def _check_not_inside_mount(destination: str, place: str, found: list[Bucket]) -> None:
    for bucket in found:
        if bucket.mode != "COPY" and destination.startswith(bucket.destination + "/"):
            raise InputError(f"{place}: lies inside the bucket at {bucket.destination}, and would be written into it.")


class _BucketCompiler:
    def __init__(self, place: str, storage: Storage) -> None:
        self._place, self._storage = place, storage

    def _refuse(self, problem: str) -> NoReturn:
        raise InputError(f"{self._place}: {problem}")

    def bucket(self, destination: str, local: CompileUpload) -> Bucket:
        storage, tuning = self._storage, self._tuning()
        if normalise(destination) == "~" and storage.mode != "COPY":
            self._refuse(f"a bucket would hide the node's home. Mount it at a folder such as {WORKDIR}/data.")
        bucket = Bucket(
            destination=normalise(destination),
            name=storage.name or "",
            store=storage.store,
            mode=storage.mode,
            read_only=bool(tuning.pop("read_only", False)),
            tuning=to_pairs(tuning),
        )
        if isinstance(storage.source, str) and URL.match(storage.source):
            return self._at_url(bucket, storage.source)
        if not storage.name:
            self._refuse("needs a bucket: give its `name`, or its URL as `source`.")
        if not buckets.NEW_NAME.fullmatch(storage.name) or ".." in storage.name:
            rule = "3 to 63 lower-case letters, digits, dots, - and _, and starts and ends with a letter or digit"
            self._refuse(f"{storage.name!r} cannot be a bucket's name. One has {rule}.")
        return replace(bucket, is_named=True, persistent=storage.persistent, uploads=self._uploads(local))

    def _at_url(self, bucket: Bucket, url: str) -> Bucket:
        """Completes a bucket that is given by its URL. `persistent` is ignored, since skystack never deletes one."""
        address, path = buckets.split_url(url) or self._refuse("this kind of URL is not supported.")
        if not buckets.NAME.fullmatch(address.name):
            self._refuse(f"{address.name!r} is not the name of a bucket.")
        if not path.isprintable() or (path and {"", ".", ".."} & {*path.split("/")}):
            self._refuse(f"{path!r} cannot be a path in a bucket.")
        if bucket.store not in (None, address.store):
            self._refuse(f"store is {bucket.store}, and the source is in {address.store}.")
        if bucket.name not in ("", address.name):
            self._refuse(f"name is {bucket.name}, and the source is in {address.name}. Leave the name out.")
        return replace(bucket, store=address.store, account=address.account, name=address.name, path=path)

    def _uploads(self, local: CompileUpload) -> tuple[Mount, ...]:
        """Returns what is uploaded. A single folder's content goes to the top, and a list's items keep their names."""
        source = self._storage.source
        if source is None:
            return ()
        if isinstance(source, str):
            return (local(source or self._refuse("a source cannot be empty."), self._place),)
        if not all(source) or any(URL.match(path) for path in source):
            self._refuse("a list of sources holds only local paths.")
        names = [os.path.basename(os.path.normpath(path)) for path in source]
        if len({*names} - {"", ".", "..", "~"}) < len(names):
            self._refuse("each source in a list goes to the bucket under its last name, so it needs one of its own.")
        return tuple(replace(local(path, self._place), destination=n) for path, n in zip(source, names, strict=True))

    def _tuning(self) -> dict[str, object]:
        storage = self._storage
        config: Mapping[str, Any] = storage.config or {}
        for key, mode in ("mount", "MOUNT"), ("mount_cached", "MOUNT_CACHED"):
            if config.get(key) and storage.mode != mode:
                self._refuse(f"config.{key} needs mode: {mode}.")
        if storage.type and storage.mode != "MOUNT_CACHED":
            self._refuse("type needs mode: MOUNT_CACHED.")
        given = {**PRESETS.get(storage.type or "", {}), **config.get("mount", {}), **config.get("mount_cached", {})}
        given.pop("hf_mount_args", None)
        for key, (form, words) in TUNING_FORMATS.items():
            if key in given and not form.fullmatch(str(given[key])):
                self._refuse(f"config.mount_cached.{key}: expected {words}, found {given[key]!r}.")
        return given
