"""A local file or folder as a list of entries, each with the digest of its content."""

import stat
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from skystack.files.digests import DigestCache, Stamp
from skystack.files.listing import Listing, list_files, unreadable_error
from skystack.system import tracing
from skystack_agent.wire import FILE, FOLDER, LINK


class Entry(NamedTuple):
    # Relative to the root, which itself is "".
    name: str
    kind: str
    mode: int
    # A file's digest, or a link's target.
    token: str


@dataclass(frozen=True)
class Tree:
    root: Path
    # Sorted, with each folder before what it holds.
    entries: tuple[Entry, ...]
    # The paths of the files that are not at root/name: parts of a `.git`.
    elsewhere: Mapping[str, str] = field(default_factory=dict)


def scan(root: Path, *, is_workdir: bool = False) -> Tree:
    """Returns what a node gets of a mount's source, or of a workdir. Raises InputError."""
    return hash_listing(list_files(root, is_workdir=is_workdir))


@tracing.span("files", "digests")
def hash_listing(found: Listing) -> Tree:
    """Returns the tree for a listing. Only files whose digest is not cached are read."""
    cache = DigestCache(found.root)
    tree = Tree(found.root, tuple(map(Entry._make, entry_rows(found, cache.digest))), found.elsewhere)
    cache.save()
    return tree


def entry_rows(found: Listing, digest: Callable[[str, Stamp], str] | None) -> list[tuple[str, str, int, str]]:
    """Returns the fields of each entry. If `digest` is None, the files' digests are empty."""
    root, elsewhere, made = str(found.root), found.elsewhere, []
    for name, mode, seen in found.items:
        if isinstance(seen, str):
            made.append((name, LINK, 0, seen) if stat.S_ISLNK(mode) else (name, FOLDER, mode & 0o777, ""))
            continue
        path = elsewhere.get(name) or (f"{root}/{name}" if name else root)
        try:
            made.append((name, FILE, mode & 0o777, digest(path, seen) if digest else ""))
        except FileNotFoundError:
            continue
        except PermissionError as error:
            raise unreadable_error(error) from error
    return made
