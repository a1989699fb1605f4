"""Tells whether a stopped cluster has files that would be lost with it.

A stopped node cannot be asked. So this goes by what the last wait for its uploads found, and by its autostop: a node
that is to destroy itself stops instead when it has such files.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Literal

from skystack.clouds import registry
from skystack.clouds.model import ClusterRef
from skystack.clusters.record import Record
from skystack.system import home


def _file(cluster: ClusterRef, finding: str) -> Path:
    return home.location() / "writes" / f"{cluster.id}.{finding}"


def note(cluster: ClusterRef, finding: Literal["saved", "unsaved"] | None) -> None:
    """Remembers what became of the nodes' writes to buckets. None is for nodes that may write again."""
    # A full disk must not keep a cluster from being stopped.
    with suppress(OSError):
        for earlier in "saved", "unsaved":
            _file(cluster, earlier).unlink(missing_ok=True)
        if finding:
            home.folder("writes")
            _file(cluster, finding).touch()


def destroys_itself(record: Record) -> bool:
    """Whether the cluster's autostop would have destroyed it, and not stopped it, had all its files been saved."""
    may_only_stop = record.only_stops or registry.load(record.cluster.cloud).traits.is_destroyed_by_client
    return bool((record.autostop or {}).get("down")) and not may_only_stop


def may_have_writes(cluster: ClusterRef, *, destroys_itself: bool) -> bool:
    """Whether the cluster's stopped nodes may have writes that their buckets lack."""
    from skystack.clusters import bucket_records

    is_suspect = destroys_itself and bucket_records.has_any(cluster) and not _file(cluster, "saved").exists()
    return is_suspect or _file(cluster, "unsaved").exists()


def due_downloads(cluster_id: str, key: str = "*") -> list[Path]:
    """Lists the files that stand for the downloads that are yet to be fetched."""
    return sorted((home.location() / "downloads").glob(f"{cluster_id}.{key}.json"))


def has_failed_download(cluster_id: str) -> bool:
    with suppress(OSError, ValueError):
        return any(json.loads(file.read_bytes()).get("tries") for file in due_downloads(cluster_id))
    return False
