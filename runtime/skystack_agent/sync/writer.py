"""Writes what `sender` sends: on the client for a download, and on the node for an upload.

A node ran a job that may be anybody's, so it is not trusted. Paths are strings, since pathlib would take longer than
the disk does.
"""

from __future__ import annotations

import fcntl
import filecmp
import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from typing import TYPE_CHECKING, Any, NamedTuple

from skystack_agent.sync.sender import block_digest, is_within
from skystack_agent.wire import CHUNK, FILE, FOLDER

# Bytes that a rescue leaves free, since the teardown that follows has state to write.
RESERVE = 256 << 20
# The name of a file that is not whole.
PARTIAL = ".skystack-{}.partial"
NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL
ODD_PARTS = frozenset(["", ".", ".."])

if TYPE_CHECKING:
    # The source that each file, link and folder has come from. They are known by device and inode, because two paths
    # can be one file: through a link, or on a disk that ignores case.
    Written = dict[tuple[int, int], str]


class Problem(NamedTuple):
    name: str
    cause: str
    saved_in: str | None = None


class Destination(NamedTuple):
    source: str
    # Where a folder's content goes, and where a single file does.
    folder: str
    file: str
    # Shared by all the transfers of a command.
    written: Written
    # Paths within the folder that are stored elsewhere, as a local node's absolute mounts are.
    moved: dict[str, str] | None = None

    @classmethod
    def of(cls, source: str, target: str, written: Written) -> Destination:
        path = os.path.expanduser(target).rstrip("/") or "/"
        is_folder = target.endswith("/") or os.path.isdir(path)
        file = os.path.join(path, os.path.basename(source.rstrip("/"))) if is_folder else path
        return cls(source, path, file, written)


class _Incoming:
    """A file that is arriving. It has a temporary name until it is whole, so what was there stays until then."""

    def __init__(self, name: str, mode: int) -> None:
        self.name, self.mode, self.path = name, mode, ""
        self.file: FileIO | None = None
        # Why it is going into the rescue folder.
        self.failure: str | None = None
        # The file whose start the sender may leave out.
        self.basis: str | None = None
        # Whether a later transfer would find what has arrived.
        self.can_resume = False


class Writer:
    """Writes one source of one node. No failure of this disk ends the transfer."""

    def __init__(
        self,
        destination: Destination,
        rank: int = 0,
        rescue_folder: Callable[[], os.PathLike[str]] | None = None,
        *,
        is_trusted: bool = False,
        waiting: int | None = None,
    ) -> None:
        """A sender that `is_trusted` may write a `.git`, and sets the files' modes.

        `waiting` is the size of a person's results on a shared disk. They may grow to as much as they leave free.
        """
        self._waiting = waiting
        self._to, self._rank, self._make_rescue_folder, self._is_trusted = destination, rank, rescue_folder, is_trusted
        self._rescue_folder: str | None = None
        self._incoming: _Incoming | None = None
        self._temporary_name = PARTIAL.format(os.urandom(8).hex())
        # Where each name has gone.
        self._folders: dict[str, str] = {}
        self.files: dict[str, str] = {}
        self._links: dict[str, str] = {}
        self.problems: list[Problem] = []
        self.renamed: list[str] = []
        self.is_missing = False
        # Whether a file could be written nowhere.
        self.has_dropped_file = False

    @contextmanager
    def transfer(self) -> Iterator[None]:
        """Surrounds the calls of `take`. If it is entered again, it starts over."""
        self.problems, self.is_missing, self.has_dropped_file = [], False, False
        try:
            yield
            self._finish_file()
        finally:
            self._drop_file(keeps_start=True)
        # Last, so that each target has its place, and no file is written through one.
        for name, target in self._links.items():
            self._make_link(name, target)

    def take(self, message: dict[str, Any], data: bytes) -> bytes | None:
        """Acts on one message. Returns the answer, if the sender waits for one."""
        if "name" in message:
            self._begin(message, data)
            self._write(data)
            return self._digests() if "resumes" in message else None
        if "offset" in message:
            self._resume(message["offset"])
        self.is_missing |= "is_missing" in message
        self._write(data)
        return None

    def _begin(self, message: dict[str, Any], data: bytes) -> None:
        name = message["name"]
        if "skipped" in message and self._incoming and self._incoming.name == name:
            self._drop_file()
        self._finish_file()
        parts = name.lower().split("/")
        if ".git" in parts and not self._is_trusted:
            # Its hooks and its config would run on this machine.
            repository = "/".join(name.split("/")[: parts.index(".git") + 1])
            if (problem := Problem(repository, "a repository's .git is never written")) not in self.problems:
                self.problems.append(problem)
        elif "skipped" in message:
            self.problems.append(Problem(name, message["skipped"]))
        elif name and (not ODD_PARTS.isdisjoint(parts) or "\0" in name):
            self.problems.append(Problem(name, f"it would be written outside {self._to.folder}"))
        elif message["kind"] == FILE:
            mode = message["mode"] | 0o600 if self._is_trusted else 0o777 if message["is_program"] else 0o666
            if not ("is_whole" in message and self._create(name, mode, data)):
                self._begin_file(_Incoming(name, mode), message["size"] if "resumes" in message else None)
        elif message["kind"] == FOLDER:
            try:
                self._folder(name)
            except OSError as error:
                self.problems.append(Problem(name, _cause(error)))
        else:
            self._links[name] = message["target"]

    def _folder(self, name: str) -> str:
        """Returns the folder for this name, which it creates if need be. Raises OSError."""
        if name in self._folders:
            return self._folders[name]
        path = self._place_of(name) if name else self._to.folder
        while (source := self._source_of(path)) and (os.path.islink(path) or not os.path.isdir(path)):
            path = self._other_name(path, source)
        if name and os.path.islink(path):
            if not is_within(os.path.realpath(path), os.path.realpath(self._folders[""])):
                raise OSError(f"the link {path} leads out of {self._to.folder}")
            os.unlink(path)
        try:
            os.makedirs(path, exist_ok=True)
        except FileExistsError:
            raise OSError(f"the file {path} is in the way") from None
        if not os.path.islink(path):
            self._to.written.setdefault(_identity(path), self._to.source)
        self._folders[name] = path
        return path

    def _place_of(self, name: str) -> str:
        """Makes the folder that holds an entry, and returns the entry's path. Raises OSError."""
        if name:
            folder, _, last = name.rpartition("/")
            path = f"{self._folder(folder)}/{last}"
            return self._to.moved.get(os.path.normpath(path).replace("//", "/"), path) if self._to.moved else path
        os.makedirs(os.path.dirname(self._to.file) or ".", exist_ok=True)
        return self._to.file

    def _source_of(self, path: str) -> str | None:
        """Returns the source for which this command has written it."""
        try:
            return self._to.written.get(_identity(path))
        except OSError:
            return None

    def _other_name(self, path: str, source: str) -> str:
        """Returns a name for this node's file when an earlier node's has the same one. Raises OSError."""
        if source != self._to.source:
            raise OSError(f"it would overwrite what has come from {source}")
        return f".node{self._rank}".join(os.path.splitext(path))

    def _move_into_place(self, temporary: str, wanted: str, name: str) -> str:
        """Gives a whole file or a link its name, and returns that. Raises OSError."""
        path = wanted
        # What an earlier try has brought is replaced, since the file may have changed.
        while path != self.files.get(name) and (source := self._source_of(path)):
            if _is_same(temporary, path):
                os.unlink(temporary)
                return path
            path = self._other_name(path, source)
        try:
            os.replace(temporary, path)
        except IsADirectoryError:
            raise OSError(f"a {'' if self._is_trusted else 'local '}folder has the same name") from None
        self._to.written[_identity(path)] = self._to.source
        if path != wanted:
            self.renamed.append(path)
        return path

    def _create(self, name: str, mode: int, content: bytes) -> bool:
        """Writes a new file that has arrived whole, in few steps. Returns False if it needs the long way."""
        temporary = None
        try:
            if os.access(path := self._place_of(name), os.F_OK, follow_symlinks=False):
                return False
            file = os.open(temporary := _beside(path, self._temporary_name), NEW, mode)
            try:
                size, found = os.write(file, content), os.fstat(file)
            finally:
                os.close(file)
            if size == len(content):
                os.rename(temporary, path)
                temporary = None
                self.files[name], self._to.written[found.st_dev, found.st_ino] = path, self._to.source
                return True
        except OSError:
            pass
        finally:
            if temporary:
                with suppress(OSError):
                    os.unlink(temporary)
        return False

    def _begin_file(self, incoming: _Incoming, resumable_size: int | None) -> None:
        self._incoming = incoming
        try:
            incoming.path = self._place_of(incoming.name)
            if resumable_size is not None:
                self._find_basis(incoming, resumable_size)
            incoming.file = incoming.file or _open(_beside(incoming.path, self._temporary_name), "x", incoming.mode)
        except OSError as error:
            self._rescue(incoming, error)

    def _find_basis(self, incoming: _Incoming, size: int) -> None:
        """Opens what a transfer that was cut off has left of this file. An older copy of its size will do too."""
        label = hashlib.sha256(os.fsencode(f"{self._rank}/{os.path.basename(incoming.path)}")).hexdigest()[:16]
        partial = _open(_beside(incoming.path, PARTIAL.format(label)), "a", incoming.mode)
        if os.path.getsize(partial.name):
            incoming.basis = str(partial.name)
        with suppress(OSError):
            found = os.lstat(incoming.path)
            if not incoming.basis and stat.S_ISREG(found.st_mode) and found.st_size == size:
                incoming.basis = incoming.path
        try:
            fcntl.flock(partial, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            # Another transfer writes it, or one that has not noticed that it is cut off.
            partial.close()
            return
        except OSError:
            # Some network disks have no locks.
            pass
        incoming.file, incoming.can_resume = partial, True

    def _digests(self) -> bytes:
        """Returns the digest of each block of the incoming file's basis."""
        if self._incoming and self._incoming.basis and not self._incoming.failure:
            with suppress(OSError), open(self._incoming.basis, "rb") as basis:
                return b"".join(map(block_digest, iter(lambda: basis.read(CHUNK), b"")))
        return b""

    def _resume(self, offset: int) -> None:
        """Starts the incoming file with this many bytes of its basis."""
        if not ((incoming := self._incoming) and incoming.file):
            return
        try:
            if offset and incoming.basis and incoming.basis != incoming.file.name:
                shutil.copyfile(incoming.basis, incoming.file.name)
            if incoming.file.seek(0, os.SEEK_END) < offset:
                raise OSError("its earlier part has gone")
            if incoming.file.tell() > offset:
                incoming.file.truncate(offset)
                incoming.file.seek(offset)
        except OSError as error:
            self._give_up(incoming, _cause(error))

    def _write(self, data: bytes) -> None:
        while data and (incoming := self._incoming) and incoming.file:
            try:
                if self._waiting is not None:
                    self._waiting += len(data)
                    if shutil.disk_usage(os.path.dirname(incoming.path)).free < max(self._waiting, RESERVE) + len(data):
                        self._waiting -= len(data) + incoming.file.tell()
                        self._give_up(incoming, "your results would take more than half of the server's free disk")
                        return
                elif incoming.failure:
                    _keep_reserve(os.path.dirname(incoming.path), len(data))
                data = data[incoming.file.write(data) :]
            except OSError as error:
                self._rescue(incoming, error)

    def _finish_file(self) -> None:
        while (incoming := self._incoming) and incoming.file:
            temporary = str(incoming.file.name)
            try:
                incoming.file.close()
            except OSError as error:
                # A network disk says only now that it could not write, so the draft is not whole.
                self._give_up(incoming, _cause(error))
                return
            try:
                if incoming.failure:
                    os.replace(temporary, incoming.path)
                    self.problems.append(Problem(incoming.name, incoming.failure, self._rescue_folder))
                else:
                    self.files[incoming.name] = self._move_into_place(temporary, incoming.path, incoming.name)
                self._incoming = None
            except OSError as error:
                self._rescue(incoming, error)

    def _rescue(self, incoming: _Incoming, error: OSError) -> None:
        """Moves what has arrived of a file into the rescue folder, where the rest then goes too."""
        if incoming.failure or not self._make_rescue_folder:
            self._give_up(incoming, _cause(error))
            return
        incoming.failure, incoming.can_resume, earlier = _cause(error), False, incoming.file
        try:
            self._rescue_folder = self._rescue_folder or os.fspath(self._make_rescue_folder())
            incoming.path = os.path.join(self._rescue_folder, incoming.name or os.path.basename(self._to.file))
            os.makedirs(os.path.dirname(incoming.path), exist_ok=True)
            incoming.file = _open(_beside(incoming.path, self._temporary_name), "x", incoming.mode)
            if earlier:
                _keep_reserve(self._rescue_folder, os.path.getsize(earlier.name))
                shutil.copyfile(earlier.name, incoming.file.name)
                incoming.file.seek(0, os.SEEK_END)
        except OSError as second:
            self._give_up(incoming, _cause(second))
        finally:
            _discard(earlier)

    def _give_up(self, incoming: _Incoming, cause: str) -> None:
        if incoming.failure:
            cause = f"{incoming.failure}, and it could not be saved elsewhere: {cause}"
        self.problems.append(Problem(incoming.name, cause))
        self.has_dropped_file = True
        self._drop_file()

    def _drop_file(self, *, keeps_start: bool = False) -> None:
        incoming, self._incoming = self._incoming, None
        if incoming and incoming.file and keeps_start and incoming.can_resume:
            with suppress(OSError):
                incoming.file.close()
        elif incoming:
            _discard(incoming.file)

    def _make_link(self, name: str, target: str) -> None:
        """Makes a link, but only to something sent with it. One that led outside could get a secret published."""
        target = os.path.normpath(os.path.join(os.path.dirname(name), target))
        place = self.files.get(target) or self._folders.get("" if target == "." else target)
        if not (name and place):
            self.problems.append(Problem(name, "it is a link to something that was not fetched"))
            return
        temporary = ""
        try:
            path = self._place_of(name)
            temporary = _beside(path, self._temporary_name)
            os.symlink(os.path.relpath(place, os.path.dirname(path)), temporary)
            self._move_into_place(temporary, path, name)
        except OSError as error:
            self.problems.append(Problem(name, _cause(error)))
            if os.path.islink(temporary):
                os.unlink(temporary)


def _beside(path: str, name: str) -> str:
    return path[: path.rfind("/") + 1] + name


def _open(path: str, how: str, mode: int) -> FileIO:
    """Opens a file without a buffer, so that it is known how much was written when the disk fills."""
    return FileIO(path, how, opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, mode))


def _discard(temporary: FileIO | None) -> None:
    if temporary:
        with suppress(OSError):
            os.unlink(temporary.name)
        with suppress(OSError):
            temporary.close()


def _keep_reserve(folder: str, size: int) -> None:
    if shutil.disk_usage(folder).free < size + RESERVE:
        raise OSError("the disk of skystack's home has too little room")


def _identity(path: str) -> tuple[int, int]:
    found = os.lstat(path)
    return found.st_dev, found.st_ino


def _is_same(one: str, other: str) -> bool:
    if os.path.islink(one) or os.path.islink(other):
        return os.path.islink(one) and os.path.islink(other) and os.readlink(one) == os.readlink(other)
    # The module remembers its answers by name, size and time, and temporary names are used again.
    filecmp.clear_cache()
    return filecmp.cmp(one, other, shallow=False)


def _cause(error: OSError) -> str:
    return error.strerror or str(error)
