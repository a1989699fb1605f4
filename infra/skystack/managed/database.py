"""The durable record of every managed job, in SQLite. Unlike the index, nothing can rebuild it."""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from skystack.errors import JobNotFoundError, SkystackError
from skystack.managed import logs, state_machine
from skystack.managed.events import Event
from skystack.managed.record import JobRecord, Phase
from skystack.system import home

FORMAT = 1
SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS jobs (id INTEGER PRIMARY KEY AUTOINCREMENT, is_open INTEGER NOT NULL, record TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS open_jobs ON jobs (is_open);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


@contextmanager
def _open() -> Iterator[sqlite3.Connection]:
    path = home.folder("managed") / "jobs.db"
    try:
        with closing(home.open_database(path, SCHEMA, FORMAT)) as db, db:
            yield db
    except sqlite3.DatabaseError as error:
        raise SkystackError(f"{path} cannot be used: {error}. `skystack status` lists its jobs' clusters.") from error


def _select(db: sqlite3.Connection, condition: str, *values: int) -> list[JobRecord]:
    rows = db.execute(f"SELECT id, record FROM jobs WHERE {condition} ORDER BY id", values).fetchall()
    return [JobRecord.from_json(json.loads(text) | {"id": job_id}) for job_id, text in rows]


def _one(db: sqlite3.Connection, job_id: int) -> JobRecord:
    for job in _select(db, "id = ?", job_id):
        return job
    raise JobNotFoundError(f"There is no managed job {job_id}.")


def add(job: JobRecord) -> JobRecord:
    with _open() as db:
        row = db.execute("INSERT INTO jobs (is_open, record) VALUES (1, ?)", (json.dumps(job.to_json()),))
        return replace(job, id=row.lastrowid or 0)


def get(job_id: int) -> JobRecord:
    with _open() as db:
        return _one(db, job_id)


def all_jobs() -> list[JobRecord]:
    with _open() as db:
        return _select(db, "1")


def open_jobs() -> list[JobRecord]:
    """Returns the jobs that have not ended, or whose teardown is not verified yet."""
    with _open() as db:
        return _select(db, "is_open = 1")


def has_open_jobs() -> bool:
    with _open() as db:
        return bool(db.execute("SELECT 1 FROM jobs WHERE is_open = 1").fetchone())


def apply(job: JobRecord, event: Event, *, any_attempt: bool = False) -> JobRecord:
    """Applies an event to the stored job, and returns the result. An event from an earlier attempt is ignored."""
    with _open() as db:
        db.execute("BEGIN IMMEDIATE")
        before = _one(db, job.id)
        if before.attempt != job.attempt and not any_attempt:
            return before
        after = state_machine.advance(before, event, time.time())
        if after != before:
            row = after.phase is not Phase.DONE, json.dumps(after.to_json()), job.id
            db.execute("UPDATE jobs SET is_open = ?, record = ? WHERE id = ?", row)
    logs.log_change(before, after)
    return after
