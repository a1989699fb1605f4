"""A copy of a cluster's autostop in a shared backend. Once the node is gone, it tells teammates why."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from skystack.clusters.record import Record
from skystack.errors import CloudError

if TYPE_CHECKING:
    from skystack.clouds.features import StateFiles

FORMAT = 1


@contextmanager
def _file(record: Record) -> Iterator[tuple["StateFiles | None", str]]:
    """Yields the backend's files and the copy's name. Errors are ignored, since the node has the real setting."""
    from skystack.engine import backend_files
    from skystack.engine.backend import Backend

    backend = Backend(record.backend)
    with suppress(CloudError, OSError, ValueError, KeyError, TypeError):
        yield (
            None if backend.is_own else backend_files.for_backend(backend),
            f".skystack/autostop/{record.cluster.id}.json",
        )


def publish(record: Record) -> None:
    content = {"version": FORMAT, "life": record.cluster.life, "autostop": record.autostop}
    content |= {"onlyStops": record.only_stops} if record.only_stops else {}
    with _file(record) as (store, name):
        if store:
            store.write(name, json.dumps(content).encode())


def applied(record: Record) -> Record:
    """Returns the record with the autostop of the backend's copy, if there is one."""
    with _file(record) as (store, name):
        found = json.loads(store.read(name) or b"{}") if store else {}
        if (found.get("version"), found.get("life")) == (FORMAT, record.cluster.life):
            return replace(record, autostop=found["autostop"], only_stops=tuple(found.get("onlyStops", ())))
    return record


def withdraw(record: Record) -> None:
    with _file(record) as (store, name):
        if store:
            store.delete(name)
