"""Sends the files that a path or a glob names: the node's for a download, and the client's for an upload.

Each entry is a message with its `name` and `kind`, and a file's content comes with it or in nameless ones. The name
of what a path names is empty, and the others start there. An entry that cannot be sent has `skipped` for the cause.
A file with `resumes` waits for the digests of the blocks that the writer has, and says at which `offset` it goes on.
"""

from __future__ import annotations

import hashlib
import io
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import IO, NamedTuple

from skystack_agent.errors import AgentError
from skystack_agent.node import STATE
from skystack_agent.wire import CHUNK, FILE, FOLDER, LINK, Wire

# The kind of a socket, a pipe or a device.
SPECIAL = "s"
# What no link may lead to, below the home: skystack's own state, and the usual places of credentials.
PRIVATE = (
    STATE, ".skystack", ".skystack-controller", ".ssh", ".aws", ".azure", ".config/gcloud", ".kube", ".docker",
    ".lambda_cloud", ".nebius", ".oci", ".paperspace", ".runpod",
    ".netrc", ".git-credentials", ".cache/huggingface/token", ".cache/huggingface/stored_tokens",
)  # fmt: skip
# As many as Linux follows for one path.
MAX_LINKS = 40
# Bytes from which a file is worth the round trip that lets it resume.
LARGE = 16 << 20
# Bytes below which a file goes in one message, which says `is_whole`.
SMALL = 1 << 18
DIGEST_SIZE = 16


class Files:
    """The files that a job sees. A node with a container has a subclass."""

    # For messages.
    home_name = "the node's home"

    def __init__(self, home: str, private_root: str | None = None) -> None:
        self.home, self._private_root = home, private_root

    def resolve(self, path: str) -> tuple[str, str]:
        """Returns the path without links, and the kind of what is there. Raises OSError."""
        path = os.path.realpath(path)
        for _ in range(MAX_LINKS):
            if self._private_root and os.path.lexists(self._private_root + path):
                path = os.path.realpath(self._private_root + path)
            else:
                break
        mode = os.stat(path).st_mode
        return path, FOLDER if stat.S_ISDIR(mode) else FILE if stat.S_ISREG(mode) else SPECIAL

    def list_folder(self, path: str) -> list[tuple[str, str]]:
        """Returns the names in it, with their kinds. Raises OSError."""
        with os.scandir(path) as found:
            return [
                (one.name, LINK if one.is_symlink() else FOLDER if one.is_dir() else FILE if one.is_file() else SPECIAL)
                for one in found
            ]

    def aliases(self, path: str) -> list[str]:
        """Returns all the paths at which the content of this one may really lie."""
        return [path]

    def send_files(self, wire: Wire, files: list[Entry], resumes: bool = False) -> None:
        for entry in files:
            try:
                with open(entry.path, "rb", buffering=0) as file:
                    found = os.fstat(file.fileno())
                    if resumes and 0 < found.st_size < SMALL:
                        if len(data := file.read(found.st_size + 1)) == found.st_size:
                            header = _header(entry.name, found.st_mode, len(data))
                            wire.send({**header, "is_whole": True}, data, flush=False)
                            continue
                        file.seek(0)
                    send_file(wire, entry.name, found.st_mode, found.st_size, file, resumes)
            except BrokenPipeError:
                raise
            except OSError as error:
                wire.send({"name": entry.name, "skipped": error.strerror})


class Entry(NamedTuple):
    name: str
    # No folder on the way to it is a link.
    path: str
    kind: str


def send(wire: Wire, files: Files, pattern: str, resumes: bool) -> None:
    """Sends what an absolute path or glob names. If nothing matches, it says `is_missing` and raises AgentError."""
    if not _Sender(wire, files, pattern).send(resumes):
        wire.send({"is_missing": True})
        raise AgentError(f"{pattern} does not exist")


def send_file(wire: Wire, name: str, mode: int, size: int, content: IO[bytes], resumes: bool) -> None:
    header = _header(name, mode, size)
    # Asking for a whole chunk would cost a small file more than its reading does.
    amount = min(size + 4096, CHUNK)
    if resumes and size >= LARGE:
        wire.send({**header, "resumes": True})
        answer, digests = wire.receive()
        if answer:
            raise BrokenPipeError(answer.get("error"))
        offset, data, known = 0, b"", io.BytesIO(digests)
        while (data := content.read(CHUNK)) and (digest := known.read(DIGEST_SIZE)) and digest == block_digest(data):
            offset += len(data)
        wire.send({"offset": offset}, flush=False)
        wire.send({}, data, flush=False)
    else:
        # A writer that cannot resume is an older one, which takes no content with a name.
        wire.send(header, content.read(amount) if resumes else b"", flush=False)
    while data := content.read(amount):
        wire.send({}, data, flush=False)


def _header(name: str, mode: int, size: int) -> dict[str, object]:
    return {"name": name, "kind": FILE, "is_program": bool(mode & stat.S_IXUSR), "mode": mode & 0o777, "size": size}


def block_digest(block: bytes) -> bytes:
    return hashlib.sha256(block).digest()[:DIGEST_SIZE]


def is_glob(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


class _Sender:
    def __init__(self, wire: Wire, files: Files, pattern: str) -> None:
        self._wire, self._files = wire, files
        self._base, self._glob = self._split(pattern)
        self._allowed = [*self._real_paths(self._files.home), *self._real_paths(self._base)]
        places = (os.path.join(self._files.home, name) for name in PRIVATE)
        self._private = {real: place for place in places for real in self._real_paths(place)}
        # The name under which each real path is sent. A link to one of these, or into one, stays a link. So nothing
        # is sent twice, and a loop of links ends.
        self._names: dict[str, str] = {}
        self._regular_files: list[Entry] = []

    def send(self, resumes: bool) -> bool:
        """Sends the matches. Returns False if there are none."""
        try:
            base = Entry("", *self._files.resolve(self._base))
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError as error:
            self._skip("", str(error.strerror))
            return True
        matches = self._matches(base)
        if matches and self._glob:
            self._wire.send({"name": "", "kind": FOLDER})
        # Links come last, so that a file that matches too keeps its own name.
        for match in sorted(matches, key=lambda match: match.kind == LINK):
            self._walk(match)
        self._wire.send({"files": len(self._regular_files)})
        self._files.send_files(self._wire, self._regular_files, resumes)
        return bool(matches)

    def _split(self, pattern: str) -> tuple[str, list[str]]:
        """Returns the leading path, and the parts of the glob below it.

        A name that exists is no glob, whatever is in it.
        """
        base, parts = "/", pattern.split("/")
        for number, part in enumerate(parts):
            if is_glob(part) and not self._real_paths(os.path.join(base, part)):
                return base, parts[number:]
            base = os.path.join(base, part)
        return base, []

    def _real_paths(self, path: str) -> list[str]:
        found = []
        for alias in self._files.aliases(os.path.normpath(path)):
            with suppress(OSError):
                found.append(self._files.resolve(alias)[0])
        return found

    def _matches(self, base: Entry) -> list[Entry]:
        """Returns what bash would match with `globstar`. What lies in a folder that matches goes with that folder."""
        found: dict[str, Entry] = {}
        pending, entered = [(base, self._glob)], [base.path]
        while pending:
            entry, parts = pending.pop()
            if not parts:
                found[entry.name] = entry
                continue
            if entry.kind == LINK:
                with suppress(OSError):
                    entry = Entry(entry.name, *self._files.resolve(entry.path))
            if entry.kind != FOLDER:
                continue
            part, rest = parts[0], parts[1:]
            if part in ("", ".", "**"):
                pending.append((entry, rest))
            for child in self._children(entry) or () if part not in ("", ".") else ():
                name = os.path.basename(child.name)
                if name.startswith(".") and not part.startswith("."):
                    continue
                if part == "**":
                    if child.kind == FOLDER or self._leads_to_new_folder(child, entered):
                        pending.append((child, parts))
                elif name == part or fnmatchcase(name, part):
                    pending.append((child, rest))
        return [found[name] for name in sorted(found) if not any(folder in found for folder in _folders_above(name))]

    def _leads_to_new_folder(self, entry: Entry, entered: list[str]) -> bool:
        """Returns whether it is a link to a folder that `**` reaches in no other way.

        That is then added to `entered`.
        """
        with suppress(OSError):
            path, kind = self._files.resolve(entry.path) if entry.kind == LINK else ("", "")
            if kind == FOLDER and not any(is_within(path, one) or is_within(one, path) for one in entered):
                entered.append(path)
                return True
        return False

    def _children(self, folder: Entry) -> list[Entry] | None:
        """Returns a folder's entries. If it cannot be read, it tells the client and returns None."""
        try:
            found = sorted(self._files.list_folder(folder.path))
        except OSError as error:
            self._skip(folder.name, str(error.strerror))
            return None
        names, paths = os.path.join(folder.name, ""), os.path.join(folder.path, "")
        return [Entry(names + name, paths + name, kind) for name, kind in found]

    def _walk(self, match: Entry) -> None:
        named = os.path.normpath(os.path.join(self._base, match.name))
        pending = [match]
        while pending:
            name, path, kind = pending.pop()
            is_link = kind == LINK
            if is_link:
                try:
                    path, kind = self._files.resolve(path)
                except OSError:
                    self._skip(name, "it is a link that leads nowhere")
                    continue
            # What lies in a folder that is being sent is no further from the home than that folder.
            is_reached_anew = is_link or name == match.name
            if (is_reached_anew or path in self._private) and self._is_private(path, named):
                self._skip(name, "a link leads to credentials or to skystack's own state")
            elif is_reached_anew and not any(is_within(path, folder) for folder in self._allowed):
                self._skip(name, f"a link leads out of {self._files.home_name}. Name its target in a copy of its own")
            elif (earlier := self._name_of(path) if is_reached_anew else self._names.get(path)) is not None:
                target = os.path.relpath("/" + earlier, "/" + os.path.dirname(name))
                self._wire.send({"name": name, "kind": LINK, "target": target}, flush=False)
            elif kind == FILE:
                self._names[path] = name
                self._regular_files.append(Entry(name, path, kind))
            elif kind != FOLDER:
                self._skip(name, "it is a socket, a pipe or a device")
            elif (children := self._children(Entry(name, path, kind))) is not None:
                self._names[path] = name
                self._wire.send({"name": name, "kind": FOLDER}, flush=False)
                pending += reversed(children)

    def _is_private(self, path: str, named: str) -> bool:
        """Returns whether the path is private. Whoever names such a place, or a folder above it, does get it."""
        return any(
            is_within(path, real) and not (is_within(named, place) or is_within(place, named))
            for real, place in self._private.items()
        )

    def _name_of(self, path: str) -> str | None:
        for sent in (path, *_folders_above(path)):
            if sent in self._names:
                return os.path.normpath(os.path.join(self._names[sent], os.path.relpath(path, sent)))
        return None

    def _skip(self, name: str, cause: str) -> None:
        self._wire.send({"name": name, "skipped": cause})


def _folders_above(path: str) -> Iterator[str]:
    """Yields the path's parent folders, the nearest first."""
    while (parent := os.path.dirname(path)) != path:
        path = parent
        yield path
