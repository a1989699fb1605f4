"""How the follower tells the polls which jobs it hears from, so that those need not log in to every node.

It also tells which it has just been cut off from, so that a preemption need not wait for the next regular poll.
"""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from skystack.system import home

# Seconds for which a sign of life counts. An agent sends one every five.
HEARD_FOR = 15
FORMAT = 1


def _file() -> Path:
    return home.folder("managed") / "followed.json"


def _times(kind: str) -> dict[str, float]:
    with suppress(OSError, ValueError):
        if (found := json.loads(_file().read_bytes()))["version"] == FORMAT:
            return dict(found.get(kind, {}))
    return {}


def heard_lately() -> set[str]:
    """Returns the keys of the jobs that their nodes have just shown to be running."""
    return {key for key, moment in _times("heard_at").items() if 0 <= time.time() - moment < HEARD_FOR}


def cut_off_at() -> dict[str, float]:
    """Returns, by their keys, when the follower last lost its session with each job that has not succeeded."""
    return _times("cut_off_at")


def record(heard_at: Mapping[str, float], cut_off_at: Mapping[str, float] | None = None) -> None:
    with suppress(OSError):
        content = {"version": FORMAT, "heard_at": heard_at, "cut_off_at": cut_off_at or {}}
        home.write_atomically(_file(), json.dumps(content))
