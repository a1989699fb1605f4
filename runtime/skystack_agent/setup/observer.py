"""Watches one run of setup: which files it reads and changes, and which of its commands fail.

Scripts have no `set -e`, so a setup may succeed although a command in it has failed.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from skystack_agent import reserve, scripts
from skystack_agent.database import Database
from skystack_agent.node import Node, remove_file
from skystack_agent.setup import file_watch, setup_inputs, setup_record
from skystack_agent.setup.setup_inputs import Inputs
from skystack_agent.sync import file_index
from skystack_agent.wire import FOLDER

SHELL_SCRIPT = re.compile(rb"#![^\n]*\b(ba|da|z|k)?sh\b")
STOPS_AT_FAILURE = re.compile(rb"^(#!\S+|\s*set)\s+(-\w*e|-o errexit)", re.MULTILINE)
CONDITION = re.compile(r"(^|;)\s*(if|elif|while|until)\s")


class Failure(NamedTuple):
    # The end of a sentence about a setup.
    text: str
    # False if a command may only have failed unseen.
    is_certain: bool


class Observation:
    """Watches one run of setup, from just before its script starts, and records what it read and changed."""

    def __init__(self, node: Node, db: Database, script: str, request: Mapping[str, Any]) -> None:
        self._node, self._db, self._script = node, db, script
        self._done_for = request.get("done_for")
        self._text = "\n".join([request["script"], *request["envs"].values()])
        setup_record.update(db, done_for=None)
        _write_traps(node, script)
        self._files, self._began = setup_record.workdir_contents(node, db), time.time()
        self._altered = {path for owner in file_index.owners(db) for path in file_index.changed_paths(node, db, owner)}
        self.watch = file_watch.FileWatch(setup_inputs.folders_to_watch(node.workdir, self._files))

    def finish(self, has_succeeded: bool) -> str | None:
        """Records the run. Returns a warning if it has succeeded although a command in it failed."""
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
        failure = _first_failure(self._script, self._text, [one for one in used if "/.git/" not in one])
        with db.transaction():
            db.set_fact("setup inputs", inputs._asdict())
            if has_succeeded:
                db.set_fact("setup", setup_record.Record(self._done_for, failure=failure and failure.text)._asdict())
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


def _write_traps(node: Node, script: str) -> None:
    """Writes the traps beside the script, where the shell around it looks for them."""
    reserve.write(node, script + ".traps", scripts.read("job/setup_traps").encode())
    # With room, since a command may fail because it has filled the disk.
    reserve.write(node, script + ".report", room=reserve.FILE_SIZE)


def _first_failure(script: str, text: str, read: Sequence[str]) -> Failure | None:
    """Returns the first command that failed, or may have, in the script with this text or in the files it read."""
    report = [line.split("\t", 4) for line in _text_of(script + ".report").splitlines()]
    for ending in ".traps", ".report":
        remove_file(script + ending)
    paths = {os.path.basename(path): path for path in read}
    for _, name, number, statuses, command in (line for line in report if line[0] == "failed" and len(line) == 5):
        lines = (text if name == os.path.basename(script) else _text_of(paths.get(name, ""))).split("\n")
        if not any(map(CONDITION.search, lines[int(number) - 1 : int(number)])):
            piped = "... | " if len(statuses.split()) > 1 else ""
            return Failure(f"`{piped}{command[:80]}` failed in it", True)
    if ["waited"] in report:
        return Failure("a command in the background may have failed in it", False)
    unseen = (name for name in sorted(paths) if ["watched", name] not in report and _may_hide_a_failure(paths[name]))
    return next((Failure(f"a command of {name} may have failed in it", False) for name in unseen), None)


def _text_of(path: str) -> str:
    with suppress(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""


def _may_hide_a_failure(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        start = file.read(4096)
        return (path.endswith(".sh") or bool(SHELL_SCRIPT.match(start))) and not STOPS_AT_FAILURE.search(start)
    return False
