"""Which files of the workdir a setup depends on, and whether one of them has changed since it ran."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from skystack_agent.sync.file_index import is_cache
from skystack_agent.wire import FILE, FOLDER, LINK

# Installers look for these without being told to. No watch sees a search for a file that is not there.
PROJECT_FILES = re.compile(
    r"pyproject\.toml|setup\.(py|cfg)|requirements.*\.(txt|in)|constraints.*\.txt|environment\.ya?ml|Pipfile|MANIFEST\.in"
    r"|.*\.lock|(uv|poetry|pixi|Cargo|rust-toolchain)\.toml|\.(python-version|tool-versions|npmrc|nvmrc|gitmodules)"
    r"|package(-lock)?\.json|(GNUm|M|m)akefile|CMakeLists\.txt|go\.(mod|sum|work)"
)
# Only a file of up to this size is searched for names.
LONGEST_SCRIPT = 1 << 18
WORD = re.compile(r"[\w.+@-]+")
# A path with wildcards or variables in it, and one of those.
PATTERN, BLANK = re.compile(r"(?:[\w./*+@-]|\$\{?\w+\}?)+"), re.compile(r"\*+|\$\{?\w+\}?")


class Inputs(NamedTuple):
    # The workdir's files and links as setup found them, by relative name. Only those that it read have a value.
    files: dict[str, str]
    # The folders that it listed. The workdir itself is "".
    listed: list[str]
    # The script and its variables.
    text: str
    # Its reads could not be observed, so every file counts.
    is_whole: bool

    @classmethod
    def of(cls, fact: Mapping[str, Any] | None) -> Inputs:
        return cls(*(fact[name] for name in cls._fields)) if fact else cls({}, [], "", False)


def contents(workdir: str, descriptions: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Maps the names of the files and links among these paths to what counts of them: content and exec bit."""
    start = len(workdir) + 1
    return {
        path[start:]: _content(sent)
        for path, sent in descriptions
        if sent[0] != FOLDER and not is_cache(path) and path.startswith(workdir + "/")
    }


def _content(sent: str) -> str:
    mode, _, token = sent.partition(" ")
    return f"{FILE}{'x' if int(mode[1:], 8) & 0o100 else ''} {token}" if sent[0] == FILE else f"{LINK} {token}"


def folders_to_watch(workdir: str, names: Collection[str]) -> list[str]:
    """Returns the folders to watch, the workdir first. Python may read cached bytecode in place of a source."""
    caches = {os.path.dirname(name) + "/__pycache__" for name in names if name.endswith(".py")}
    inner = {folder.strip("/") for folder in (*_folders(names), *caches)} - {""}
    return [workdir, *(f"{workdir}/{folder}" for folder in sorted(inner))]


def _folders(names: Iterable[str]) -> set[str]:
    found = {""}
    for folder in {name.rpartition("/")[0] for name in names}:
        while folder not in found:
            found.add(folder)
            folder = folder.rpartition("/")[0]
    return found


def names_read(workdir: str, files: Mapping[str, str], used: Collection[str]) -> set[str]:
    """Returns the names that stand behind these used paths: themselves, a bytecode's source, and the links to them."""
    start = len(workdir) + 1
    read = {re.sub(r"__pycache__/([^/.]+)\.[^/]*pyc$", r"\1.py", path[start:]) for path in used}
    if links := [name for name, content in files.items() if content[0] == LINK]:
        real, reached = os.path.realpath(workdir) + "/", read | _folders(read)
        for name in links:
            target = os.path.realpath(f"{workdir}/{name}")
            # What lies outside is not watched.
            if not target.startswith(real) or target[len(real) :] in reached:
                read.add(name)
    return read


def after_run(
    before: Inputs, files: Mapping[str, str], read: set[str], listed: set[str], text: str, is_whole: bool
) -> Inputs:
    """Returns what setup depends on after a run that found `files`.

    Earlier reads still count, since a tool such as make does not read again what it has built. One is dropped once
    setup has passed over a change to it.
    """
    if not before.is_whole:
        read = read | {name for name, content in before.files.items() if content and files.get(name) == content}
        old, new = _entries(before.files), _entries(files)
        listed = listed | {folder for folder in before.listed if old.get(folder) == new.get(folder)}
    counted = {name: content if is_whole or name in read else "" for name, content in files.items()}
    return Inputs(counted, sorted(listed), text, is_whole)


def _entries(names: Collection[str]) -> dict[str, set[str]]:
    """Returns what each folder holds."""
    entries: dict[str, set[str]] = {}
    for name in {*names, *_folders(names)} - {""}:
        entries.setdefault(name.rpartition("/")[0], set()).add(name)
    return entries


def change(workdir: str, inputs: Inputs, files: Mapping[str, str]) -> str | None:
    """Returns a description of the workdir's changes that matter to setup, or None."""
    before = inputs.files
    if inputs.is_whole:
        names = (name for name in before.keys() | files.keys() if before.get(name) != files.get(name))
        found = [name for name in names if not _is_in_git_folder(name)]
    else:
        found = [name for name, content in before.items() if content and files.get(name) != content]
        found = found or _noticed(workdir, inputs, files)
    if not found:
        return None
    found.sort(key=lambda name: (name.count("/"), name))
    told = [
        f"{name} {'was added' if name not in before else 'has changed' if name in files else 'was deleted'}"
        for name in found[:3]
    ]
    more = f", and {len(found) - 3} more" if len(found) > 3 else ""
    why = " (setup's reads were not observed, so the whole workdir counts)" if inputs.is_whole else ""
    return ", ".join(told) + more + why


def _noticed(workdir: str, inputs: Inputs, files: Mapping[str, str]) -> list[str]:
    """Returns the added or deleted files that setup would notice, in a folder that it lists or by their name."""
    before = inputs.files
    names = [name for name in before.keys() ^ files.keys() if not _is_in_git_folder(name)]
    if not names:
        return []
    lasting, listed, texts = _folders(before) & _folders(files), set(inputs.listed), _texts(workdir, inputs)
    # Python and most installers list the workdir itself in passing, and `cp -r .` reads all that it finds.
    if not all(content for name, content in before.items() if "/" not in name):
        listed.discard("")
    named = {word for text in texts for word in WORD.findall(text)}
    paths = {path for text in texts for path in PATTERN.findall(text) if "*" in path or "$" in path}
    # An ignore file or a linter's settings may well name `*.py`, so a wildcard needs a listing to go with it.
    paths = {path for path in paths if "$" in path or "" in inputs.listed}
    patterns = {BLANK.sub("*", path) for path in paths}

    def is_noticed(name: str) -> bool:
        # The outermost part that has come or gone, which may be a folder.
        folder, _, part = name.rpartition("/")
        while folder not in lasting:
            folder, _, part = folder.rpartition("/")
        is_known = part in named or PROJECT_FILES.fullmatch(part) or any(_fits(name, one) for one in patterns)
        return folder in listed or bool(is_known)

    return [name for name in names if is_noticed(name)]


def _fits(name: str, pattern: str) -> bool:
    """Returns whether a path that a script puts together could be this one.

    Blanks alone, as in `$A/$B`, name nothing.
    """
    ours, theirs = name.split("/"), [part for part in pattern.split("/") if part != "."]
    # A first blank may stand for the workdir.
    theirs = theirs[1:] if theirs[:1] == ["*"] and len(theirs) == len(ours) + 1 else theirs
    return bool(pattern.strip("*/.")) and len(ours) == len(theirs) and all(map(fnmatchcase, ours, theirs))


def words(workdir: str, inputs: Inputs) -> set[str]:
    """Returns all that could be a file's name in the script, its variables and the small files that it read."""
    return {word for text in _texts(workdir, inputs) for word in WORD.findall(text)}


def _texts(workdir: str, inputs: Inputs) -> list[str]:
    read = (
        f"{workdir}/{name}"
        for name, content in inputs.files.items()
        if content[:1] == FILE and not _is_in_git_folder(name)
    )
    return [inputs.text, *map(_text, read)]


def prerequisites(workdir: str, files: Mapping[str, str], read: Collection[str]) -> set[str]:
    """Returns the project files that a makefile among `read` names.

    make goes by their times, and need not open them.
    """
    makefiles = [name for name in read if re.search(r"(^|/)(GNUm|M|m)akefile$|\.mk$", name)]
    named = {word for name in makefiles for word in WORD.findall(_text(f"{workdir}/{name}"))}
    known = set(filter(PROJECT_FILES.fullmatch, named))
    return {name for name in files if name.rpartition("/")[2] in known} if known else set()


def _text(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size <= LONGEST_SCRIPT:
            return os.fsdecode(file.read())
    return ""


def _is_in_git_folder(name: str) -> bool:
    return "/.git/" in "/" + name
