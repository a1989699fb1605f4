"""Opens a cluster's stack, fetches its key, connects to its nodes, and follows a job's output."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from skystack.clouds import config, registry
from skystack.clouds.model import ClusterRef, Node
from skystack.clusters import bucket_records, index
from skystack.errors import SkystackError, UnreachableError
from skystack.remote import ssh_config
from skystack.remote.agent import Agent
from skystack.remote.jobs import Job
from skystack.remote.transport import Transport
from skystack.system import home, parallel
from skystack.system.reporting import Reporter
from skystack_agent.jobs.settings import Lifetime

if TYPE_CHECKING:
    from skystack.engine.stack import Stack

# Seconds for the node to record how its jobs ended, and for a client to hear of it.
TIME_TO_REPORT = 3
# Uploads and downloads get a tenth of the lifetime, and at most this many seconds.
TIME_TO_TRANSFER = 120
# Seconds before each new try of a dropped connection.
RECONNECT_PAUSES = (0.1, 0.5, 1, 2, 4)

_fetching: dict[str, threading.Lock] = {}


class NoKeyError(UnreachableError):
    """The state has no key for the cluster. Somebody may have destroyed it, or made another of its name."""


def stack_of(name: str, reporter: Reporter, *, waits: bool = True, cluster: ClusterRef | None = None) -> "Stack":
    """Returns the cluster's stack in the backend that it was created in, whichever backend is current.

    `cluster` leads to the program of a component that the index may lack.
    """
    from skystack.engine.backend import Backend
    from skystack.engine.program_stack import ProgramStack
    from skystack.engine.stack import Stack

    record = index.get(name)
    backend = Backend(record.backend) if record else Backend.current()
    cluster = cluster or (record.cluster if record else None)
    if cluster and cluster.program:
        return ProgramStack(cluster, backend, reporter)
    return Stack(name, backend, reporter, waits=waits)


def key_file(cluster: ClusterRef, reporter: Reporter) -> Path:
    """Returns the file of the cluster's private key, fetched from its state if this machine has no copy."""
    file = index.key_file(cluster.id)
    # Sessions with all nodes are opened at once, and one engine will do.
    with _fetching.setdefault(cluster.id, threading.Lock()):
        if not file.exists():
            state = stack_of(cluster.name, reporter, cluster=cluster).state(with_secrets=True)
            if not (state and state.private_key and state.cluster and state.cluster.id == cluster.id):
                raise NoKeyError(f"The state of {cluster.name} holds no key for it.")
            home.write_atomically(file, state.private_key)
    return file


def transport_to(cluster: ClusterRef, node: Node, reporter: Reporter) -> Transport:
    transport = registry.load(cluster.cloud).observer(cluster).transport(node, lambda: key_file(cluster, reporter))
    options = transport.ssh_options()
    # Whatever has learnt a node's new address comes by here.
    if options and config.wants_ssh_config() and (record := index.get(cluster.name)) and node.id in record.node_ids:
        rank = record.node_ids.index(node.id)
        ssh_config.publish(cluster.id, f"{cluster.name}-worker{rank}" if rank else cluster.name, options, reporter)
    return transport


def close_connections(cluster: ClusterRef) -> None:
    """Closes the shared SSH connections. One to a node that has gone down would stall the next session."""
    record = index.get(cluster.name)
    for node in record.nodes if record else ():
        with suppress(SkystackError):
            registry.load(cluster.cloud).observer(cluster).transport(node, lambda: index.key_file(cluster.id)).hang_up()


def open_agent(cluster: ClusterRef, node: Node, reporter: Reporter, *, may_be_booting: bool = False) -> Agent:
    # A node's SSH server comes up a while after the cloud calls it running.
    deadline = time.monotonic() + (registry.load(cluster.cloud).traits.boot_timeout if may_be_booting else 0)
    while True:
        try:
            return Agent(transport_to(cluster, node, reporter), node.id, reporter, job_lifetime(cluster))
        except UnreachableError as error:
            if time.monotonic() >= deadline or isinstance(error, NoKeyError):
                raise
            reporter.step(f"Waiting for node {node.id} to answer")
            time.sleep(0.5)


def open_agents(
    cluster: ClusterRef, nodes: Sequence[Node], reporter: Reporter, sessions: ExitStack, *, may_be_booting: bool = False
) -> list[Agent]:
    """Opens a session with each of these nodes. `sessions` closes them."""
    shared = parallel.SharedReporter(reporter)
    return parallel.each(
        lambda node: sessions.enter_context(open_agent(cluster, node, shared, may_be_booting=may_be_booting)), nodes
    )


def job_lifetime(cluster: ClusterRef, *, has_downloads: bool = False) -> Lifetime | None:
    """Returns when jobs must have ended. That is before the deadline, since the cloud's timer waits for nothing."""
    if not cluster.deadline:
        return None
    tenth = (cluster.deadline - cluster.created_at) / 10
    margin = TIME_TO_TRANSFER if has_downloads or bucket_records.has_any(cluster) else TIME_TO_REPORT
    return Lifetime(cluster.created_at, cluster.deadline - min(tenth, margin))


def stream_log(
    agent: Agent,
    job_id: int,
    reporter: Reporter,
    *,
    follow: bool = True,
    tail: int | None = None,
    offset: int = 0,
    waits_on: Callable[[float], bool] = lambda silent_for: False,
) -> Job:
    """Sends a job's output to the reporter, and returns the job.

    After a dropped connection it goes on where it was. It retries for a few seconds, and then for as long as `waits_on`
    returns True.
    """
    pauses, silent_since = list(RECONNECT_PAUSES), 0.0
    if follow and agent.job(job_id).status == "PENDING":
        found = agent.condition()
        cause = "Ray has placed it" if found.peers else "other jobs free its CPUs or GPUs"
        cause = cause if found.marker else "a launch finishes setup"
        reporter.step(f"Job {job_id} waits until {cause}")

    def pass_on(data: bytes, next_offset: int) -> None:
        nonlocal offset, tail
        reporter.output(data)
        offset, tail = next_offset, None

    while True:
        try:
            return agent.logs(job_id, pass_on, offset, tail, follow)
        except UnreachableError:
            silent_since = silent_since or time.monotonic()
            if not pauses and not waits_on(time.monotonic() - silent_since):
                raise
        time.sleep(pauses.pop(0) if pauses else RECONNECT_PAUSES[-1])
        with suppress(UnreachableError):
            agent.reconnect()
            agent.job(job_id)
            pauses, silent_since = list(RECONNECT_PAUSES), 0.0
