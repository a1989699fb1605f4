"""Caches what a cloud has said about the caller, for a few minutes. It never stores credentials."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

from skystack.system import home

T = TypeVar("T")
# Seconds.
MAX_AGE = 300
FORMAT = 1


def fingerprint(prefixes: tuple[str, ...], files: Iterable[str | Path]) -> str:
    """Returns a hash that changes when one of these files does, or a variable with one of these prefixes."""
    variables = sorted(item for item in os.environ.items() if item[0].startswith(prefixes))
    stamps = []
    for file in files:
        with suppress(OSError):
            found = os.stat(os.path.expanduser(file))
            stamps.append((str(file), found.st_ino, found.st_ctime_ns))
    return hashlib.sha256(ascii((variables, stamps)).encode()).hexdigest()


def cached(topic: str, key: str, ask: Callable[[], T], *, refresh: bool = False) -> T:
    """Returns the topic's stored answer if it is recent and was for this key. Otherwise calls `ask` and stores that.

    The answer is stored as JSON, so a tuple comes back as a list. Nothing is stored if `ask` raises.
    """
    if not refresh:
        with suppress(OSError, ValueError, KeyError, TypeError):
            entry = json.loads((home.location() / "cache" / f"{topic}.json").read_bytes())
            if (entry["version"], entry["key"]) == (FORMAT, key) and 0 <= time.time() - entry["at"] < MAX_AGE:
                return cast(T, entry["answer"])
    answer = ask()
    with suppress(OSError):
        entry = {"version": FORMAT, "key": key, "at": time.time(), "answer": answer}
        home.write_atomically(home.folder("cache") / f"{topic}.json", json.dumps(entry))
    return answer
