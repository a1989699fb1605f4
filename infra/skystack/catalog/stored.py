"""An imported price list in skystack's home. It carries its own digest, which tells whether someone edited it."""

import fcntl
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from skystack.catalog import source, table
from skystack.clouds.prices import Row
from skystack.system import home

SEAL = b"# sha256: "


def _seal(content: bytes) -> bytes:
    return SEAL + hashlib.sha256(content).hexdigest().encode()


def write(cloud: str, rows: Sequence[Row], url: str, now: float) -> None:
    date = datetime.fromtimestamp(now, UTC).isoformat(timespec="seconds")
    content = (table.heading({"date": date, "source": url}) + table.write(cloud, rows)).encode()
    home.write_atomically(source.imported(cloud), _seal(content) + b"\n" + content)


def is_edited(cloud: str) -> bool:
    """A file or link that the user put there counts as edited too."""
    file = source.imported(cloud)
    if file.is_symlink():
        return True
    if not file.exists():
        return False
    seal, _, content = file.read_bytes().partition(b"\n")
    return seal != _seal(content)


@contextmanager
def locked() -> Iterator[None]:
    """Held from the last look at the old file until the new one is in place. Readers need no lock."""
    with open(home.folder("catalog") / ".lock", "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
