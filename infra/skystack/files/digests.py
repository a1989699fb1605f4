"""Content digests, with a cache that only an untouched file can hit."""

import hashlib
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from skystack.system import home

FORMAT = 1
SECOND = 10**9
SMALL = 1 << 18
# A file's device, inode, size, and times of modification and change. Any write moves the last, and no program can set
# it back.
Stamp = tuple[int, int, int, int, int]
# A listed path: its name below the root, which is itself ""; its type and mode; and a file's stamp or a link's target.
Item = tuple[str, int, Stamp | str]


def stamp(info: os.stat_result) -> Stamp:
    return info.st_dev, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


def has_settled(changed_ns: int, now_ns: int) -> bool:
    """Whether a further write would get a later change time, given how coarse file clocks are."""
    tick = 2 * SECOND if changed_ns % SECOND == 0 else SECOND // 20
    return now_ns - changed_ns > tick


class DigestCache:
    def __init__(self, root: Path) -> None:
        self._name = _cache_name(root, "json")
        self._known: dict[str, object] = {}
        self._current: dict[str, str] = {}
        with suppress(OSError, ValueError, TypeError):
            self._known = dict(json.loads((home.location() / "digests" / self._name).read_bytes()))

    def digest(self, path: str, file_stamp: Stamp) -> str:
        key = _key(file_stamp)
        digest = self._known.get(key)
        if isinstance(digest, str):
            self._current[key] = digest
            return digest
        began = time.time_ns()
        with open(path, "rb", buffering=0) as file:
            # file_digest first clears a buffer that is larger than most files.
            is_small = file_stamp[2] < SMALL
            digest = (hashlib.sha256(file.read()) if is_small else hashlib.file_digest(file, "sha256")).hexdigest()
        self.learn(file_stamp, digest, began)
        return digest

    def learn(self, file_stamp: Stamp, digest: str, read_after_ns: int) -> None:
        """Caches a digest, unless the file had changed so recently that another write could have gone unnoticed."""
        if has_settled(file_stamp[4], read_after_ns):
            self._current[_key(file_stamp)] = digest

    def save(self) -> None:
        if self._current != self._known:
            with suppress(OSError):
                home.write_atomically(home.folder("digests") / self._name, json.dumps(self._current))
            self._known = dict(self._current)


def cached_tree_digest(root: Path, stat_digest: str | None, compute: Callable[[], str]) -> str:
    """Returns the digest of a whole tree. It is computed only if `stat_digest` differs from the last time."""
    name = _cache_name(root, "whole")
    with suppress(OSError, ValueError, TypeError):
        cached_for, known = json.loads((home.location() / "digests" / name).read_bytes())
        if stat_digest and cached_for == stat_digest and isinstance(known, str):
            return known
    digest = compute()
    if stat_digest:
        with suppress(OSError):
            home.write_atomically(home.folder("digests") / name, json.dumps([stat_digest, digest]))
    return digest


def forget(root: Path) -> None:
    """Removes what is cached of a folder that is going away."""
    for file in (home.location() / "digests").glob(_cache_name(root, "*")):
        file.unlink(missing_ok=True)


def _cache_name(root: Path, kind: str) -> str:
    return f"{hashlib.sha256(os.fsencode(root)).hexdigest()[:32]}.v{FORMAT}.{kind}"


def _key(file_stamp: Stamp) -> str:
    return "%d %d %d %d %d" % file_stamp  # noqa: UP031
