"""A node's agent, with one typed method for each of its requests."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any, Literal, NamedTuple, Self, TypeVar

from skystack.errors import InputError, SkystackError, UnreachableError
from skystack.files.digests import Stamp
from skystack.files.listing import Listing
from skystack.files.tree import Tree
from skystack.files.workdir import Workdir
from skystack.remote import upload
from skystack.remote.connection import Connection, Listener, connect
from skystack.remote.jobs import Condition, GpuCount, Job, JobRequest, Marker, SentWorkdir, SetupPlan, StackRecord
from skystack.remote.transport import Transport
from skystack.system.reporting import Reporter
from skystack.task.model import WORKDIR, Autostop
from skystack_agent.jobs.settings import Lifetime
from skystack_agent.node import JOB_FILES
from skystack_agent.wire import CHUNK, FILE, WORKDIR_OWNER, Wire, kept_text

Sink = Callable[[bytes], None]
Result = TypeVar("Result")
Next = Literal["job", "logs"]

# Seconds for which a client tries to reach a node again while it makes the node ready.
RECONNECT_TIMEOUT = 60
# Seconds for which setup goes on without a client. ssh may need half a minute to notice that it is cut off.
SETUP_RESUME_TIMEOUT = RECONNECT_TIMEOUT + 40
# How often the connection may be lost within five minutes.
MAX_RECONNECTS = 10


class Unsaved(NamedTuple):
    """The writes that a node's buckets lack."""

    folder: str
    # The time of the last write to each file.
    versions: dict[str, str]
    size: int


class Agent:
    def __init__(
        self, transport: Transport, node_id: str, reporter: Reporter, lifetime: Lifetime | None = None
    ) -> None:
        self.node_id = node_id
        # Goes with each job, so that the node ends it in time with no client there.
        self.lifetime = lifetime
        self._transport, self._reporter = transport, reporter
        # Asked when the connection is lost during a long wait. Whoever can ask the cloud puts in something better.
        self.may_be_back: Callable[[], bool] = lambda: True
        self._needs_new_login = self._is_closed = False
        # The key of the setup that this session has run, until it has written the marker.
        self._setup_key: str | None = None
        self._stays = False
        # The key of each job that was asked about before its id was known.
        self._asked_ahead: dict[int | None, str] = {}
        self._open = partial(connect, transport, node_id, reporter)
        self._connection = self._open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self._hang_up()

    def _hang_up(self) -> None:
        self._connection.close()
        if self._needs_new_login:
            # Sessions that share a connection share its groups and limits, which setup has changed.
            self._transport.hang_up()

    def reconnect(self) -> None:
        fresh = self._open()
        self._connection.close()
        self._connection = fresh

    def _with_reconnect(self, call: Callable[[], Result], again: Callable[[], Result] | None = None) -> Result:
        """Makes a call. Whenever the connection is lost, it connects anew and makes that call, or `again`."""
        losses: list[float] = []
        while True:
            try:
                return call()
            except UnreachableError as error:
                # An agent that crashes on the request looks like a lost connection, every time.
                losses = [moment for moment in losses if moment > time.monotonic() - 300] + [time.monotonic()]
                if len(losses) > MAX_RECONNECTS:
                    raise
                self._wait_until_reachable(error)
                call = again or call

    def _call_with_reconnect(self, request: str, listener: Listener | None = None, **arguments: object) -> Any:
        """Makes a long request, and repeats it if the connection is lost.

        It must be safe to repeat in a new session.
        """
        return self._with_reconnect(lambda: self._connection.call(request, listener, **arguments))

    def _wait_until_reachable(self, loss: UnreachableError) -> None:
        """Connects anew, or raises the loss."""
        deadline, pause = time.monotonic() + RECONNECT_TIMEOUT, 0.1
        while not self._is_closed and time.monotonic() < deadline and self.may_be_back():
            self._reporter.step(f"The connection to node {self.node_id} was lost. Connecting again")
            time.sleep(pause)
            pause = min(pause * 3, 5)
            with suppress(UnreachableError):
                self.reconnect()
                self._connection.call("condition", stays=self._stays)
                if not self._is_closed:
                    return
                self._connection.close()
        raise loss

    def condition(self, *, stays: bool = False, with_mounts: bool = False, syncs: Workdir | None = None) -> Condition:
        """Returns what the node is ready for.

        With `stays`, autostop waits until this session has queued a job or ended. `syncs` is a workdir that is likely
        to be sent next. Raises GoingDownError.
        """
        self._stays |= stays
        if syncs:
            self._connection.send_ahead("condition", stays=stays, with_mounts=with_mounts)
            self._connection.send_ahead("survey", owner=WORKDIR_OWNER, source=syncs.source)
        return _condition(self._connection.call("condition", stays=stays, with_mounts=with_mounts))

    def marker(self) -> Marker | None:
        return self.condition().marker

    def arm(
        self,
        source: str,
        argument: object,
        autostop: Autostop | None,
        *,
        is_awaited: bool,
        stop_argument: object = None,
    ) -> None:
        """Checks that the node can stop itself, then sets or cancels autostop.

        `is_awaited`: a client will be back soon.
        """
        switch = {"source": source, "argument": argument, "stop_argument": stop_argument}
        self._connection.call("arm", switch=switch, policy=autostop and asdict(autostop), is_awaited=is_awaited)

    def fetch(self, path: str, take: Callable[[dict[str, Any], bytes], bytes | None]) -> None:
        """Gives `take` what the node sends of a path or glob, and passes its answers back."""

        def answer(message: dict[str, Any], data: bytes) -> None:
            if (digests := take(message, data)) is not None:
                with suppress(BrokenPipeError):
                    self._connection.wire.send({}, digests)

        self._connection.call("fetch", answer, path=path, resumes=True)

    def receive(self, source: str, path: str, send: Callable[[Wire], None]) -> tuple[int, list[list[Any]]]:
        """Has the node write what `send` sends to a path. Returns the number of files, and its writer's problems."""

        def answer(*_: object) -> None:
            # If the agent has given up, its answer says why.
            with suppress(BrokenPipeError, EOFError):
                send(self._connection.wire)
                self._connection.wire.send({"is_done": True})

        files, problems = self._connection.call("receive", answer, source=source, path=path)
        return files, problems

    def await_download(self, keys: Sequence[str], *, is_awaited: bool = True) -> None:
        """Has autostop wait a while for the download of the jobs with these keys, or wait no more."""
        self._connection.call("await_download", keys=list(keys), is_awaited=is_awaited)

    @contextmanager
    def forwarding(self, feed: Callable[[bytes], object]) -> Iterator[Callable[[bytes], None]]:
        """Gives the rest of the session to a tunnel, and yields the function that writes to it.

        A thread passes what arrives to `feed`, and empty bytes at the end.
        """
        from skystack_agent.tunnel import GREETING

        wire = self._connection.wire

        def read() -> None:
            with suppress(OSError, ValueError):
                while data := os.read(wire.incoming.fileno(), CHUNK):
                    feed(data)
            feed(b"")

        def write(data: bytes) -> None:
            with suppress(OSError, ValueError):
                wire.outgoing.write(data)
                wire.outgoing.flush()

        with suppress(BrokenPipeError):
            wire.send({"do": "forward"})
        if wire.incoming.readline() != GREETING:
            raise self._connection.failure()
        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        try:
            yield write
        finally:
            # A pipe must not be closed while a thread waits on it.
            self._connection.cut()
            reader.join(15)

    def equip(self) -> None:
        """Waits for the node's boot to end, and gives it `python`, `pip`, `uv` and `conda` where it lacks them."""
        self._with_reconnect(lambda: self._install("equip"))

    def count_gpus(self, gpu_name: str) -> GpuCount:
        answer = self._call_with_reconnect("count_gpus", gpu_name=gpu_name)
        return GpuCount(answer["names"], answer["failure"])

    def usage(self, *, with_gpus: bool) -> dict[str, Any]:
        """Returns `gpus`, the `failure` of nvidia-smi, and `idle_seconds`, which is None if it has never had work."""
        return dict(self._connection.call("usage", with_gpus=with_gpus))

    def join_group(self, hosts: Mapping[str, str], primaries: Sequence[str] | None, *, is_whole: bool) -> None:
        """Tells the node its job group's names and addresses. Its jobs wait until the group is whole."""
        self._connection.call("join_group", given={"hosts": hosts, "primaries": primaries, "is_whole": is_whole})

    def enlist(self, given: Mapping[str, object] | None) -> int | None:
        """Tells it of the other nodes, or that it is alone. Returns the cluster's port. Jobs wait until `assemble`."""
        port: int | None = self._connection.call("enlist", given=given)
        return port

    def join(self, key: tuple[str, str], variables: Mapping[str, str]) -> None:
        """Sets up SSH between the nodes with this private and public key, and begins to install and start Ray."""
        self._install("join", key=key, variables=variables)

    def install_ray(self, variables: Mapping[str, str]) -> None:
        """Installs Ray ahead of `join`, which otherwise does that."""
        self._install("install_ray", variables=variables)

    def muster(self, ray_id: str | None) -> str:
        """Waits until the node has joined the Ray with this id, or on the head until Ray runs. Returns that id."""
        return str(self._call_with_reconnect("muster", cluster=ray_id))

    def assemble(self) -> None:
        self._call_with_reconnect("assemble")

    def log_in_again(self) -> None:
        """Starts a new session if setup has changed the login's groups or limits, which jobs would inherit."""
        if self._needs_new_login:
            self._hang_up()
            self._connection, self._needs_new_login = self._open(), False

    def _install(self, request: str, **arguments: object) -> None:
        def answer(message: dict[str, Any], _: bytes) -> None:
            if "waiting" in message:
                self._reporter.step(f"Waiting for {message['waiting']} on node {self.node_id}")
            elif "pip_for" in message:
                with suppress(BrokenPipeError):
                    self._connection.wire.send({}, upload.pip_archive(tuple(message["pip_for"])))

        for warning in self._connection.call(request, answer, **arguments):
            self._reporter.warn(f"Node {self.node_id}: {warning}.")

    def contain(self, spec: dict[str, Any] | None) -> None:
        """Creates, keeps or removes the container that scripts run in."""

        def show(message: dict[str, Any], _: bytes) -> None:
            self._reporter.step(message["step"])

        for warning in self._call_with_reconnect("contain", show, wish=spec):
            self._reporter.warn(f"Node {self.node_id}: {warning}.")

    def mount_volumes(self, entries: Sequence[Mapping[str, object]], *, for_container: bool) -> None:
        """Mounts volumes that the node has been given, now and after each boot."""
        for warning in self._connection.call("mount_volumes", entries=list(entries), for_container=for_container):
            self._reporter.warn(f"Node {self.node_id}: {warning}.")

    def link_mounts(self, destinations: Sequence[str]) -> None:
        """Shows what is at these destinations to the node's container, if it has one."""
        if kept := self._connection.call("link_mounts", destinations=list(destinations)):
            self._reporter.warn(f"The container on node {self.node_id} {kept_text(kept)}.")

    def begin_setup(
        self,
        destinations: Sequence[str],
        withdrawn: Sequence[str] = (),
        after: int | None = None,
        python: str | None = None,
    ) -> list[str]:
        """Returns the host's folders that these mounts cover, on a node that shares a machine.

        What was once mounted at a withdrawn destination is removed, unless a job has changed it.
        With `after`, all that follows up to `mark` is staged, and takes its turn behind that job.
        Without it, `python` becomes the version for logins and for jobs that name none.
        """
        arguments = {"destinations": destinations, "withdrawn": withdrawn, "after": after, "python": python}
        return list(self._connection.call("begin_setup", **arguments))

    def plan_setup(self, request: JobRequest) -> SetupPlan:
        answer = self._connection.call("plan_setup", done_for=request.done_for, is_forced=request.is_forced)
        return SetupPlan(*(answer[name] for name in SetupPlan._fields))

    def stage_setup(self, request: JobRequest) -> None:
        self._connection.call("stage_setup", request=asdict(request))

    def wait_turn(self) -> None:
        """Returns once a change would overtake no job."""
        self._call_with_reconnect("wait_turn")

    def catch_up(self) -> None:
        """Applies the files of staged changes that no job has needed yet."""
        self._connection.call("catch_up", self._warn_of_kept)

    def release_buckets(self, keep: Sequence[str]) -> None:
        """Unmounts those with other keys. Raises UnsavedError, and refuses while a job may be using one."""
        self._connection.call("release_buckets", keep=list(keep))

    def attach_bucket(self, request: dict[str, Any]) -> None:
        def answer(message: dict[str, Any], _: bytes) -> None:
            self._reporter.step(f"Node {self.node_id} waits for {message['waiting']}")

        for warning in self._connection.call("attach_bucket", answer, request=request):
            self._reporter.warn(f"Node {self.node_id}: {warning}.")

    def restore_buckets(self) -> None:
        self._connection.call("restore_buckets")

    def save_buckets(self, patience: float) -> None:
        """Cancels the jobs of a node with a writable mount, and waits for its uploads. Raises UnsavedError."""
        self._connection.call("save_buckets", patience=patience)

    def lay_out_unsaved(self) -> Unsaved | None:
        """Puts the writes that the buckets lack into a folder to be fetched. Returns None if none are left to fetch."""
        found = self._connection.call("lay_out_unsaved")
        return Unsaved(**found) if found else None

    def confirm_rescued(self, versions: dict[str, str]) -> None:
        """Lets autostop destroy the node although its buckets lack these writes."""
        self._connection.call("confirm_rescued", versions=versions)

    def setup(self, request: JobRequest, sink: Sink) -> Job:
        """Runs setup, and goes on where it was if the connection drops. Closing this session cancels it."""
        offset, self._setup_key = 0, request.key

        def pass_on(message: dict[str, Any], data: bytes) -> None:
            nonlocal offset
            sink(data)
            offset = message["offset"]

        def follow(verb: str, **arguments: object) -> Any:
            with self._connection.if_abandoned("cancel_setup", key=request.key):
                return self._connection.call(verb, pass_on, patience=SETUP_RESUME_TIMEOUT, **arguments)

        result = self._with_reconnect(
            lambda: follow("setup", request=self._encoded(request)),
            lambda: follow("resume_setup", key=request.key, offset=offset),
        )
        self._needs_new_login |= result["needs_new_login"]
        return job_from_json(result)

    def mark(self, marker: Marker, replacing: Marker | None = None) -> None:
        key, self._setup_key = self._setup_key, None

        def write() -> None:
            self._connection.call("mark", marker=asdict(marker), replacing=replacing and asdict(replacing))

        def write_after_resuming() -> None:
            if self.marker() != marker:
                self._connection.call("resume_setup", key=key, offset=0, patience=SETUP_RESUME_TIMEOUT)
                write()

        return self._with_reconnect(write, write_after_resuming) if key else write()

    def send_workdir(self, workdir: Workdir, after: int | None = None) -> int | None:
        """Returns how many files were sent, or None if neither side has changed since the last sync.

        With `after`, a change takes its turn behind that job.
        """

        def look_meanwhile(*_: object) -> None:
            # Raised from here, it would leave the session with an answer that nobody reads.
            with suppress(InputError):
                workdir.listing()

        on_node = self._connection.call("survey", look_meanwhile, owner=WORKDIR_OWNER, source=workdir.source)
        found, seal = workdir.listing()
        if seal and seal == on_node["seal"]:
            return None
        workdir.keep_listing()
        if on_node["seal"] and after is None and (changes := workdir.changes_since(on_node["seal"])):
            patch = {"entries": changes[0], "gone": changes[1], "base": on_node["seal"], "seal": seal}
            feed = self._feeder(found, changes[0], lambda _: None)
            count = self._connection.call("patch", feed, source=workdir.source, repository=workdir.repository, **patch)
            if count is not None:
                return int(count)
        # A node that has nothing needs no digests to compare, so each file is read only once.
        entries = workdir.entries(with_digests=bool(workdir.commit) or not on_node["is_bare"] or after is not None)
        # A file whose folder was away for a moment is missing here, and would look the same to the next survey.
        seal = seal if len(entries) == len(found.items) else None
        more = {"source": workdir.source, "seal": seal, "commit": workdir.commit, "after": after}
        return self._sync(
            WORKDIR_OWNER, WORKDIR, found, entries, workdir.cache_digests, repository=workdir.repository, **more
        )

    def preview_sync(self, workdir: Workdir) -> str | None:
        """Returns why setup would have to run again after a sync of this workdir, or None."""
        tree = {"owner": WORKDIR_OWNER, "destination": WORKDIR, "entries": workdir.entries(with_digests=True)}
        cause: str | None = self._connection.call("preview_sync", **tree)
        return cause

    def sync_mount(self, destination: str, tree: Tree, after: int | None = None) -> int:
        return self._sync(destination, destination, tree, tree.entries, lambda _: None, after=after)

    def create_job_folder(self, key: str, workdir: Workdir | None) -> None:
        """Gives the job with this key a copy of the node's workdir, with these files laid over it.

        They arrive in one place for all jobs, so only what differs from the last job's is sent. Call one at a time.
        """
        if workdir:
            entries = workdir.entries(with_digests=True)
            self._sync(JOB_FILES, JOB_FILES, workdir.listing()[0], entries, workdir.cache_digests)
        self._connection.call("create_job_folder", key=key, has_files=bool(workdir))

    def remove_job_folder(self, key: str) -> list[str]:
        """Ends what a finished job has left running, and deletes its folder. Returns the entries that it wrote to."""
        return [str(name) for name in self._connection.call("remove_job_folder", key=key) or ()]

    def check_fit(self, cpus: float, gpus: float, gpu_name: str | None, nodes: int) -> None:
        self._connection.call("check_fit", cpus=cpus, gpus=gpus, gpu_name=gpu_name, nodes=nodes)

    def submit(
        self,
        request: JobRequest,
        expect: Marker,
        runs: Sequence[Mapping[str, str]] = (),
        sweep: str | None = None,
        then: Next | None = None,
    ) -> int:
        """Queues a job, or one for each of `runs` in a new sweep or this one. Returns the first of their ids.

        `then` promises that `job` is called next, and for "logs" that the whole log is followed after that.
        """
        arguments: dict[str, Any] = {"request": self._encoded(request), "expect": asdict(expect)}
        arguments |= {"runs": runs, "sweep": sweep} if runs else {}
        if then:
            self._connection.send_ahead("submit", **arguments)
            self._connection.send_ahead("job", job_id=request.key)
        if then == "logs":
            self._connection.send_ahead("logs", job_id=request.key, offset=0, tail=None, follow=True)
        job_id = int(self._connection.call("submit", **arguments))
        self._asked_ahead = {job_id: request.key} if then else {}
        return job_id

    def note_stack(self, workdir: str | None, withdrawn: int | None, *, is_sent: bool = False) -> None:
        """Records the fingerprint of a stack's workdir, and the job that no longer stands for that stack."""
        self._connection.call("note_stack", workdir=workdir, withdrawn=withdrawn, is_sent=is_sent)

    def sent_workdir(self) -> SentWorkdir:
        return SentWorkdir(**_known_fields(SentWorkdir, self._connection.call("sent_workdir")))

    def open_addresses(self, port: int) -> list[str]:
        """Returns the node's addresses, other than loopback ones, at which something listens on the port."""
        return list(self._connection.call("open_addresses", port=port))

    def find(self, key: str) -> int | None:
        job_id: int | None = self._connection.call("find", key=key)
        return job_id

    def jobs(self) -> list[Job]:
        return [job_from_json(job) for job in self._connection.call("jobs")]

    def some_jobs(self, search: str, before: int | None, limit: int) -> list[Job]:
        """Returns the latest jobs below an id whose id, name, user or status has the text, oldest first."""
        found = self._connection.call("some_jobs", search=search, before=before, limit=limit)
        return [job_from_json(job) for job in found]

    def sweeps(self) -> list[list[Any]]:
        return list(self._connection.call("sweeps"))

    def query_log(self, job_id: int | None, of_setup: bool, query: Sequence[object]) -> list[Any]:
        """Returns what `log_pages.answer` does for a job's log or the setup's, and whether that may grow."""
        return list(self._connection.call("query_log", job_id=job_id, of_setup=of_setup, query=query))

    def count_live(self, job_ids: Sequence[int]) -> int:
        return int(self._call_with_reconnect("count_live", job_ids=job_ids))

    def job(self, job_id: int | None) -> Job:
        """Returns the job with this id, or the latest one."""
        return job_from_json(self._connection.call("job", job_id=self._asked_ahead.get(job_id, job_id)))

    def logs(self, job_id: int, sink: Callable[[bytes, int], None], offset: int, tail: int | None, follow: bool) -> Job:
        """Streams a job's log. The sink gets each piece with the offset at which the next one starts."""
        arguments = {"job_id": self._asked_ahead.get(job_id, job_id), "offset": offset, "tail": tail, "follow": follow}
        return job_from_json(self._connection.call("logs", lambda at, data: sink(data, at["offset"]), **arguments))

    def setup_log(self, sink: Sink) -> None:
        self._connection.call("setup_log", lambda _, data: sink(data))

    def cancel(self, job_ids: Sequence[int]) -> list[int]:
        return list(self._connection.call("cancel", job_ids=job_ids))

    def is_idle(self) -> bool:
        return bool(self._connection.call("is_idle"))

    def has_work(self) -> bool:
        """Returns whether a job is unfinished, or has left something running."""
        return bool(self._connection.call("has_work"))

    def wait_idle(self) -> None:
        self._connection.call("wait_idle")

    def park(self) -> None:
        """Ends all jobs and what they left running, each with its grace period."""
        self._connection.call("park")

    def _encoded(self, request: JobRequest) -> dict[str, Any]:
        return {**asdict(request), "lifetime": self.lifetime}

    def _sync(
        self,
        owner: str,
        destination: str,
        files: Listing | Tree,
        entries: Sequence[tuple[str, str, int, str]],
        when_sent: Callable[[list[tuple[Stamp, str]]], None],
        **more: object,
    ) -> int:
        feed = self._feeder(files, entries, when_sent)
        return int(self._connection.call("sync", feed, owner=owner, destination=destination, entries=entries, **more))

    def _feeder(
        self,
        files: Listing | Tree,
        entries: Sequence[tuple[str, str, int, str]],
        when_sent: Callable[[list[tuple[Stamp, str]]], None],
    ) -> Listener:
        """Returns the listener that sends the files which the node asks for."""

        def answer(message: dict[str, Any], data: bytes) -> None:
            self._warn_of_kept(message, data)
            # If the agent has given up, its answer says why.
            with suppress(BrokenPipeError):
                if "need" in message:
                    # A job may have replaced the agent, and would ask for a key by `..` or through a link.
                    if not {name for name, kind, _, _ in entries if kind == FILE}.issuperset(message["need"]):
                        raise SkystackError(f"Node {self.node_id} has asked for a file that it was not offered.")
                    when_sent(
                        upload.send_files(self._connection.wire, str(files.root), message["need"], files.elsewhere)
                    )

        return answer

    def _warn_of_kept(self, message: dict[str, Any], _: bytes) -> None:
        if "kept" in message:
            self._reporter.warn(f"Node {self.node_id} {kept_text(message['kept'])}.")


def fetch_condition(transport: Transport, node_id: str, *, with_mounts: bool = False) -> Condition:
    """Asks the agent that the node has, without installing one. Raises UnreachableError."""
    connection = Connection(transport, node_id)
    try:
        # An older agent cannot look at them.
        more = {"with_mounts": True} if with_mounts and (connection.greeting or {}).get("version", 0) >= 4 else {}
        return _condition(connection.call("condition", stays=False, **more))
    finally:
        connection.close()


def read_condition(transport: Transport, node_id: str, *, with_mounts: bool = False) -> Condition:
    """Returns the node's condition. For a node on this machine it reads the database, and starts no process."""
    if (here := transport.home_and_boot()) is None:
        return fetch_condition(transport, node_id, with_mounts=with_mounts)
    import sqlite3

    from skystack_agent import database
    from skystack_agent.autostop import watcher
    from skystack_agent.node import Node
    from skystack_agent.session import stack

    node = Node(*here, private_root=None)
    # What is not there, is a newer agent's or is from before a boot is for the agent to judge.
    if os.path.exists(node.agent) and os.path.exists(os.path.join(node.state, "node.db")):
        with suppress(sqlite3.Error), closing((facts := database.Database(node, read_only=True)).sql) as db:
            is_known = db.execute("PRAGMA user_version").fetchone()[0] == database.FORMAT
            if is_known and facts.fact("boot") == node.boot and not facts.fact("peers"):
                found = {name: facts.fact(name) for name in ("marker", "autostop")} | {"stack": stack.describe(facts)}
                if with_mounts:
                    from skystack_agent.session.preparation import pending_state

                    found |= pending_state(node, facts, with_mounts)
                return _condition(found | {"autostop_failure": found["autostop"] and watcher.failure(node, facts)})
    return fetch_condition(transport, node_id, with_mounts=with_mounts)


def _condition(data: dict[str, Any]) -> Condition:
    marker = Marker(**_known_fields(Marker, data["marker"])) if data["marker"] else None
    autostop = Autostop(**_known_fields(Autostop, data["autostop"])) if data["autostop"] else None
    # An older agent says less.
    given = {field.name: data[field.name] for field in fields(Condition) if field.name in data}
    stack = StackRecord(**_known_fields(StackRecord, data["stack"])) if "stack" in data else None
    return replace(Condition(**given), marker=marker, autostop=autostop, stack=stack)


def job_from_json(data: dict[str, Any]) -> Job:
    return Job(**{name: data[name] for name in Job.__dataclass_fields__ if name in data})


def _known_fields(kind: type[Any], data: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields that this client knows. A newer agent may send more."""
    return {field.name: data[field.name] for field in fields(kind)}
