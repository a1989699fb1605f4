"""The supervisor's process. It keeps nothing that matters in memory, and exits when no controller has work."""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time
import traceback
from contextlib import suppress

from skystack.errors import SkystackError
from skystack.supervisor import startup, workers
from skystack.supervisor.controller import CONTROLLERS, Controller
from skystack.supervisor.workers import Step, Worker

# Seconds until a controller is asked again: one that has no work, and one that has raised an error.
IDLE_INTERVAL, RETRY_INTERVAL = 0.25, 2


class Supervisor:
    def __init__(self) -> None:
        self.is_stopping = False
        self._controllers: dict[str, Controller] = {}
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        self._busy: set[str] = set()
        self._last_errors: dict[str, str] = {}

    def serve(self) -> None:
        """Runs the controllers, each at its own interval, until none is busy."""
        turns = dict.fromkeys(CONTROLLERS, 0.0)
        while not self.is_stopping:
            for name in turns:
                if time.monotonic() >= turns[name]:
                    interval = self.run_once(name)
                    turns[name] = time.monotonic() + interval
            if not self._busy:
                return
            time.sleep(max(min(turns.values()) - time.monotonic(), 0))

    def run_once(self, name: str) -> float:
        """Reports a controller's ended workers to it and starts its due steps. Returns the seconds to its next turn."""
        try:
            running = self._reap(name)
            if self._has_work(name) or running:
                self._busy.add(name)
                controller, keys = self._controller(name), {worker.key for worker in running}
                for step in controller.due(running):
                    if step.key not in keys:
                        keys.add(step.key)
                        self._start(name, step)
                return controller.interval
            if name in self._busy:
                self._busy.remove(name)
                self._controller(name).idle()
            return IDLE_INTERVAL
        except Exception as error:
            # A lack of memory or of room passes, and one controller's fault must not stop the others.
            self._log(name, error)
            if self._has_work(name):
                self._busy.add(name)
            else:
                self._busy.discard(name)
            return RETRY_INTERVAL

    def _controller(self, name: str) -> Controller:
        if name not in self._controllers:
            self._controllers[name] = CONTROLLERS[name].load()
        return self._controllers[name]

    def _has_work(self, name: str) -> bool:
        """A controller that cannot tell, as with a damaged database, does not keep the supervisor running."""
        try:
            return CONTROLLERS[name].is_in_use() and self._controller(name).has_work()
        except Exception as error:
            self._log(name, error)
            return False

    def _reap(self, name: str) -> list[Worker]:
        """Returns the controller's workers that still run."""
        running = []
        for worker in workers.recorded():
            if worker.controller != name:
                continue
            child = self._children.get(worker.pid)
            if child.poll() is None if child else worker.is_alive:
                running.append(worker)
            else:
                self._controller(name).worker_ended(worker, child.returncode if child else None)
                worker.forget()
                self._children.pop(worker.pid, None)
        return running

    def _start(self, name: str, step: Step) -> None:
        controller = self._controller(name)
        try:
            child = workers.spawn(step)
        except OSError as error:
            controller.start_failed(step, error)
            return
        assert child.stdin
        # A worker gets its step only once it is on record, so nothing runs twice or unseen, whenever this is killed.
        with suppress(BrokenPipeError), child.stdin:
            worker = workers.register(name, step.key, step.notes, child.pid)
            self._children[child.pid] = child
            if controller.worker_started(worker):
                child.stdin.write(json.dumps(step.arguments).encode() + b"\n")

    def _log(self, name: str, error: Exception) -> None:
        text = f"{error}\n" if isinstance(error, SkystackError | OSError) else traceback.format_exc()
        if text != self._last_errors.get(name):
            self._last_errors[name] = text
            with suppress(OSError):
                os.write(2, text.encode(errors="backslashreplace"))


def has_work() -> bool | None:
    """Returns whether any controller has work, or None if none has and one cannot tell."""
    found: bool | None = False
    for entry in CONTROLLERS.values():
        try:
            if entry.is_in_use() and entry.load().has_work():
                return True
        except Exception:
            found = None
    return found


def run(lock: int, *, waits: bool) -> int:
    """Supervises in this process, and returns its exit code. With `waits`, it stands by while another one runs."""
    supervisor = Supervisor()
    signal.signal(signal.SIGTERM, lambda *_: setattr(supervisor, "is_stopping", True))
    # Workers inherit this, so that a cancellation is held until they can act on it.
    signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGINT])
    # The shell has it ignored, and only Linux holds a signal that is both ignored and blocked.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.chdir("/")
    while not supervisor.is_stopping:
        if startup.try_lock(lock):
            startup.announce(lock, os.getpid())
            supervisor.serve()
            fcntl.flock(lock, fcntl.LOCK_UN)
        elif waits:
            time.sleep(1)
        else:
            return 0
        # Asked again without the lock: whoever added work and found the lock taken counts on this process.
        if not (found := has_work()):
            # After a failure, the loop around this process starts another.
            return 1 if found is None else 0
    return startup.STOPPED


if __name__ == "__main__":
    sys.exit(run(int(sys.argv[1]), waits=False))
