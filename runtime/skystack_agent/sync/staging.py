"""Keeps a change on the node until its turn (see `turns`), and then applies it.

A change is a folder with `plan.json`, the content of the files that it needs under their digests, and any `setup.json`.
"""

from __future__ import annotations

import json
import math
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from skystack_agent.database import Database
from skystack_agent.jobs import change_queue
from skystack_agent.jobs.change_queue import Change
from skystack_agent.node import Node, open_private
from skystack_agent.setup import setup_record
from skystack_agent.sync import apply, file_index
from skystack_agent.sync.receiver import Feed, Manifest, Wanted
from skystack_agent.wire import CHUNK, FILE, WORKDIR_OWNER, kept_text

# The cause of a change in which no file differs.
SETUP = "their setup"


class Draft:
    """A change that is being received. It has no effect until it is committed."""

    def __init__(self, node: Node, db: Database, after: int) -> None:
        self._node, self._db = node, db
        self._change = Change(os.urandom(8).hex(), after, SETUP)
        self._plan: dict[str, Any] = {"manifests": [], "mounts": None, "withdrawn": []}
        self._setup: Mapping[str, Any] | None = None

    def set_mounts(self, destinations: Sequence[str], withdrawn: Sequence[str]) -> None:
        """Makes it a launch's. Needs the lock `files`, and the lock `setup` until it is committed."""
        # Only a launch's draft outlasts the lock `files`, so any other unlisted folder is a dead session's.
        with suppress(FileNotFoundError):
            folder = os.path.dirname(self._change.file(self._node))
            for name in set(os.listdir(folder)) - {change.name for change in change_queue.changes(self._db)}:
                shutil.rmtree(os.path.join(folder, name))
        self._plan.update(mounts=list(destinations), withdrawn=list(withdrawn))
        self._change = self._change._replace(is_launch=True)

    def set_setup(self, request: Mapping[str, Any]) -> None:
        self._setup, self._change = request, self._change._replace(has_setup=True)

    def take(self, feed: Feed, manifest: Manifest) -> int:
        """Adds the sync of one tree, and returns how many files were sent. Needs the lock `files`."""
        node, db = self._node, self._db
        root, receiver = node.locate(manifest.destination), apply.receiver_for(node, db, manifest)
        everything, (wanted, covered) = manifest.paths(root), receiver.wanted(manifest)
        now = receiver.differences(manifest)
        earlier = [
            {path for path, _ in everything.items() ^ other.items()} for other in self._earlier_trees(manifest.owner)
        ]
        differing = [path for path in (earlier[-1] if earlier else now) if not file_index.is_cache(path)]
        if not (differing or self._change.is_launch):
            return 0 if earlier else apply.sync(node, db, feed, manifest)
        # By its turn, a mount may have uncovered a file, and a new setup may need those that the last one changed.
        lacking = {*now, *covered, *(db.fact("patched") or ()), *(path for paths in earlier for path in paths)}
        digests = {
            path[len(root) + 1 :]: token
            for path, (kind, _, token) in everything.items()
            if kind == FILE and path in lacking
        }
        arrived = self._store_content(feed, digests)
        entries = [[name, kind, mode, arrived.get(name, token)] for name, kind, mode, token in manifest.entries]
        self._plan["manifests"].append(manifest._replace(entries=entries))
        if differing and self._change.cause == SETUP:
            self._change = self._change._replace(cause=receiver.shown(min(differing, key=len)))
        if manifest.owner == WORKDIR_OWNER:
            change = setup_record.change_in(node, db, wanted)
            self._change = self._change._replace(
                workdir={"source": manifest.source, "seal": manifest.seal, "change": change}
            )
        return len(arrived)

    def _earlier_trees(self, owner: str) -> Iterator[Wanted]:
        for change in change_queue.changes(self._db):
            plan = _plan(self._node, change)
            if owner in plan["withdrawn"]:
                yield {}
            for manifest in plan["manifests"]:
                if manifest.owner == owner:
                    yield manifest.paths(self._node.locate(manifest.destination))

    def _store_content(self, feed: Feed, digests: Mapping[str, str]) -> dict[str, str]:
        """Returns the digests of what was sent, which are not the manifest's for a file that changed on its way."""
        node, own = self._node, self._change
        os.makedirs(own.file(node), mode=0o700, exist_ok=True)
        for change in change_queue.changes(self._db):
            for digest in set(os.listdir(change.file(node))).intersection(digests.values()):
                with suppress(OSError):
                    os.link(change.file(node, digest), own.file(node, digest))
        needed = {name: digest for name, digest in digests.items() if not os.path.exists(own.file(node, digest))}
        parts, arrived = feed.parts(needed), {}
        for name in needed:
            with open(own.file(node, "partial"), "wb", opener=open_private) as file:
                end: Sequence[Any] = ()
                while not end:
                    data, end = next(parts)
                    file.write(data)
            os.utime(file.name, ns=(end[0], end[0]))
            os.replace(file.name, own.file(node, end[1]))
            arrived[name] = end[1]
        return arrived

    def commit(self) -> None:
        """Puts it into the queue, unless it changes nothing. Call inside a transaction."""
        if not (self._plan["manifests"] or self._change.is_launch):
            return
        os.makedirs(self._change.file(self._node), mode=0o700, exist_ok=True)
        for name, content in ("plan.json", self._plan), ("setup.json", self._setup):
            if content:
                with open(self._change.file(self._node, name), "w", opener=open_private) as file:
                    json.dump(content, file)
        # Another client may have submitted a job meanwhile.
        change = self._change._replace(after=max(self._change.after, change_queue.last_job_id(self._db)))
        change_queue.set_changes(self._db, [*change_queue.changes(self._db), change])

    def discard(self) -> None:
        shutil.rmtree(self._change.file(self._node), ignore_errors=True)


def _plan(node: Node, change: Change) -> dict[str, Any]:
    with open(change.file(node, "plan.json")) as file:
        plan = json.load(file)
    return {**plan, "manifests": [Manifest(*fields) for fields in plan["manifests"]]}


class StagedFeed(Feed):
    """A staged change's content. A file that it lacks was right at that time, and stays as a job has left it."""

    def __init__(self, folder: str, report_kept: Callable[[list[str]], None]) -> None:
        self._folder, self._report_kept = folder, report_kept

    def has(self, digest: str) -> bool:
        return os.path.exists(f"{self._folder}/{digest}")

    def parts(self, digests: dict[str, str]) -> Iterator[tuple[memoryview, Sequence[Any]]]:
        for digest in digests.values():
            with open(f"{self._folder}/{digest}", "rb") as file:
                while data := file.read(CHUNK):
                    yield memoryview(data), ()
                yield memoryview(b""), (os.fstat(file.fileno()).st_mtime_ns, digest)

    def report_kept(self, paths: list[str]) -> None:
        self._report_kept(paths)


def _apply(node: Node, db: Database, staged: Sequence[Change], report_kept: Callable[[list[str]], None]) -> None:
    for change in staged:
        plan = _plan(node, change)
        if change.is_launch:
            apply.set_mounts(node, db, plan["mounts"], plan["withdrawn"])
        for manifest in plan["manifests"]:
            apply.sync(node, db, StagedFeed(change.file(node), report_kept), manifest)


def prepare(node: Node, db: Database, request: Mapping[str, Any], say: Callable[[str], None]) -> bool:
    """Applies what a rank or a hidden setup job needs, before its script. Returns whether the script is to run."""

    def report_kept(paths: list[str]) -> None:
        say(f"the node {kept_text(paths)}")

    with node.lock("files"):
        staged = change_queue.needed_by(db, request.get("serves") or request["part"]["id"])
        _apply(node, db, staged, report_kept)
        if "serves" not in request:
            with db.transaction():
                change_queue.remove(node, db, staged)
            return True
        if not request["script"] or (not request["is_forced"] and setup_record.is_done_for(db, request["done_for"])):
            return False
        cause = setup_record.cause_of_rerun(db, request["done_for"])
        if setup_record.discard_patches(db):
            last = max(number for number, change in enumerate(staged) if change.is_launch)
            _apply(node, db, staged[last:], report_kept)
    say(f"running setup again: {cause}" if cause else "running setup")
    return True


def catch_up(node: Node, db: Database, feed: Feed) -> None:
    """Applies the files of the changes that no job has needed yet. Needs the lock `files`."""
    staged = change_queue.needed_by(db, math.inf)
    try:
        _apply(node, db, staged, feed.report_kept)
    except BaseException:
        if any(change.is_launch for change in staged):
            db.set_fact("marker", None)
        raise
    finally:
        with db.transaction():
            for change in staged:
                if change.has_setup:
                    change_queue.drop_setup(node, db, change)
            change_queue.remove(node, db, staged)
