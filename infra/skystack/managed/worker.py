"""A process for one act, in the environment of the call that made the job. It outlives a controller that dies."""

import os
import re
import signal
import sys
from contextlib import suppress
from typing import NamedTuple

from skystack.engine import locks
from skystack.errors import LockedError
from skystack.managed import schedule, store
from skystack.managed.record import JobRecord, Phase
from skystack.system.reporting import SILENT


class Worker(NamedTuple):
    act: str
    pid: int


def _lock(job: JobRecord) -> str:
    # No cluster's name has a plus sign.
    return f"{job.cluster}+worker"


def of(job: JobRecord) -> Worker | None:
    """Whichever controller started it."""
    if (holder := locks.holder_of(_lock(job))) is None:
        return None
    found = re.fullmatch(r"(\w+) \(pid (\d+)\)", holder)
    # It has only just taken the lock.
    return Worker(found[1], int(found[2])) if found else Worker("", 0)


def _look(job_ids: set[int]) -> None:
    from skystack.managed import looking
    from skystack.remote import ssh

    os.environ[ssh.UNSHARED_VARIABLE] = "1"
    # In this order, a job that its node has not heard of is not one that a worker is about to queue.
    looking.look([job for job in store.open_jobs() if job.id in job_ids and job.phase is Phase.WATCH and not of(job)])


def _work(act: str, job_id: int) -> None:
    from skystack.managed import clearing, starting

    with suppress(LockedError), locks.hold(_lock(store.get(job_id)), act, SILENT, waits=False):
        job = store.get(job_id)
        if schedule.ACTS.get(job.phase) == act:
            (starting.start if act == schedule.LAUNCH else clearing.clear)(job)


def main() -> None:
    act, *job_ids = sys.argv[1:]
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.default_int_handler)
    try:
        _look(set(map(int, job_ids))) if act == schedule.LOOK else _work(act, int(job_ids[0]))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
