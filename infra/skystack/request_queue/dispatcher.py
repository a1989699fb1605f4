"""The one process that starts workers and notices their deaths. It leaves when no request is left."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

from skystack.errors import SkystackError
from skystack.request_queue import duty, machine, schedule, sealing, store
from skystack.request_queue.model import Failure, Request, RequestStatus
from skystack.request_queue.verbs import WIND_DOWN
from skystack.system import home
from skystack_agent import processes

# Seconds between looks: short after a change, and longer while nothing happens.
QUICKEST, SLOWEST = 0.03, 0.4


class Dispatcher:
    def __init__(self) -> None:
        self._workers: list[subprocess.Popen[bytes]] = []

    def serve(self) -> None:
        pause, before = QUICKEST, None
        while live := store.live():
            try:
                self.look(live)
            except store.StoreError:
                # A full disk may clear. Readers say so meanwhile, and judge the hopeless as this would.
                if all(schedule.doom(request, machine.world()) for request in live):
                    return
            pause, before = min(pause * 1.3, SLOWEST) if live == before else QUICKEST, live
            time.sleep(pause)

    def look(self, live: list[Request]) -> None:
        self._workers = [worker for worker in self._workers if worker.poll() is None]
        world = machine.world()
        if doomed := [(one, cause) for one in live if (cause := schedule.doom(one, world))]:
            for request, cause in doomed:
                store.change(request.id, partial(Request.ended, error=cause))
            return
        for request, reason in schedule.turns(live, world):
            if reason is None:
                self._start(request)
            elif reason != request.detail:
                store.change(request.id, partial(replace, detail=reason))

    def _start(self, request: Request) -> None:
        # A launch in the foreground may have failed it since the look began.
        if (sealed := store.call_of(request.id)) is None:
            return
        store.probe()
        try:
            call = sealing.unseal(sealed)
            # A checkout that is removed right after the call must not keep machines running.
            if request.verb in WIND_DOWN and not os.path.isdir(call.folder):
                call = call._replace(folder="/", environment=call.environment | {"SKYSTACK_HOME": str(home.location())})
            with open(store.log_file(request.id), "ab") as log:
                worker = subprocess.Popen(
                    [call.python, "-P", "-m", "skystack.request_queue.worker", request.id],
                    cwd=call.folder,
                    env=call.environment,
                    umask=call.umask,
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        except (OSError, SkystackError) as error:
            cause = Failure(type(error).__name__, f"The request's worker could not be started: {error}")
            store.change(request.id, partial(Request.ended, error=cause))
            return
        self._workers.append(worker)
        assert worker.stdin
        # A worker gets its work only once it is on record, so nothing runs twice or unseen, whenever this is killed.
        with suppress(BrokenPipeError), worker.stdin:
            now = store.change(request.id, partial(_given_to, worker.pid))
            if now and now.is_live:
                worker.stdin.write(call.work)


def _given_to(pid: int, request: Request) -> Request:
    started = replace(request, status=RequestStatus.RUNNING, detail="Starting", started_at=time.time())
    return replace(started, pid=pid, pid_started=processes.start_time(pid))


def main(lock: int) -> None:
    # Workers inherit this, so that a cancellation is held until they can act on it.
    signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGINT])
    # The shell has it ignored, and only Linux holds a signal that is both ignored and blocked.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    dispatcher = Dispatcher()
    while duty.take(lock):
        dispatcher.serve()
        try:
            store.prune()
        except store.StoreError:
            return
        fcntl.flock(lock, fcntl.LOCK_UN)
        if not store.live():
            return


if __name__ == "__main__":
    main(int(sys.argv[1]))
