"""What a cloud has said about the caller, kept for a short while, and never with the credentials."""

import hashlib
import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from skystack.system import home

LASTS = 300
FORMAT = 1


def fingerprint(prefixes: tuple[str, ...], files: Iterable[str | Path]) -> str:
    """Changes when a variable with one of these prefixes does, or one of these files."""
    variables = sorted(item for item in os.environ.items() if item[0].startswith(prefixes))
    stamps = []
    for file in files:
        with suppress(OSError):
            found = os.stat(os.path.expanduser(file))
            stamps.append((str(file), found.st_ino, found.st_ctime_ns))
    return hashlib.sha256(ascii((variables, stamps)).encode()).hexdigest()


def recall(topic: str, key: str) -> Any:
    """None unless the topic's latest answer is fresh and was for this key."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        kept = json.loads((home.location() / "cache" / f"{topic}.json").read_bytes())
        if (kept["version"], kept["key"]) == (FORMAT, key) and 0 <= time.time() - kept["at"] < LASTS:
            return kept["answer"]
    return None


def remember(topic: str, key: str, answer: object) -> None:
    with suppress(OSError):
        kept = {"version": FORMAT, "key": key, "at": time.time(), "answer": answer}
        home.write_atomically(home.folder("cache") / f"{topic}.json", json.dumps(kept))
