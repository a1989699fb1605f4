"""The record of each path that skystack put on the node: what was sent, and how the path looked afterwards.

A path that still looks the same holds nothing of a job's, so a sync may replace or remove it.
"""

from __future__ import annotations

import fcntl
import os
import signal
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

from skystack_agent.database import Database
from skystack_agent.node import Node
from skystack_agent.wire import CHUNK, FILE, FOLDER, WORKDIR_OWNER

# What a signature holds of a file or a link.
LOOK, FORM = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns"), "%d %d %d %d"


class Row(NamedTuple):
    # As `describe` gives it.
    sent: str
    # As `look` gave it.
    seen: str


def rows(db: Database, owner: str, paths: Iterable[str] | None = None) -> dict[str, Row]:
    """Returns all of the owner's rows, or those that it has of these paths."""
    query = "SELECT path, sent, seen FROM files WHERE owner = ?"
    found: Iterable[tuple[bytes, str, str]]
    if paths is None:
        found = db.sql.execute(query, (owner,))
    else:
        found = (row for path in paths for row in db.sql.execute(query + " AND path = ?", (owner, os.fsencode(path))))
    return {os.fsdecode(path): Row(sent, seen) for path, sent, seen in found}


def describe(kind: str, mode: int, token: str) -> str:
    """Returns a manifest's entry as one string. The token is a file's digest or a link's target."""
    return f"{kind}{mode:o} {token!a}"


def content_of(sent: str) -> str:
    """Returns the kind and the token of a description, without its mode."""
    return sent[0] + sent.partition(" ")[2]


def read_content(path: str) -> str | None:
    """Returns `content_of` for the file or link at the path. None for anything else, or if it cannot be read."""
    import hashlib

    digest = hashlib.sha256()
    with suppress(OSError):
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            return f"l{os.readlink(path)!a}"
        if stat.S_ISREG(mode):
            with open(path, "rb") as file:
                for data in iter(lambda: file.read(CHUNK), b""):
                    digest.update(data)
            return f"{FILE}{digest.hexdigest()!a}"
    return None


def signature(path: str | bytes) -> str:
    """Returns what is at a path, in a form that every write changes. Empty if nothing is."""
    try:
        return signature_of(os.lstat(path))
    except (FileNotFoundError, NotADirectoryError):
        return ""


def signature_of(info: os.stat_result) -> str:
    if stat.S_ISDIR(info.st_mode):
        return FOLDER
    return FORM % LOOK(info)


def is_being_written(path: str) -> bool:
    """Returns whether a process has the file open for writing. Linux tells that by refusing a lease."""
    if sys.platform != "linux":
        return False
    with suppress(OSError):
        file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            # A writer that comes during the lease would otherwise end this process with SIGIO.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return True
        finally:
            os.close(file)
    return False


def is_cache(path: str) -> bool:
    """Returns whether git or Python rewrites this file by itself, from other files. Such a change is nobody's work."""
    return path.endswith("/.git/index") or (path.endswith(".pyc") and "/__pycache__/" in path)


def bucket_folders(node: Node) -> tuple[str, ...]:
    """Returns the folders that buckets cover, also those not mounted just now, since that can change during a sync."""
    if not os.path.isdir(node.buckets):
        return ()
    from skystack_agent.buckets.bucket_mount import all_mounts

    mounts = all_mounts(node)
    return tuple(place + "/" for one in mounts for place in (one.point, node.locate(one.config["destination"])))


def last_seal(db: Database, owner: str, source: str | None) -> tuple[str | None, dict[str, str]]:
    """Returns the last sync's seal unless the source or the mounts differ, and how its paths without a row looked."""
    seal, mounts, others = db.fact(f"seal of {owner}") or (None, None, {})
    is_same = (db.fact(f"source of {owner}"), db.fact("mounts")) == (source, mounts)
    return (seal, others) if is_same else (None, {})


def survey(db: Database, owner: str, source: str) -> dict[str, Any]:
    """Returns the last sync's seal if the node's files are as that left them, and whether there has been no sync.

    A seal stands for the client's files as they were then.
    """
    query = "SELECT path, seen FROM files WHERE owner = ?"
    seal, others = last_seal(db, owner, source)
    holds = seal and all(signature(path) == seen for path, seen in others.items())
    holds = holds and _are_unchanged(db.sql.execute(query, (owner,)))
    return {"seal": seal if holds else None, "is_bare": not db.sql.execute(query + " LIMIT 1", (owner,)).fetchall()}


def _are_unchanged(found: Iterable[tuple[bytes, str]]) -> bool:
    """Returns whether each path has its signature. Every sync waits for this loop, so it calls as little as it can."""
    lstat = os.lstat
    try:
        for path, seen in found:
            if (FORM % LOOK(lstat(path)) if seen != FOLDER else signature(path)) != seen:
                return False
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def changed_paths(node: Node, db: Database, owner: str) -> dict[str, Row]:
    """Returns the owner's paths that no longer look as they did."""
    hidden = bucket_folders(node)
    found = db.sql.execute("SELECT path, sent, seen FROM files WHERE owner = ?", (owner,)).fetchall()
    changed = {os.fsdecode(path): Row(sent, seen) for path, sent, seen in found if signature(path) != seen}
    return {path: row for path, row in changed.items() if not (path + "/").startswith(hidden)}


def accept_current(db: Database, owner: str, path: str) -> None:
    """Accepts the path as it looks now."""
    query = "UPDATE files SET seen = ? WHERE owner = ? AND path = ?"
    db.sql.execute(query, (signature(path), owner, os.fsencode(path)))


def damaged_mounts(node: Node, db: Database) -> dict[str, tuple[str, bool]]:
    """Returns, for each mount with a file deleted or changed on the node, one such file and whether it is gone."""
    damaged = {}
    for destination in db.fact("mounts") or []:
        changed = {path: row for path, row in changed_paths(node, db, destination).items() if not is_cache(path)}
        touched = []
        # The missing ones first.
        for path in sorted(changed, key=os.path.lexists):
            if changed[path].sent[0] == FOLDER or read_content(path) != content_of(changed[path].sent):
                damaged[destination] = destination + path[len(node.locate(destination)) :], not signature(path)
                break
            touched.append(path)
        if touched:
            # So that they are not read again at each launch.
            with db.transaction():
                for path in touched:
                    accept_current(db, destination, path)
    return damaged


def owners(db: Database) -> list[str]:
    """Returns the workdir, and the mounts of the present task."""
    return [WORKDIR_OWNER, *(db.fact("mounts") or [])]
