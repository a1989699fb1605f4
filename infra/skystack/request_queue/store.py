"""The requests in SQLite, in the order in which they were made, and their logs."""

import json
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from skystack.errors import RequestNotFoundError, SkystackError
from skystack.request_queue import database_path
from skystack.request_queue.model import Request
from skystack.system import databases, home

FORMAT = 1
SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS requests (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, ended_at REAL, record TEXT NOT NULL, call BLOB
);
CREATE INDEX IF NOT EXISTS by_end ON requests (ended_at);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
KEPT_FOR = 7 * 86400
MOST_KEPT = 1000


class StoreError(SkystackError):
    """The requests cannot be read or written, as on a full disk."""


def folder() -> Path:
    return home.folder(database_path().parent.name)


def log_file(request_id: str) -> Path:
    return folder() / f"{request_id}.log"


@contextmanager
def _open(*, to_write: bool = False) -> Iterator[sqlite3.Connection]:
    path = database_path()
    try:
        with closing(databases.connect(folder() / path.name, SCHEMA, FORMAT, StoreError)) as db, db:
            if to_write:
                db.execute("PRAGMA secure_delete = ON")
                db.execute("BEGIN IMMEDIATE")
            yield db
    except (sqlite3.Error, OSError) as error:
        is_damaged = getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT)
        advice = " Delete it. `skystack status` shows what its requests have made." * is_damaged
        raise StoreError(f"{path} cannot be {'written' if to_write else 'read'}: {error}.{advice}") from error


def _select(db: sqlite3.Connection, condition: str, *values: object) -> list[Request]:
    rows = db.execute(f"SELECT record FROM requests WHERE {condition} ORDER BY number", values)
    return [Request.from_json(json.loads(text)) for (text,) in rows]


def _read(condition: str, *values: object) -> list[Request]:
    if not database_path().exists():
        return []
    with _open() as db:
        return _select(db, condition, *values)


def everything() -> list[Request]:
    return _read("1")


def live() -> list[Request]:
    return _read("ended_at IS NULL")


def get(request_id: str) -> Request | None:
    return next(iter(_read("id = ?", request_id)), None)


def require(start: str) -> Request:
    """By its id, or by as much of that as tells it from the others."""
    found = _read("substr(id, 1, ?) = ?", len(start), start) if start.isascii() and start.isalnum() else []
    if len(found) > 1:
        raise RequestNotFoundError(f"{len(found)} requests start with {start}. Give more of the id.")
    if not found:
        raise RequestNotFoundError(f"There is no request {start!r}. `skystack requests list --all` shows them.")
    return found[0]


def add(make: Callable[[list[Request]], Request], call: bytes) -> Request:
    """`make` gets the live requests, and none of them changes before the new one is there."""
    with _open(to_write=True) as db:
        request = make(_select(db, "ended_at IS NULL"))
        row = request.id, json.dumps(request.to_json()), call
        db.execute("INSERT INTO requests (id, record, call) VALUES (?, ?, ?)", row)
    return request


def call_of(request_id: str) -> bytes | None:
    """It is kept only while the request is pending."""
    with _open() as db:
        return next((call for (call,) in db.execute("SELECT call FROM requests WHERE id = ?", (request_id,))), None)


def change(request_id: str, how: Callable[[Request], Request]) -> Request | None:
    """Returns the request as it then is. One that has ended stays as it is."""
    with _open(to_write=True) as db:
        request = next(iter(_select(db, "id = ?", request_id)), None)
        if request and request.is_live:
            request = how(request)
            db.execute(
                "UPDATE requests SET record = ?, ended_at = ?, call = CASE WHEN ? THEN call END WHERE id = ?",
                (json.dumps(request.to_json()), request.ended_at, request.status == "PENDING", request_id),
            )
    return request


def probe() -> None:
    """Raises StoreError unless a change could be written now."""
    with _open(to_write=True) as db:
        db.execute(f"PRAGMA user_version = {FORMAT}")


def prune() -> None:
    if not database_path().exists():
        return
    with _open(to_write=True) as db:
        ended = db.execute("SELECT id, ended_at FROM requests WHERE ended_at NOT NULL ORDER BY ended_at DESC")
        for rank, (request_id, ended_at) in enumerate(ended.fetchall()):
            if rank >= MOST_KEPT or ended_at < time.time() - KEPT_FOR:
                log_file(request_id).unlink(missing_ok=True)
                db.execute("DELETE FROM requests WHERE id = ?", (request_id,))
