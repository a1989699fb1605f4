"""Where the controller runs, as the verbs see it: on this machine, or on a cluster of its own."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

from skystack import errors
from skystack.clouds import config, registry
from skystack.clouds.features import Credentials
from skystack.clouds.machines import Machines
from skystack.clusters import connect, head_node, lookup
from skystack.clusters.record import Record, Status
from skystack.compiler.project import Project
from skystack.compiler.spec import JobSpec, RuntimeSpec
from skystack.engine import locks
from skystack.errors import InputError, SkystackError, UnreachableError
from skystack.files.tree import scan
from skystack.managed import controller, desk, hosting, order
from skystack.node_setup.payload import Payload
from skystack.provisioning.ensure_cluster import Launcher
from skystack.provisioning.job_submit import Head
from skystack.remote.agent import Agent
from skystack.system.reporting import Reporter
from skystack.task.document import Value
from skystack.verbs import start_stop

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
# Of the caller's environment, only these go to a controller on a cluster.
TIMINGS = ("JOBS_CYCLE", "RETRY_INTERVAL", "LOCK_TIMEOUT", "STEP_TIMEOUT", "VERIFY_TIMEOUT")
START = f"import os, sys; os.execv({hosting.RUN!r}, [{hosting.RUN!r}, '-m', {desk.__name__!r}])"
LONGEST_START = 120
# Seconds before each new connection, when one is lost.
RECONNECTS = (0.1, 1, 4)


class Site:
    """This machine."""

    def ask(self, call: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Calls a function of the desk there."""
        return call(*arguments)

    def deliver(self, cluster: str, ordered: order.Order, machines: Sequence[Machines]) -> None:
        """Gets a job's captured files there. `machines` are those that its stages would get now."""

    def revive(self) -> None:
        """Starts a controller if there are jobs and none runs. Raises SkystackError."""
        if self.ask(desk.lacks_controller):
            self._start()

    def _start(self) -> None:
        controller.start_detached()


class Hosted(Site):
    def __init__(self, record: Record, agent: Agent, section: Value, sessions: ExitStack, reporter: Reporter) -> None:
        self._record, self._agent, self._reporter, self._name = record, agent, reporter, record.name
        self._errors = sessions.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        variables = {name: os.environ[name] for name in (f"SKYSTACK_{n}" for n in TIMINGS) if name in os.environ}
        given = section.fields(section.entries()).get("envs")
        variables |= {name: value.text() for name, value in (given.entries() if given else {}).items()}
        self._variables = variables | {"SKYSTACK_OWNER": config.owner()}
        self._open()
        sessions.callback(self._close)

    def _open(self) -> None:
        transport = connect.transport_to(self._record.cluster, self._record.nodes[0], self._reporter)
        self._desk = transport.start_python(["-I", "-S", "-c", START], self._errors)
        self._send(self._variables)

    def _close(self) -> None:
        with suppress(OSError, ValueError):
            self._desk.kill()
            self._desk.communicate()

    def _send(self, message: object) -> None:
        assert self._desk.stdin
        with suppress(BrokenPipeError):
            self._desk.stdin.write(json.dumps(message).encode() + b"\n")
            self._desk.stdin.flush()

    def ask(self, call: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Every call may be made twice."""
        for pause in 0, *RECONNECTS:
            try:
                if pause or self._desk.returncode is not None:
                    self._close()
                    time.sleep(pause)
                    self._open()
                return self._ask_once(call, *arguments)
            except UnreachableError as error:
                cause = str(error)
        if call.__name__ == desk.accept.__name__:
            cause = (
                f"{cause}\nThe job may have been submitted. Before you launch it again, look for its cluster "
                f"{next(iter(arguments))} in `skystack jobs queue -v`."
            )
        raise UnreachableError(cause)

    def _ask_once(self, call: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        assert self._desk.stdout
        self._send([call.__name__, arguments])
        for line in self._desk.stdout:
            # A login shell may print something first.
            if (text := line.partition(desk.ANSWER.encode())[2]).endswith(b"\n"):
                answer: dict[str, Any] = json.loads(text)
                if "error" in answer:
                    raise getattr(errors, answer["kind"], SkystackError)(answer["error"])
                result: T = answer["result"]
                return result
        said = os.pread(self._errors.fileno(), 1 << 16, 0).decode(errors="replace").strip().rpartition("\n")[2]
        raise UnreachableError(f"The connection to {self._name} was lost. Its jobs go on. {said}".strip())

    def deliver(self, cluster: str, ordered: order.Order, machines: Sequence[Machines]) -> None:
        for one in {
            one.cloud: one for one in machines if registry.load(one.cloud).feature(Credentials).files()
        }.values():
            self._insist_on_account(one)
        self._reporter.step(f"Sending the job's files to {self._name}")
        for name in *ordered.copies.values(), order.CATALOG:
            if (path := order.folder(cluster) / name).exists():
                self._agent.sync_mount(f"~/{hosting.HOME}/managed/jobs/{cluster}/{name}", scan(path))
        order.discard(cluster)

    def _insist_on_account(self, machines: Machines) -> None:
        advice = f"See {config.IDENTITY}, and jobs.controller.envs for a profile, in {config.path()}."
        try:
            theirs = self.ask(desk.account, machines.cloud, list(machines.placement))
        except errors.CloudError as error:
            raise InputError(f"{self._name} cannot use {machines.cloud}: {error}\n{advice}") from None
        if theirs != (ours := registry.load(machines.cloud).account(machines.placement)):
            raise InputError(f"On {machines.cloud}, {self._name} works in {theirs}, and you in {ours}. {advice}")

    def _start(self) -> None:
        nothing = Payload(Project(Path.cwd()), RuntimeSpec(), {})
        job, is_queued = JobSpec(name="controller", run=desk.SERVE, cpus=0, key=""), False
        with suppress(SkystackError):
            if (found := self._agent.condition()).marker:
                is_queued = bool(Head(self._record, [self._agent], found, self._reporter).submit(job, nothing))
        # The session with the agent was lost, or an upgrade has failed, after which the node takes no job.
        if not is_queued:
            self.ask(desk.serve_apart)
        deadline = time.monotonic() + LONGEST_START
        while self.ask(desk.lacks_controller):
            if time.monotonic() > deadline:
                raise SkystackError(f"The controller has not started. See `skystack logs {self._name}`.")
            time.sleep(0.2)


class Hosting:
    """A controller's cluster that is to be made, started or brought up to date. Makes nothing until it is entered."""

    def __init__(self, section: Value, machines: Sequence[Machines], reporter: Reporter) -> None:
        self._section, self._reporter, self.name = section, reporter, hosting.cluster_name()
        with locks.hold("+code", "jobs launch", reporter):
            self._launching = Launcher(self.name, hosting.task(section, reporter), reporter)
        compiled = self._launching.proposal(lookup.find(self.name, reporter))
        compiled.check_deployable()
        hosting.refuse_unfit(compiled.spec.machines, section, {one.cloud for one in machines})
        self.terms = compiled.description

    @contextmanager
    def entered(self) -> Iterator[Site]:
        with ExitStack() as sessions:
            with lookup.locked(self.name, "jobs launch", self._reporter):
                ready = self._launching.make_ready(sessions, lambda _: None, may_replace=False, until_up=False)
            yield Hosted(ready.head.record, ready.head.agent, self._section, sessions, self._reporter)


@contextmanager
def visited(section: Value | None, reporter: Reporter) -> Iterator[Site]:
    """Makes no cluster. Until the controller's has been made, all jobs are this machine's."""
    if section is None or not lookup.find(name := hosting.cluster_name(), reporter):
        yield Site()
        return
    if lookup.require_current(name, reporter).status is Status.STOPPED:
        reporter.note(f"{name} is stopped. It holds the record of the jobs, and stops again by itself.")
        start_stop.start(name, reporter=reporter)
    record, agent = head_node.open_session(name, reporter)
    with agent, ExitStack() as sessions:
        is_set_up = agent.condition(stays=True).marker is not None
        site = Hosted(record, agent, section, sessions, reporter)
        try:
            theirs = site.ask(desk.protocol)
        except UnreachableError:
            if is_set_up:
                raise
            advice = "The next `skystack jobs launch` repeats it."
            raise SkystackError(f"The setup of {name} has not finished. {advice}") from None
        if theirs > desk.PROTOCOL:
            raise SkystackError(f"{name} runs a newer skystack than this one. Upgrade skystack.")
        if theirs == desk.PROTOCOL:
            yield site
            return
    reporter.note(f"{name} runs an older skystack, and gets this one. Its jobs go on.")
    with Hosting(section, [], reporter).entered() as upgraded:
        yield upgraded
