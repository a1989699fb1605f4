"""The one process that stays connected to all running jobs, since a preemption takes whatever has not been fetched.

It streams their output, and records a success at once. Any other end is left to a poll, which knows whether its
listing came after it.
"""

import asyncio
import os
import resource
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from skystack.clouds import registry
from skystack.clusters import index
from skystack.engine import locks
from skystack.errors import SkystackError
from skystack.managed import controller, database, logs, signs_of_life, submission
from skystack.managed.events import Observed
from skystack.managed.record import JobRecord
from skystack.remote import ssh
from skystack.remote.agent import job_from_json
from skystack.remote.async_session import AsyncSession, needs_process
from skystack.remote.connection import GREETING_TIMEOUT
from skystack_agent.database import SUCCEEDED

# Seconds between two looks at the records.
INTERVAL = 1
# A bastion's sshd turns away some of those who log in beyond the tenth at once.
MAX_CONNECTING = 8
# Sessions that need a program each: so many always get one, and more while there is memory.
MIN_PROCESSES, MEMORY_PER_PROCESS = 32, 128 << 20
MAX_OPEN_FILES = 10240


def follow() -> None:
    """Returns when no job is running."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    asyncio.run(Follower().run())
    signs_of_life.record({})


class Follower:
    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(MAX_CONNECTING)
        # By the job's key.
        self._heard_at: dict[str, float] = {}
        self._cut_off_at: dict[str, float] = {}
        self._with_process: set[str] = set()

    async def run(self) -> None:
        tasks: dict[str, asyncio.Task[None]] = {}
        while jobs := {job.key: job for job in controller.followed_jobs(database.active_jobs())}:
            for key in tasks.keys() - jobs.keys():
                tasks.pop(key).cancel()
            self._cut_off_at = {key: moment for key, moment in self._cut_off_at.items() if key in jobs}
            tasks |= {key: asyncio.create_task(self._keep(job)) for key, job in jobs.items() if key not in tasks}
            signs_of_life.record(self._heard_at, self._cut_off_at)
            await asyncio.sleep(INTERVAL)

    async def _keep(self, job: JobRecord) -> None:
        """Follows a job, and connects again after each loss, until it is cancelled."""
        while True:
            # The job's launch has yet to queue it.
            while locks.holder_of(job.lock_name):
                await asyncio.sleep(INTERVAL / 4)
            try:
                await self._follow(job)
            except (SkystackError, OSError):
                pass  # The next poll meets the same, and tells the user.
            except Exception:
                # One node's nonsense must not cut off the others.
                traceback.print_exc()
            finally:
                self._heard_at.pop(job.key, None)
                self._with_process.discard(job.key)
            await asyncio.sleep(job.pace.cycle)

    async def _follow(self, job: JobRecord) -> None:
        def keep(message: dict[str, Any], data: bytes) -> None:
            self._heard_at[job.key] = time.time()
            logs.keep_piece(path, job.owner, data, message["offset"])

        async with AsyncExitStack() as at_end:
            async with self._turns, asyncio.timeout(GREETING_TIMEOUT):
                if not (session := self._start(job)):
                    return
                await (await at_end.enter_async_context(session)).connect()
                if (job_id := await session.call("find", key=job.key)) is None:
                    return
            offset = logs.length(path := logs.run_file(job))
            at_end.callback(lambda: self._cut_off_at.update({job.key: time.time()}))
            on_node = job_from_json(
                await session.call("logs", keep, job_id=job_id, offset=offset, tail=None, follow=True)
            )
            if on_node.status == SUCCEEDED:
                database.keep_metrics(job, on_node)
                database.apply(job, Observed(status=SUCCEEDED))

    def _start(self, job: JobRecord) -> AsyncSession | None:
        """Begins a session as the job's submitter would. Returns None if that is left to the polls for now."""
        if not ((record := index.get(job.cluster)) and record.nodes):
            return None
        cluster = record.cluster
        with _environment({**submission.load_environment(job.files_folder).variables, ssh.UNSHARED_VARIABLE: "1"}):
            observer = registry.load(cluster.cloud).observer(cluster)
            # A poll fetches a key that is missing.
            transport = observer.transport(record.nodes[0], lambda: index.key_file(cluster.id))
            if needs_process(transport):
                if not has_room(len(self._with_process)):
                    return None
                self._with_process.add(job.key)
            return AsyncSession(transport)


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Gives this process these variables and no others. The block must not await."""

    def become(wanted: Mapping[str, str]) -> None:
        for name in os.environ.keys() - wanted.keys():
            del os.environ[name]
        os.environ.update(wanted.items() - os.environ.items())

    own = dict(os.environ)
    try:
        become(variables)
        yield
    finally:
        become(own)


def has_room(processes: int, root: Path = Path("/")) -> bool:
    """Returns whether one more session may start a program. A third of the memory is left for all else."""
    if processes < MIN_PROCESSES:
        return True
    try:
        sizes = dict(line.split()[:2] for line in (root / "proc/meminfo").read_text().splitlines())
        shares = [int(sizes["MemAvailable:"]) / int(sizes["MemTotal:"])]
    except (OSError, KeyError):
        return processes * MEMORY_PER_PROCESS < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    # A container may have a limit of its own.
    with suppress(OSError, ValueError):
        used, limit = (int((root / f"sys/fs/cgroup/memory.{name}").read_text()) for name in ("current", "max"))
        shares.append(1 - used / limit)
    return min(shares) > 1 / 3
