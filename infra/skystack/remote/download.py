"""Brings files from a cluster's nodes. A download is a REMOTE path or glob, and the LOCAL path that it goes to."""

import os
import re
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from skystack.errors import InputError, SkystackError, UnreachableError
from skystack.remote.agent import Agent
from skystack.remote.progress import Progress
from skystack.system import confinement, home
from skystack.system.reporting import Reporter
from skystack_agent.sync.sender import is_glob
from skystack_agent.sync.writer import Destination, Problem, Writer

# Seconds before each new try of a transfer that has broken off.
PAUSES = (1, 5, 15)
# How many names a message lists.
MAX_LISTED = 20
HAS_EXTENSION = re.compile(r"[^/]\.[A-Za-z]\w*$")
Connect = Callable[[], AbstractContextManager[Agent]]
Result = TypeVar("Result")


def check(downloads: Mapping[str, str]) -> None:
    """Raises InputError for a download that would fail later, when there are results to lose."""
    folders: set[Path] = set()
    # Only the node knows what is a file, and here an extension is the sign of one.
    files: dict[Path, str] = {}
    for remote, local in downloads.items():
        if not remote or not local or "\0" in remote + local:
            raise InputError(f"--download: expected a remote path and a local one, found {remote!r} and {local!r}.")
        parts = remote.split("/")
        if any(part == ".." and "*" in "".join(parts[:number]) for number, part in enumerate(parts)):
            raise InputError(f"--download: {remote} has `..` after a wildcard, which is not supported.")
        path = Path(os.path.realpath(os.path.expanduser(local)))
        _refuse_unwritable(local, path, needs_folder=local.endswith("/") or remote.endswith("/") or "*" in remote)
        is_file = bool(HAS_EXTENSION.search(remote)) and not is_glob(remote)
        if is_file and (local.endswith("/") or path.is_dir() or path in folders):
            folders.add(path)
            path /= parts[-1]
        if other := next((files[place] for place in (path, *path.parents) if place in files), None):
            raise InputError(f"--download: {remote} would overwrite {other} in {local}. Give each a place of its own.")
        if is_file or path.is_file():
            files[path] = remote
        else:
            folders.add(path)


def _refuse_unwritable(local: str, path: Path, needs_folder: bool) -> None:
    try:
        places = path.parents if path.is_file() and not needs_folder else (path, *path.parents)
        folder = next(place for place in places if os.path.lexists(place))
        if not folder.is_dir():
            raise InputError(f"--download: {local} cannot be written, since {folder} is no folder.")
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise InputError(f"--download: {local} cannot be written: {error.strerror}.") from None


@dataclass
class Copied:
    """What a copy has done, in either direction."""

    files: int = 0
    # The bytes that have travelled, and those that were at their destination already.
    bytes_sent: int = 0
    bytes_skipped: int = 0
    # A message for each cause that has kept something back.
    errors: list[str] = field(default_factory=list)
    # The sources that name nothing, each with its message in `errors`.
    missing: dict[str, str] = field(default_factory=dict)
    # Whether another try might bring more.
    can_retry: bool = False

    def add(self, files: int, progress: Progress) -> None:
        self.files += files
        self.bytes_sent += progress.sent
        self.bytes_skipped += progress.skipped


class Session(ExitStack):
    """A session with a node, which is opened when it is first needed, and again if it breaks off."""

    def __init__(self, connect: Connect, reporter: Reporter) -> None:
        super().__init__()
        self._connect, self._reporter = connect, reporter
        self._agent: Agent | None = None
        self._has_answered = False
        self._loss: UnreachableError | None = None

    def run(self, transfer: Callable[[Agent], Result]) -> Result:
        """Tries again if a node that has answered is cut off. One that is given up is not asked again."""
        pauses = list(PAUSES)
        while not self._loss:
            try:
                self._agent = self._agent or self.enter_context(self._connect())
                self._has_answered = True
                return transfer(self._agent)
            except UnreachableError as error:
                self.close()
                self._agent = None
                if pauses and self._has_answered:
                    self._reporter.warn(f"{error} Trying again.")
                    time.sleep(pauses.pop(0))
                else:
                    self._loss = error
        raise self._loss


def download(
    downloads: Mapping[str, str],
    nodes: Sequence[Connect],
    reporter: Reporter,
    *,
    rescue_folder: Callable[[], Path] | None = None,
) -> Copied:
    """Fetches all that can be fetched.

    `nodes` opens a session with each node, the head first. A REMOTE needs to exist on only one of them. A file that
    cannot be written to its place goes into a new folder from `rescue_folder`, for nodes that are about to go.
    """
    written: dict[tuple[int, int], str] = {}
    destinations: dict[str, Destination] = {}
    result, missing_on = Copied(), Counter[str]()
    for rank, connect in enumerate(nodes):
        where = f" from node {rank}" if len(nodes) > 1 else ""
        with Session(connect, reporter) as session:
            for remote, local in downloads.items():
                progress = Progress(f"Fetching {remote}{where} to {local}", reporter)
                if remote not in destinations:
                    destinations[remote] = Destination.of(remote, local, written)
                writer = Writer(destinations[remote], rank, rescue_folder, waiting=_waiting())
                try:
                    session.run(partial(_fetch, remote, writer, progress))
                except SkystackError as error:
                    result.errors.append(f"{remote} could not be fetched{where}. {error}")
                    result.can_retry = True
                missing_on[remote] += writer.is_missing
                result.add(len(writer.files), progress)
                result.errors += messages(remote, f"fetched{where}", writer.problems)
                result.can_retry |= writer.has_dropped_file
                if writer.renamed:
                    names = listed(writer.renamed)
                    reporter.note(f"Some names were taken by other files, so node {rank}'s are saved as {names}.")
    for remote in downloads:
        if missing_on[remote] == len(nodes):
            cause = "Nothing matches it" if is_glob(remote) else "It does not exist"
            place = "any node" if len(nodes) > 1 else "the node"
            result.missing[remote] = f"{remote} could not be fetched. {cause} on {place}."
    result.errors += result.missing.values()
    return result


def rescued_folder() -> Path:
    """Returns the folder for files that have no other place. On an API server, each person has their own."""
    own = ("server", "uploads", owner) if (owner := confinement.owner()) else ()
    return home.folder(*own, "rescued")


def _waiting() -> int | None:
    """Returns the bytes of results that wait on the API server for its caller, or None if nobody is confined."""
    if not (owner := confinement.owner()):
        return None
    size, own = 0, home.location() / "server" / "uploads" / owner
    for folder, _, names in chain(os.walk(own / "results"), os.walk(own / "rescued")):
        for name in names:
            with suppress(FileNotFoundError):
                size += os.lstat(os.path.join(folder, name)).st_size
    return size


def _fetch(remote: str, writer: Writer, progress: Progress, agent: Agent) -> None:
    def take(message: dict[str, Any], data: bytes) -> bytes | None:
        progress.see(message, data)
        return writer.take(message, data)

    try:
        with writer.transfer():
            agent.fetch(remote, take)
    except SkystackError:
        if not writer.is_missing:
            raise
        # The shell has made this of `~/results:results`.
        if PurePosixPath(remote).is_relative_to(own_home := os.path.expanduser("~")):
            _fetch("~" + remote[len(own_home.rstrip("/")) :], writer, progress, agent)


def messages(source: str, verb: str, problems: Iterable[Problem]) -> list[str]:
    """Returns a sentence for each cause among the problems. `verb` is what could not be done, such as "fetched"."""
    names: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for problem in problems:
        names[problem.cause, problem.saved_in].append(problem.name)
    sentences = []
    for (cause, saved_in), failed in names.items():
        what = source if failed == [""] else f"{listed(failed)} of {source}"
        saved = f" Saved in {saved_in} instead." if saved_in else ""
        sentences.append(f"{what} could not be {verb}: {_printable(cause)}.{saved}")
    return sentences


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
    return ", ".join(_printable(name or ".") for name in names[:MAX_LISTED]) + more


def _printable(text: str) -> str:
    """Quotes text with control characters, so that a node cannot steer a terminal or a CI runner."""
    return text if text.isprintable() else repr(text)
