"""Hands the writes that a bucket has refused to a client, so that a node which cannot stop need not keep them.

The node lays the cached files out in a folder, the client fetches that, and then says so. The uploads go on, and a job
still counts such a file as unsaved.
"""

from __future__ import annotations

import os

from skystack_agent.buckets import bucket_mount
from skystack_agent.database import Database
from skystack_agent.node import STATE, Node, remove_folder

FOLDER = f"~/{STATE}/unsaved"
# Ends the name of a file of which the cache has only the parts that were written. The rest of it is zeros.
INCOMPLETE = ".incomplete"
# Seconds for which a node that goes down still tries to upload what a client has a copy of.
LAST_UPLOAD_TIMEOUT = 5


def lay_out(node: Node, db: Database) -> dict[str, object] | None:
    """Links each unsaved file into FOLDER, as BUCKET/PATH. Returns None if a client has them all already."""
    remove_folder(folder := node.locate(FOLDER))
    if not (versions := _versions(node)) or is_complete(node, db):
        return None
    size = 0
    for mount in bucket_mount.all_mounts(node):
        for name in mount.unsaved():
            link = os.path.join(folder, mount.config["path"], name if mount.has_whole(name) else name + INCOMPLETE)
            os.makedirs(os.path.dirname(link), exist_ok=True)
            # One bucket may be mounted at two places.
            while os.path.exists(link):
                link += "~"
            os.link(mount.cached_file(name), link)
            size += os.path.getsize(link)
    return {"folder": FOLDER, "versions": versions, "size": size}


def confirm(node: Node, db: Database, versions: dict[str, str]) -> None:
    """Notes that a client has what `lay_out` has returned."""
    db.set_fact("rescued", versions)
    remove_folder(node.locate(FOLDER))


def is_complete(node: Node, db: Database) -> bool:
    """Returns whether there are unsaved files, and a client has each of them as it is now."""
    versions = _versions(node)
    return bool(versions) and versions.items() <= (db.fact("rescued") or {}).items()


def _versions(node: Node) -> dict[str, str]:
    """Returns the time of the last write to each unsaved file, by its mount's key and its name."""
    mounts = bucket_mount.all_mounts(node)
    return {f"{mount.key}/{name}": str(mount.written_at(name)) for mount in mounts for name in mount.unsaved()}
