"""Writes what a node sends for a download. The node ran a job that may be anybody's, so it is not trusted."""

import filecmp
import os
import posixpath
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self

from skystack_agent.wire import FILE, FOLDER

# Bytes that a rescue leaves free, since the teardown that follows has state to write.
RESERVE = 256 << 20
# The REMOTE that each file, link and folder has come from. They are known by device and inode, because two paths
# can be one file: through a link, or on a disk that ignores case.
Written = dict[tuple[int, int], str]


class Problem(NamedTuple):
    name: str
    cause: str
    saved_in: Path | None = None


@dataclass(frozen=True)
class Destination:
    remote: str
    # Where a folder's content goes, and where a single file does.
    folder: Path
    file: Path
    # Shared by all the downloads of a command.
    written: Written

    @classmethod
    def of(cls, remote: str, local: str, written: Written) -> Self:
        path = Path(os.path.expanduser(local))
        is_folder = local.endswith("/") or os.path.isdir(path)
        return cls(remote, path, path / PurePosixPath(remote).name if is_folder else path, written)


@dataclass
class _Incoming:
    """A file that is arriving. It has a temporary name until it is whole, so what was there stays until then."""

    name: str
    mode: int
    path: Path = Path()
    file: FileIO | None = None
    # Why it is going into the rescue folder.
    failure: str | None = None


class Writer:
    """Writes one REMOTE of one node. No failure of the local disk ends the transfer."""

    def __init__(self, destination: Destination, rank: int, rescue_folder: Callable[[], Path] | None) -> None:
        self._to, self._rank, self._make_rescue_folder = destination, rank, rescue_folder
        self._rescue_folder: Path | None = None
        self._incoming: _Incoming | None = None
        # Where each name has gone.
        self._folders: dict[str, Path] = {}
        self._files: dict[str, Path] = {}
        self._links: dict[str, str] = {}
        self.problems: list[Problem] = []
        self.renamed: list[Path] = []
        self.is_missing = False

    @contextmanager
    def transfer(self) -> Iterator[None]:
        """Surrounds the calls of `take`. If it is entered again, it starts over."""
        self.problems, self.is_missing = [], False
        try:
            yield
            self._finish_file()
        finally:
            self._drop_file()
        # Last, so that each target has its place, and no file is written through one.
        for name, target in self._links.items():
            self._make_link(name, target)

    def take(self, message: dict[str, Any], data: bytes) -> None:
        if "name" not in message:
            self.is_missing |= "is_missing" in message
            self._write(data)
            return
        name = message["name"]
        if "skipped" in message and self._incoming and self._incoming.name == name:
            self._drop_file()
        self._finish_file()
        parts = name.lower().split("/")
        if ".git" in parts:
            # Its hooks and its config would run on this machine.
            repository = "/".join(name.split("/")[: parts.index(".git") + 1])
            if (problem := Problem(repository, "a repository's .git is never written")) not in self.problems:
                self.problems.append(problem)
        elif "skipped" in message:
            self.problems.append(Problem(name, message["skipped"]))
        elif name and ({"", ".", ".."} & set(parts) or "\0" in name):
            self.problems.append(Problem(name, f"it would be written outside {self._to.folder}"))
        elif message["kind"] == FILE:
            self._begin_file(name, 0o777 if message["is_program"] else 0o666)
        elif message["kind"] == FOLDER:
            try:
                self._folder(name)
            except OSError as error:
                self.problems.append(Problem(name, _cause(error)))
        else:
            self._links[name] = message["target"]

    def _folder(self, name: str) -> Path:
        """Returns the local folder for this name, which it creates if need be. Raises OSError."""
        if name in self._folders:
            return self._folders[name]
        path = self._folder(posixpath.dirname(name)) / posixpath.basename(name) if name else self._to.folder
        while (source := self._source_of(path)) and (path.is_symlink() or not path.is_dir()):
            path = self._other_name(path, source)
        if name and path.is_symlink():
            if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self._folders[""])):
                raise OSError(f"the link {path} leads out of {self._to.folder}")
            path.unlink()
        try:
            path.mkdir(parents=True, exist_ok=True)
        except FileExistsError:
            raise OSError(f"the file {path} is in the way") from None
        if not path.is_symlink():
            self._to.written.setdefault(_identity(path), self._to.remote)
        self._folders[name] = path
        return path

    def _place_of(self, name: str) -> Path:
        """Makes the folder of a file or link. Raises OSError."""
        if name:
            return self._folder(posixpath.dirname(name)) / posixpath.basename(name)
        self._to.file.parent.mkdir(parents=True, exist_ok=True)
        return self._to.file

    def _source_of(self, path: Path) -> str | None:
        """Returns the REMOTE for which this command has written it."""
        return self._to.written.get(_identity(path)) if os.path.lexists(path) else None

    def _other_name(self, path: Path, source: str) -> Path:
        """Returns a name for this node's file when an earlier node's has the same one. Raises OSError."""
        if source != self._to.remote:
            raise OSError(f"it would overwrite what has come from {source}")
        return path.with_name(f"{path.stem}.node{self._rank}{path.suffix}")

    def _move_into_place(self, temporary: Path, wanted: Path) -> Path:
        """Gives a whole file or a link its name, and returns that. Raises OSError."""
        path = wanted
        while source := self._source_of(path):
            if _is_same(temporary, path):
                temporary.unlink()
                return path
            path = self._other_name(path, source)
        try:
            temporary.replace(path)
        except IsADirectoryError:
            raise OSError("a local folder has the same name") from None
        self._to.written[_identity(path)] = self._to.remote
        if path != wanted:
            self.renamed.append(path)
        return path

    def _begin_file(self, name: str, mode: int) -> None:
        self._incoming = incoming = _Incoming(name, mode)
        try:
            incoming.path = self._place_of(name)
            incoming.file = _open_temporary(incoming.path, mode)
        except OSError as error:
            self._rescue(incoming, error)

    def _write(self, data: bytes) -> None:
        while data and (incoming := self._incoming) and incoming.file:
            try:
                if incoming.failure:
                    _keep_reserve(incoming.path.parent, len(data))
                data = data[incoming.file.write(data) :]
            except OSError as error:
                self._rescue(incoming, error)

    def _finish_file(self) -> None:
        while (incoming := self._incoming) and incoming.file:
            try:
                incoming.file.close()
            except OSError as error:
                # A network disk says only now that it could not write, so the draft is not whole.
                self._give_up(incoming, _cause(error))
                return
            try:
                if incoming.failure:
                    os.replace(incoming.file.name, incoming.path)
                    self.problems.append(Problem(incoming.name, incoming.failure, self._rescue_folder))
                else:
                    self._files[incoming.name] = self._move_into_place(Path(incoming.file.name), incoming.path)
                self._incoming = None
            except OSError as error:
                self._rescue(incoming, error)

    def _rescue(self, incoming: _Incoming, error: OSError) -> None:
        """Moves what has arrived of a file into the rescue folder, where the rest then goes too."""
        if incoming.failure or not self._make_rescue_folder:
            self._give_up(incoming, _cause(error))
            return
        incoming.failure, earlier = _cause(error), incoming.file
        try:
            self._rescue_folder = self._rescue_folder or self._make_rescue_folder()
            incoming.path = self._rescue_folder / (incoming.name or self._to.file.name)
            incoming.path.parent.mkdir(parents=True, exist_ok=True)
            incoming.file = _open_temporary(incoming.path, incoming.mode)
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
        self._drop_file()

    def _drop_file(self) -> None:
        if self._incoming:
            _discard(self._incoming.file)
            self._incoming = None

    def _make_link(self, name: str, target: str) -> None:
        """Makes a link, but only to something fetched with it. One that led outside could get a secret published."""
        target = posixpath.normpath(posixpath.join(posixpath.dirname(name), target))
        place = self._files.get(target) or self._folders.get("" if target == "." else target)
        if not (name and place):
            self.problems.append(Problem(name, "it is a link to something that was not fetched"))
            return
        temporary = None
        try:
            path = self._place_of(name)
            temporary = _temporary_name(path)
            temporary.symlink_to(os.path.relpath(place, path.parent))
            self._move_into_place(temporary, path)
        except OSError as error:
            self.problems.append(Problem(name, _cause(error)))
            if temporary and temporary.is_symlink():
                temporary.unlink()


def _temporary_name(path: Path) -> Path:
    return path.parent / f".{os.urandom(6).hex()}"


def _open_temporary(path: Path, mode: int) -> FileIO:
    """Opens an unbuffered file beside the path, so that it is known how much was written when the disk fills."""
    return FileIO(_temporary_name(path), "x", opener=lambda name, flags: os.open(name, flags, mode))


def _discard(temporary: FileIO | None) -> None:
    if temporary:
        with suppress(OSError):
            os.unlink(temporary.name)
        with suppress(OSError):
            temporary.close()


def _keep_reserve(folder: Path, size: int) -> None:
    if shutil.disk_usage(folder).free < size + RESERVE:
        raise OSError("the disk of skystack's home has too little room")


def _identity(path: Path) -> tuple[int, int]:
    found = path.lstat()
    return found.st_dev, found.st_ino


def _is_same(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    return filecmp.cmp(one, other, shallow=False)


def _cause(error: OSError) -> str:
    return error.strerror or str(error)
