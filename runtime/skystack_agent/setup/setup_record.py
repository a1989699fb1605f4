"""What the node remembers of its last setup, and from that whether setup must run again.

Facts: `setup` is a `Record`, `setup inputs` are its `Inputs`, and `patched` lists the synced paths that it changed.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from skystack_agent.database import Database
from skystack_agent.node import Node
from skystack_agent.setup import setup_inputs
from skystack_agent.setup.setup_inputs import Inputs
from skystack_agent.sync import file_index
from skystack_agent.wire import FOLDER, WORKDIR_OWNER


class Record(NamedTuple):
    # The runtime hash and the private hash. None unless setup ran to its end, and nothing has happened to it since.
    done_for: Sequence[str] | None = None
    # The change to the workdir that calls for another run, as of the last sync.
    change: str | None = None
    # What failed in the middle of it.
    failure: str | None = None
    # Any other cause for another run.
    doubt: str | None = None


def read(db: Database) -> Record:
    fact = db.fact("setup") or {}
    return Record(*(fact.get(name) for name in Record._fields))


def update(db: Database, **changes: Any) -> None:
    db.set_fact("setup", read(db)._replace(**changes)._asdict())


def hashes(marker: Mapping[str, Any]) -> list[str]:
    return [marker["runtime"], marker["private"]]


def is_done_for(db: Database, wanted: Sequence[str] | None) -> bool:
    """Returns whether another run of the setup with these hashes would only repeat the last one."""
    record = read(db)
    return bool(wanted) and record.done_for == wanted and not (record.change or record.doubt)


def cause_of_rerun(db: Database, wanted: Sequence[str] | None) -> str | None:
    """Returns why a setup must run although its hashes are the last one's."""
    record = read(db)
    return record.change or record.doubt if record.done_for == wanted else None


def workdir_contents(node: Node, db: Database) -> dict[str, str]:
    """Returns what counts of the workdir's files, but for those that a bucket hides."""
    rows, hidden = file_index.rows(db, WORKDIR_OWNER), file_index.bucket_folders(node)
    visible = ((path, row.sent) for path, row in rows.items() if not (hidden and (path + "/").startswith(hidden)))
    return setup_inputs.contents(node.workdir, visible)


def migrate(node: Node, db: Database) -> None:
    """Makes a record of a setup that an agent before version 4 ran. Its reads are unknown."""
    if db.fact("setup") is None and (marker := db.fact("marker")):
        db.set_fact("setup inputs", Inputs(workdir_contents(node, db), [], "", True)._asdict())
        update(db, done_for=hashes(marker) if marker["setup_done"] else None)


def change_in(node: Node, db: Database, wanted: Mapping[str, tuple[str, int, str]] | None = None) -> str | None:
    """Returns the change that matters to setup, in the workdir as it is or as it would be with these entries."""
    if not (fact := db.fact("setup inputs")):
        return None
    if wanted is None:
        files = workdir_contents(node, db)
    else:
        files = setup_inputs.contents(node.workdir, ((path, file_index.describe(*one)) for path, one in wanted.items()))
    return setup_inputs.change(node.workdir, Inputs.of(fact), files)


def before_sync(db: Database, owner: str) -> None:
    # Until `after_sync` says otherwise, in case the session is killed. The next sync judges afresh.
    if owner == WORKDIR_OWNER and read(db).done_for:
        update(db, change="a sync of the workdir broke off")


def after_sync(node: Node, db: Database, owner: str, replaced: Iterable[str]) -> None:
    with db.transaction():
        if undone := (patched := set(db.fact("patched") or ())).intersection(replaced):
            db.set_fact("patched", sorted(patched - undone))
            update(db, doubt=f"a sync has undone its change to {min(undone).rpartition('/')[2]}")
        if owner == WORKDIR_OWNER and read(db).done_for:
            update(db, change=change_in(node, db))


def note_failed_job(db: Database, job_id: int) -> None:
    """Makes setup run again if one of its commands had failed, now that a job has failed too."""
    if failure := read(db).failure:
        update(db, doubt=f"{failure}, and job {job_id} has failed since")


def discard_patches(db: Database) -> bool:
    """Lets the next sync restore the files that the last setup changed. True if there are any."""
    if not (patched := db.fact("patched")):
        return False
    with db.transaction():
        # No file looks like this, so each is sent again.
        db.sql.executemany("UPDATE files SET seen = '?' WHERE path = ?", [(os.fsencode(path),) for path in patched])
        db.set_fact("patched", None)
    return True


class Observation:
    """Watches one run of setup, from just before its script starts, and records what it read and changed."""

    def __init__(self, node: Node, db: Database, script: str, request: Mapping[str, Any]) -> None:
        from skystack_agent.setup import setup_failures
        from skystack_agent.setup.file_watch import FileWatch

        self._node, self._db, self._script = node, db, script
        self._done_for = request.get("done_for")
        self._text = "\n".join([request["script"], *request["envs"].values()])
        update(db, done_for=None)
        setup_failures.prepare(node, script)
        self._files, self._began = workdir_contents(node, db), time.time()
        self._altered = {path for owner in file_index.owners(db) for path in file_index.changed_paths(node, db, owner)}
        self.watch = FileWatch(setup_inputs.folders_to_watch(node.workdir, self._files))

    def finish(self, has_succeeded: bool) -> str | None:
        """Records the run. Returns a warning if it has succeeded although a command in it failed."""
        from skystack_agent.setup import setup_failures

        node, db, watch, start = self._node, self._db, self.watch, len(self._node.workdir) + 1
        watch.close()
        names = setup_inputs.names_read(node.workdir, self._files, watch.files | watch.folders)
        # Before earlier reads join them.
        used = [f"{node.workdir}/{name}" for name in (names if watch.is_complete else self._files)]
        names |= setup_inputs.prerequisites(node.workdir, self._files, names)
        listed = {folder[start:] for folder in watch.folders}
        before = Inputs.of(db.fact("setup inputs"))
        if not has_succeeded:
            # It may have ended before it came to them.
            names |= {name for name, content in before.files.items() if content and not before.is_whole}
            listed |= set(before.listed)
        inputs = setup_inputs.after_run(before, self._files, names, listed, self._text, not watch.is_complete)
        failure = setup_failures.first_failure(self._script, self._text, [one for one in used if "/.git/" not in one])
        with db.transaction():
            db.set_fact("setup inputs", inputs._asdict())
            if has_succeeded:
                db.set_fact("setup", Record(self._done_for, failure=failure and failure.text)._asdict())
                self._adopt_patches(inputs)
        if has_succeeded and failure and failure.is_certain:
            return f"setup has succeeded, but {failure.text}. If a job fails, the next launch runs setup again"
        return None

    def _adopt_patches(self, inputs: Inputs) -> None:
        """Makes what setup did to synced files part of its result, which no sync undoes while the setup holds."""
        node, db, patched = self._node, self._db, []
        # Nothing tells who wrote a file. If a job ran meanwhile, only one that setup names is taken for its work.
        others = db.jobs("NOT is_setup AND started_at AND coalesce(ended_at >= ?, 1)", self._began)
        named = setup_inputs.words(node.workdir, inputs) if others else None
        for owner in file_index.owners(db):
            altered = file_index.changed_paths(node, db, owner)
            for path, row in altered.items():
                folder, _, name = path.rpartition("/")
                # A folder that is gone comes back with all its files.
                if row.sent[0] == FOLDER or folder in altered or file_index.signature(path) == FOLDER:
                    continue
                is_setups = path not in self._altered and (named is None or name in named)
                if is_setups and "/.git/" not in path and not file_index.is_cache(path):
                    file_index.accept_current(db, owner, path)
                    patched.append(path)
        db.set_fact("patched", patched)
