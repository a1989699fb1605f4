"""A process that hears running jobs' output and success as they come. A preemption would take both before a look."""

import math
import os
import sys
import time
from contextlib import suppress
from threading import Thread

from skystack.clusters import connect, index
from skystack.engine import locks
from skystack.errors import LockedError, SkystackError
from skystack.managed import events, logbook, schedule, store, worker
from skystack.managed.record import JobRecord
from skystack.remote import ssh
from skystack.system.reporting import SILENT
from skystack_agent.database import SUCCEEDED

PAUSE = 1


def _follow(job: JobRecord) -> None:
    with suppress(SkystackError):
        if (record := index.get(job.cluster)) and record.nodes:
            with connect.open_agent(record.cluster, record.nodes[0], SILENT) as agent:
                on_node = logbook.collect(job, agent, follow=True)
                # Any other end is left to a look, which knows whether its listing came after it.
                if on_node and on_node.status == SUCCEEDED:
                    store.apply(job, events.Sighted(status=SUCCEEDED))


def serve(group: str) -> None:
    """Returns once it hears none of the group's jobs."""
    threads: dict[str, Thread] = {}
    tried_at: dict[str, float] = {}
    while True:
        jobs, now = store.open_jobs(), time.monotonic()
        for job in schedule.followed(jobs).get(group, ()):
            is_heard = job.key in threads and threads[job.key].is_alive()
            if not is_heard and now > tried_at.get(job.key, -math.inf) + job.pace.cycle and not worker.of(job):
                threads[job.key], tried_at[job.key] = Thread(target=_follow, args=[job], daemon=True), now
                threads[job.key].start()
        time.sleep(PAUSE)
        if not any(job.key in threads and threads[job.key].is_alive() for job in jobs):
            return


def main() -> None:
    os.environ[ssh.UNSHARED_VARIABLE] = "1"
    group = schedule.group_of(store.get(int(sys.argv[-1])))
    with suppress(LockedError), locks.hold(schedule.follower_lock(group), "follow", SILENT, waits=False):
        serve(group)


if __name__ == "__main__":
    main()
