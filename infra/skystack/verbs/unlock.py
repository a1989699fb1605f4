"""`unlock`: shows and clears Pulumi's lock on a cluster's stack."""

import time
from dataclasses import dataclass
from datetime import datetime

from skystack.clusters import connect, index, lookup
from skystack.compiler import names
from skystack.engine.stack_lock import Holder
from skystack.errors import InputError, LockedError
from skystack.system import durations
from skystack.system.reporting import SILENT, Reporter

WORDS = {"alive": "is alive", "dead": "is dead", "unknown": "may be alive"}


@dataclass(frozen=True)
class Lock:
    user: str
    host: str
    pid: int
    # Seconds since it was taken.
    age: float | None
    # alive, dead or unknown.
    run: str

    def __str__(self) -> str:
        age = "" if self.age is None else f" for {durations.rough(self.age)}"
        who = f"{self.user}@{self.host} (pid {self.pid})" if self.pid else "somebody"
        return f"{who}{age}, and that run {WORDS[self.run]}"


def unlock(cluster: str, *, force: bool = False, reporter: Reporter = SILENT) -> list[Lock]:
    """Clears Pulumi's locks on a cluster's stack, and returns them. That of a live run needs `force`."""
    lookup.add_organization(index.get(names.checked(cluster)), reporter)
    if (record := index.get(cluster)) and (program := record.cluster.program):
        raise InputError(
            f"{cluster} belongs to the Pulumi program {program}. Clear its lock with `pulumi cancel` there."
        )
    stack = connect.stack_of(cluster, reporter)
    locks = stack.locks
    if not locks.can_be_read:
        reporter.confirm(f"The locks in {stack.backend.url} cannot be shown. Cancel whatever run holds {cluster}?")
        stack.unlock([])
        return []
    holders = locks.holders()
    found = [Lock(one.user, one.host, one.pid, _age(one), locks.liveness_of(one).name.lower()) for one in holders]
    if not found:
        reporter.note(f"{cluster} is not locked.")
        return []
    held = f"{cluster} is locked by {'; by '.join(map(str, found))}."
    if any(lock.run == "alive" for lock in found) and not force:
        raise LockedError(f"{held} Two runs at once can lose nodes from the state. To clear it anyway, add --force.")
    reporter.confirm(f"{held} Clear the lock?")
    stack.unlock(holders)
    reporter.note(f"Cleared the lock of {'; and of '.join(map(str, found))}.")
    return found


def _age(holder: Holder) -> float | None:
    try:
        return max(time.time() - datetime.fromisoformat(holder.since).timestamp(), 0)
    except ValueError:
        return None
