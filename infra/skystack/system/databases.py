"""Opens one of the SQLite files in skystack's home, in the format that this release knows."""

import sqlite3
from pathlib import Path

from skystack.errors import SkystackError


def connect(path: Path, schema: str, known: int, too_new: type[SkystackError] = SkystackError) -> sqlite3.Connection:
    """Opens a database, and runs `schema` on a new or older one to bring it to the `known` format."""
    if not path.exists():
        path.touch(0o600)
    db = sqlite3.connect(path, timeout=120)
    try:
        found = db.execute("PRAGMA user_version").fetchone()[0]
        if found > known:
            raise too_new(
                f"{path} has format {found}, and this skystack reads {known}. Upgrade skystack.", is_final=True
            )
        if found < known:
            db.executescript(schema)
    except BaseException:
        db.close()
        raise
    return db
