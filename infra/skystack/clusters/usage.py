"""The stretches of time for which each cluster's nodes ran or were stopped, as this machine saw them."""

import json
import sqlite3
import time
from typing import Any, NamedTuple

from skystack.clouds.model import NodeState
from skystack.clusters.record import ABSENT, DOWN, Record

SCHEMA = """
CREATE TABLE IF NOT EXISTS spans (id TEXT NOT NULL, began REAL NOT NULL, ended REAL, usage TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS spans_by_cluster ON spans (id);
"""


class Span(NamedTuple):
    cluster_id: str
    began: float
    # None while it lasts.
    ended: float | None
    name: str
    machines: dict[str, Any]
    price: float
    running: int
    disks: int


def record_span(db: sqlite3.Connection, record: Record) -> None:
    """Begins a new span if what bills has changed. While the cloud does not answer, the last one goes on."""
    states = [node.state for node in record.nodes]
    if not states or not record.machines or NodeState.UNKNOWN in states:
        return
    running, disks = (sum(state not in free for state in states) for free in (DOWN + ABSENT, ABSENT))
    usage = json.dumps([record.name, record.machines, float(record.price), running, disks], sort_keys=True)
    query = "SELECT usage, ended FROM spans WHERE id = ? ORDER BY rowid DESC LIMIT 1"
    last = db.execute(query, (record.cluster.id,)).fetchone()
    if last != (usage, None):
        now = close_span(db, record)
        began = now if last else record.created_at
        db.execute("INSERT INTO spans VALUES (?, ?, NULL, ?)", (record.cluster.id, began, usage))


def close_span(db: sqlite3.Connection, record: Record) -> float:
    """Ends the cluster's open span, and returns when."""
    now, cluster = time.time(), record.cluster
    query = "SELECT rowid, began, usage FROM spans WHERE id = ? AND ended IS NULL"
    for row, began, usage in db.execute(query, (cluster.id,)).fetchall():
        # Running nodes go at their deadline, however much later that is noticed. Stopped ones stay, and bill.
        if cluster.deadline and Span(cluster.id, began, None, *json.loads(usage)).running:
            now = max(min(now, cluster.deadline), began)
        db.execute("UPDATE spans SET ended = max(?, began) WHERE rowid = ?", (now, row))
    return now


def spans(db: sqlite3.Connection) -> list[Span]:
    rows = db.execute("SELECT id, began, ended, usage FROM spans ORDER BY rowid")
    return [Span(cluster_id, began, ended, *json.loads(usage)) for cluster_id, began, ended, usage in rows]
