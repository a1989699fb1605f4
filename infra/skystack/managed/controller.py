"""The one process that watches over all managed jobs. It keeps nothing that matters, and exits when none is left."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from skystack.clusters import ownership
from skystack.engine import locks
from skystack.errors import LockedError, SkystackError
from skystack.managed import events, logbook, order, schedule, store, worker
from skystack.managed.record import JobRecord, Status
from skystack.system import home
from skystack.system.reporting import SILENT

LOCK = "+controller"
TICK = 0.25
# Seconds for a cancelled launch to leave in good order, and for a look to end. One node that hangs holds up the look
# at all others, which must be seen again within their idle time.
GRACE, LONGEST_LOOK = 30, 240
AFTER_TROUBLE = 2
LOOKS_AT_ONCE = 4
# The controller outlives the call that starts it, and is to have none of its credentials.
INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "PYTHONPATH", "LD_LIBRARY_PATH", "PULUMI_HOME")


@dataclass(frozen=True)
class Child:
    process: subprocess.Popen[bytes]
    jobs: list[JobRecord]
    began: float


class Controller:
    def __init__(self) -> None:
        self._workers: dict[int, Child] = {}
        self._looks: dict[str, Child] = {}
        self._followers: list[Child] = []
        self._looked_at: dict[str, float] = {}
        self._interrupted_at: dict[int, float] = {}

    def serve(self) -> None:
        while jobs := store.open_jobs():
            try:
                # A worker that has just ended has written what the list above lacks.
                if not (self._reap_workers() or self._heed_revocations(jobs) or self._cancel_dependants(jobs)):
                    self._start_workers(jobs)
                    self._start_looks(jobs)
                    time.sleep(TICK)
            except (SkystackError, OSError) as error:
                # A lack of memory or of room passes, and nobody may be there to start another controller.
                with suppress(OSError):
                    os.write(2, f"{error}\n".encode(errors="backslashreplace"))
                time.sleep(AFTER_TROUBLE)

    def _reap_workers(self) -> bool:
        ended = [child for child in self._workers.values() if child.process.poll() is not None]
        for child in ended:
            del self._workers[child.jobs[0].id]
            job = store.get(child.jobs[0].id)
            if child.process.returncode and schedule.ACTS.get(job.phase) == schedule.ACTS[child.jobs[0].phase]:
                cause = f"A worker has died. See `skystack jobs logs --controller {job.id}`."
                store.apply(job, events.Crashed(job.phase, cause))
        return bool(ended)

    def _heed_revocations(self, jobs: list[JobRecord]) -> bool:
        revoked = [job for job in jobs if not job.outcome and ownership.revocation(job.cluster) is not None]
        for job in revoked:
            store.apply(job, events.Cancelled("`skystack down` has destroyed its cluster."), any_attempt=True)
        return bool(revoked)

    def _cancel_dependants(self, jobs: list[JobRecord]) -> bool:
        """Cancels the jobs that wait for one that has ended without success. True if there was any."""
        ended = {job_id for job in jobs for job_id in job.awaited} - {job.id for job in jobs}
        failed = [one for one in map(store.get, ended) if one.status is not Status.SUCCEEDED]
        for one in failed:
            for job in (job for job in jobs if one.id in job.awaited):
                store.apply(job, events.Cancelled(f"It depends on managed job {one.id}, which ended as {one.status}."))
        return bool(failed)

    def _start_workers(self, jobs: list[JobRecord]) -> None:
        busy = {job_id: schedule.ACTS[child.jobs[0].phase] for job_id, child in self._workers.items()}
        for job in jobs:
            if at_work := worker.of(job):
                busy.setdefault(job.id, at_work.act)
                if job.outcome is Status.CANCELLED and at_work.act == schedule.LAUNCH:
                    self._interrupt(at_work.pid)
        for job in schedule.due(jobs, busy, time.time()):
            self._workers[job.id] = _spawn(schedule.ACTS[job.phase], [job], logbook.folder(job) / logbook.CONTROLLER)

    def _interrupt(self, pid: int) -> None:
        with suppress(ProcessLookupError):
            if pid not in self._interrupted_at:
                self._interrupted_at[pid] = time.monotonic()
                os.kill(pid, signal.SIGTERM)
            elif time.monotonic() > self._interrupted_at[pid] + GRACE:
                os.kill(pid, signal.SIGKILL)

    def _start_looks(self, jobs: list[JobRecord]) -> None:
        now = time.monotonic()
        for key, child in list(self._looks.items()):
            if now > child.began + LONGEST_LOOK:
                child.process.kill()
            if child.process.poll() is not None:
                del self._looks[key]
                self._looked_at[key] = now
                for job in child.jobs if child.process.returncode else ():
                    store.apply(job, events.Sighted(silence=f"It cannot be watched. See {log_file()}."))
        rounds = schedule.rounds(job for job in jobs if job.id not in self._workers)
        for key in sorted(rounds.keys() - self._looks.keys(), key=lambda key: self._looked_at.get(key, 0)):
            is_due = key not in self._looked_at or now >= self._looked_at[key] + rounds[key][-1].pace.cycle
            if is_due and len(self._looks) < LOOKS_AT_ONCE:
                self._looks[key] = _spawn(schedule.LOOK, rounds[key], log_file())
                self._start_follower(key, jobs)

    def _start_follower(self, key: str, jobs: list[JobRecord]) -> None:
        self._followers = [child for child in self._followers if child.process.poll() is None]
        if (followed := schedule.followed(jobs).get(key)) and not locks.holder_of(schedule.follower_lock(key)):
            self._followers.append(_spawn(schedule.FOLLOW, followed, log_file()))


def _spawn(act: str, jobs: list[JobRecord], log: Path) -> Child:
    """In the surroundings of the newest of the jobs, whose credentials have the longest to live."""
    job = jobs[-1]
    try:
        variables = order.environment(job.cluster)
    except SkystackError:
        # The user's usual credentials may still serve for a teardown.
        variables = dict(os.environ)
    module = "skystack.managed.following" if act == schedule.FOLLOW else worker.__name__
    with open(log, "ab") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, act, *(str(job.id) for job in jobs)],
            env=variables,
            cwd=home.folder("managed", "jobs", job.cluster, order.WORK) if act == schedule.LAUNCH else "/",
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    return Child(process, jobs, time.monotonic())


def log_file() -> Path:
    return home.folder("managed") / "controller.log"


def is_missing() -> bool:
    return not locks.holder_of(LOCK) and bool(store.open_jobs())


def start_detached() -> None:
    """Returns once a controller runs, or none is needed. Raises SkystackError."""
    variables = {name: os.environ[name] for name in INHERITED if name in os.environ}
    variables["SKYSTACK_HOME"] = str(home.location())
    command = [sys.executable, "-P", "-m", "skystack.managed.controller", "detach"]
    done = subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if done.stdout != "started\n":
        cause = done.stderr.strip().rpartition("\n")[2] or "it ended at once"
        raise SkystackError(f"The controller is not running, and cannot be started: {cause}")


def _detach() -> None:
    """Whoever started this process waits until its output is closed, and reads this word from it."""
    with open(log_file(), "ab") as log:
        if not os.path.sameopenfile(log.fileno(), 1):
            print("started", flush=True)
        for descriptor in 1, 2:
            os.dup2(log.fileno(), descriptor)


def main() -> None:
    is_detached = sys.argv[1:] == ["detach"]
    if is_detached:
        if os.fork():
            os._exit(0)
        os.setsid()
    os.chdir("/")
    # Looked at again without the lock: whoever adds a job and finds the lock taken counts on this process.
    with suppress(LockedError):
        while store.open_jobs():
            with locks.hold(LOCK, "the controller", SILENT, waits=not is_detached):
                if is_detached:
                    _detach()
                Controller().serve()
    if is_detached:
        _detach()


if __name__ == "__main__":
    main()
