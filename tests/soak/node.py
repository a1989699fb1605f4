"""A node that runs the agent's real sessions, queue and database. Its scripts are simulated."""

import errno
import json
import os
import sqlite3
from collections import deque
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace

from skystack.errors import UnreachableError
from skystack.remote.connection import Connection
from skystack_agent import database
from skystack_agent.jobs import change_queue, scheduler
from skystack_agent.node import Node, remove_file
from skystack_agent.session import server
from skystack_agent.setup import observer
from skystack_agent.sync import staging
from soak import files


class Machine(Node):
    def __init__(self, world, node_id):
        super().__init__(f"{world.base}/{node_id}", "0", None)
        self.id, self._world, self._kernel = node_id, world, world.kernel
        self.address, self.sessions, self.runners, self._holders = None, [], {}, {}
        self.store = database.Database.__new__(database.Database)
        self.store.node = self
        self.store.sql = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        for statement in database.SCHEMA:
            self.store.sql.execute(statement)
        os.makedirs(self.state)
        # What the last setup has left on the disk: None unless it ran to its end.
        self.installed = None
        self.has_work = False
        # The lines that jobs have written, and when they last did.
        self.written, self.written_at = [], 0

    def power_on(self):
        self.boot = str(int(self.boot) + 1)
        self.address = f"{self.id}-{self.boot}"

    def power_off(self):
        self.address = None
        for process in *self.sessions, *self.runners.values():
            self._kernel.kill(process)
        self.runners.clear()

    def _is_free(self, name):
        return name not in self._holders or self._holders[name].is_over

    def try_lock(self, name):
        return self.lock(name) if self._is_free(name) else None

    def lock(self, name):
        while not self._is_free(name):
            self._kernel.wait(until=partial(self._is_free, name))
        self._holders[name] = self._kernel.current
        return Held(lambda: self._holders.pop(name, None))

    def share(self, name):
        return Held(lambda: None)

    def spawn_runner(self, job_id, is_gang):
        runner = self._kernel.spawn(partial(self._run, job_id))
        runner.is_told_to_end, self.runners[runner.pid] = False, runner
        runner.at_end.append(lambda: runner.error and self._kernel.errors.append(runner.error))
        return runner.pid

    def signal(self, pid):
        self.runners[pid].is_told_to_end = True

    def _run(self, job_id):
        self._kernel.wait(0.01)
        job = self.store.job(job_id)
        with open(self.job_request(job_id)) as file:
            request = json.load(file)
        remove_file(self.job_request(job_id))
        running = database.SETTING_UP if job.is_setup else database.RUNNING
        self.store.change(job_id, status=running, started_at=self._kernel.now)
        try:
            status = (
                database.CANCELLED if job.cancelled else (self._set_up if job.is_setup else self._work)(job, request)
            )
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            status = database.FAILED_SETUP
        self.store.finish(job_id, status, int(status != database.SUCCEEDED))
        del self.runners[self._kernel.current.pid]
        scheduler.advance(self, self.store)

    def _lasts(self, seconds):
        """False if the script is ended first."""
        runner = self._kernel.current
        return not self._kernel.wait(seconds, lambda: runner.is_told_to_end)

    def _set_up(self, job, request):
        if "serves" in request:
            self._world.counts["changes that waited"] += 1
            if not staging.prepare(self, self.store, request, lambda _: None):
                return database.SUCCEEDED
        self.installed, name = None, request["script"].split()[1]
        observation = observer.Observation(self, self.store, self.job_folder(job.id) + "/setup", request)
        observation.watch.files.add(f"{self.home}/{files.REQUIREMENTS}")
        made = f"{name}/{request['envs']['V']}/{files.read(f'{self.home}/{files.REQUIREMENTS}')}"
        has_ended = self._lasts(self._world.random.choice([1, 4, 15]))
        observation.finish(has_succeeded := has_ended and name != "broken")
        self.installed = made if has_succeeded else None
        return database.SUCCEEDED if has_succeeded else database.FAILED_SETUP if has_ended else database.CANCELLED

    def _work(self, job, request):
        # There are no ranks here, and the head's runner does what its rank would.
        if job.is_gang and change_queue.needed_by(self.store, job.id):
            staging.prepare(self, self.store, {"part": {"id": job.id}}, lambda _: None)
        _, setup, token, length = request["script"].split()
        self._world.judge.job_began(self, job, token, f"{setup}/{request['envs']['V']}")
        self.has_work = True
        if not self._lasts(200 if length == "long" else self._world.random.choice([1, 4, 15])):
            return database.CANCELLED
        self.written += files.leave_results(self.home, f"job {job.id}")
        self.written_at = self._kernel.now
        return database.SUCCEEDED


class Held(SimpleNamespace):
    def __init__(self, close):
        super().__init__(close=close)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class End:
    """One end of a session's pipes, as a `Wire`."""

    def __init__(self, kernel, other=None):
        self._kernel, self.waiting, self.is_closed = kernel, deque(), False
        self.other, self.incoming = other or End(kernel, self), self

    def send(self, message, data=b""):
        if self.other.is_closed:
            raise BrokenPipeError
        self.other.waiting.append((json.loads(json.dumps(message)), data))

    def is_readable(self):
        return bool(self.waiting or self.other.is_closed)

    def receive(self):
        if not self.is_readable():
            self._kernel.wait(until=self.is_readable)
        if not self.waiting:
            raise EOFError
        return self.waiting.popleft()

    def close(self):
        self.is_closed = True


class SoakConnection(Connection):
    def __init__(self, world, transport, node_id, reporter=None):
        self.node_id, self._world, kernel = node_id, world, world.kernel
        transport.key_file()
        world.step(0.2)
        machine = transport.item and transport.item.machine
        if not (machine and machine.address and machine.address == transport.address):
            raise self.failure("could not be made")
        self.wire, self._farewell = End(kernel), None
        agent = kernel.spawn(partial(self._serve, machine))
        agent.wire = self.wire.other
        agent.at_end.append(agent.wire.close)
        kernel.current.at_end.append(self.close)
        machine.sessions.append(agent)
        self._item = transport.item
        try:
            self.greeting, _ = self.wire.receive()
        except EOFError:
            raise self.failure() from None

    def _serve(self, machine):
        try:
            server.serve(machine)
        except Exception as error:
            self._world.kernel.errors.append(error)

    def _call(self, request, listener, arguments):
        self._world.step(0.1)
        if request in ("begin_setup", "submit", "park"):
            self._world.judge.touched(self._item, request)
        if request == "note_stack":
            self._world.judge.stack_noted(self._item.machine, arguments["withdrawn"])
        if request in ("setup", "sync"):
            # A fault may come while the client only waits.
            self._world.kernel.after(
                0.5 if request == "setup" else 0, partial(self._world.count_step, self._world.kernel.current.command)
            )
        return super()._call(request, listener, arguments)

    def failure(self, how="was lost"):
        return UnreachableError(f"The connection to node {self.node_id} {how}.")

    @contextmanager
    def if_abandoned(self, request, **arguments):
        self._farewell = {"do": request, **arguments}
        try:
            yield
        except UnreachableError:
            self._farewell = None
            raise
        self._farewell = None

    def close(self):
        if self._farewell and not self.wire.is_closed:
            with suppress(BrokenPipeError):
                self.wire.send(self._farewell)
        self.wire.close()
