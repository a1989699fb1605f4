"""Brings files from a cluster's nodes. A download is a REMOTE path or glob, and the LOCAL path that it goes to."""

import os
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path, PurePosixPath

from skystack.errors import InputError, SkystackError, UnreachableError
from skystack.remote.agent import Agent
from skystack.remote.download_writer import Destination, Problem, Writer, Written
from skystack.system.reporting import Reporter
from skystack_agent.sync.sender import is_glob

# Seconds before each new try of a transfer that has broken off.
PAUSES = (1, 5, 15)
# How many names a message lists.
MAX_LISTED = 20
HAS_EXTENSION = re.compile(r"[^/]\.[A-Za-z]\w*$")
Connect = Callable[[], AbstractContextManager[Agent]]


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


def download(
    downloads: Mapping[str, str],
    nodes: Sequence[Connect],
    reporter: Reporter,
    *,
    rescue_folder: Callable[[], Path] | None = None,
) -> list[str]:
    """Fetches all that can be fetched, and returns an error message for each cause that has kept something back.

    `nodes` opens a session with each node, the head first. A REMOTE needs to exist on only one of them. A file that
    cannot be written to its place goes into a new folder from `rescue_folder`, for nodes that are about to go.
    """
    written: Written = {}
    destinations: dict[str, Destination] = {}
    errors: list[str] = []
    missing_on: dict[str, int] = defaultdict(int)
    for rank, connect in enumerate(nodes):
        where = f" from node {rank}" if len(nodes) > 1 else ""
        unreachable = None
        for remote, local in downloads.items():
            reporter.step(f"Fetching {remote}{where} to {local}")
            if remote not in destinations:
                destinations[remote] = Destination.of(remote, local, written)
            writer = Writer(destinations[remote], rank, rescue_folder)
            try:
                if unreachable:
                    raise unreachable
                _fetch_with_retries(connect, remote, writer, reporter)
            except SkystackError as error:
                unreachable = error if isinstance(error, UnreachableError) else None
                errors.append(f"{remote} could not be fetched{where}. {error}")
            missing_on[remote] += writer.is_missing
            errors += _messages(remote, where, writer.problems)
            if writer.renamed:
                names = _listed([str(path) for path in writer.renamed])
                reporter.note(f"Some names were taken by other files, so node {rank}'s are saved as {names}.")
    for remote in downloads:
        if missing_on[remote] == len(nodes):
            cause = "Nothing matches it" if is_glob(remote) else "It does not exist"
            errors.append(f"{remote} could not be fetched. {cause} on {'any' if len(nodes) > 1 else 'the'} node.")
    return errors


def _fetch_with_retries(connect: Connect, remote: str, writer: Writer, reporter: Reporter) -> None:
    """Tries again if a node that has answered is cut off."""
    has_answered = False
    for pause in *PAUSES, None:
        try:
            with connect() as agent:
                has_answered = True
                _fetch(agent, remote, writer)
                # The shell has made this of `~/results:results`.
                if writer.is_missing and PurePosixPath(remote).is_relative_to(own_home := os.path.expanduser("~")):
                    _fetch(agent, "~" + remote[len(own_home.rstrip("/")) :], writer)
            return
        except UnreachableError as error:
            if pause is None or not has_answered:
                raise
            reporter.warn(f"{error} Trying again.")
            time.sleep(pause)


def _fetch(agent: Agent, remote: str, writer: Writer) -> None:
    try:
        with writer.transfer():
            agent.fetch(remote, writer.take)
    except SkystackError:
        if not writer.is_missing:
            raise


def _messages(remote: str, where: str, problems: Sequence[Problem]) -> list[str]:
    names: dict[tuple[str, Path | None], list[str]] = defaultdict(list)
    for problem in problems:
        names[problem.cause, problem.saved_in].append(problem.name)
    messages = []
    for (cause, saved_in), failed in names.items():
        what = remote if failed == [""] else f"{_listed(failed)} of {remote}"
        saved = f" Saved in {saved_in} instead." if saved_in else ""
        messages.append(f"{what} could not be fetched{where}: {_printable(cause)}.{saved}")
    return messages


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
    return ", ".join(_printable(name or ".") for name in names[:MAX_LISTED]) + more


def _printable(text: str) -> str:
    """Quotes text with control characters, so that a node cannot steer a terminal or a CI runner."""
    return text if text.isprintable() else repr(text)
