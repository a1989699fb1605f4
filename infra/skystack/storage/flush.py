"""Has a cluster's nodes upload their cached writes before they are stopped or destroyed."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress

from skystack.clouds import registry
from skystack.clouds.model import ClusterRef, Node, NodeState
from skystack.clusters import bucket_records, connect, index, unsaved
from skystack.clusters.record import ABSENT, DOWN
from skystack.engine.state import UnreadableStateError
from skystack.errors import CloudError, SkystackError, UnsavedError
from skystack.remote.agent import Agent
from skystack.system import home, parallel
from skystack.system.reporting import Reporter

DISCARD_VARIABLE = "SKYSTACK_DISCARD_UNSAVED"
# Names a cluster to the engine whose nodes the caller has just asked.
SAVED_VARIABLE = "SKYSTACK_SAVED"
# Seconds for which uploads are waited for when they may be lost.
DISCARD_TIMEOUT = 10


def timeout() -> float:
    return home.seconds("SKYSTACK_FLUSH_TIMEOUT", 600)


def may_discard_unsaved(is_asked: bool) -> bool:
    """Whether the caller, or the environment, gives up files that are not saved yet."""
    return is_asked or os.environ.get(DISCARD_VARIABLE) == "1"


def save(
    cluster: ClusterRef,
    reporter: Reporter,
    *,
    spare: Collection[str] = (),
    may_discard: bool = False,
    keeps_disks: bool = False,
    destroys_itself: bool = False,
) -> None:
    """Ends the jobs on nodes with a writable mount, and waits for their uploads. Raises UnsavedError.

    A node that does not answer causes only a warning, and so does a stopped one with no sign of unsaved writes.
    `destroys_itself` says that it has an autostop with `down`, in case this machine has no record of it.
    """
    if not bucket_records.has_any(cluster) or os.environ.get(SAVED_VARIABLE) == cluster.id:
        return
    may_discard = may_discard_unsaved(may_discard) or cluster.is_expired
    seconds, failures = min(timeout(), DISCARD_TIMEOUT) if may_discard else timeout(), []

    reporter = parallel.SharedReporter(reporter)

    def warn(whose: str, cause: object) -> None:
        fate = "stay on its disk" if keeps_disks else "are lost"
        reporter.warn(f"If {whose} has writes that its buckets lack, they {fate}. {cause}")

    def save_one(node: Node) -> None:
        try:
            if node.state is NodeState.RUNNING:
                reporter.step("Saving cached writes to their buckets")
                with connect.open_agent(cluster, node, reporter) as agent:
                    agent.save_buckets(seconds)
            elif not keeps_disks:
                warn(f"node {node.id}", f"It is {node.state}, and cannot be asked.")
        except UnsavedError as error:
            failures.append(str(error))
        except SkystackError as error:
            # The node may be well, and only its key out of reach for now.
            if isinstance(error, UnreadableStateError) and not keeps_disks:
                failures.append(f"Node {node.id} cannot be asked to save its cached writes without its key. {error}")
            else:
                warn(f"node {node.id}", error)

    nodes: list[Node] = []
    try:
        nodes = [node for node in _nodes(cluster) if node.id not in spare]
        if not (may_discard or keeps_disks):
            _refuse_if_stopped_with_writes(cluster, nodes, destroys_itself)
        if len(nodes) > 1:
            _end_jobs_on_head(cluster, nodes, reporter)
        parallel.each(save_one, nodes)
    except CloudError as error:
        warn(cluster.name, error)
    if failures and not may_discard:
        unsaved.note(cluster, "unsaved")
        advice = f"{cluster.name} still runs. Fix that and try again. {_how_to_discard(cluster)}"
        raise UnsavedError("\n".join([*failures, advice]))
    if nodes and all(node.state is NodeState.RUNNING for node in nodes):
        unsaved.note(cluster, "saved" if keeps_disks else None)
    for line in failures:
        reporter.warn(line)


def _refuse_if_stopped_with_writes(cluster: ClusterRef, nodes: Collection[Node], destroys_itself: bool) -> None:
    if (record := index.get(cluster.name)) and record.cluster.id == cluster.id:
        destroys_itself = unsaved.destroys_itself(record)
    if any(node.state in DOWN for node in nodes) and unsaved.may_have_writes(cluster, destroys_itself=destroys_itself):
        raise UnsavedError(
            f"{cluster.name} has stopped, and may have writes that its buckets have refused. To upload them, run "
            f"`skystack start {cluster.name}` and try again. {_how_to_discard(cluster)}"
        )


def _how_to_discard(cluster: ClusterRef) -> str:
    return f"To give them up, run `skystack down {cluster.name} --discard-unsaved`, or set {DISCARD_VARIABLE}=1."


def _end_jobs_on_head(cluster: ClusterRef, nodes: Collection[Node], reporter: Reporter) -> None:
    """Ends the jobs from the head first. It would count a rank that a worker has cancelled as a failure."""
    record = index.get(cluster.name)
    for head in (node for node in nodes if record and node.id in record.node_ids[:1]):
        with suppress(SkystackError), connect.open_agent(cluster, head, reporter) as agent:
            agent.save_buckets(0)


def on_each_agent(cluster: ClusterRef, reporter: Reporter, act: Callable[[Agent], None]) -> None:
    def visit(node: Node) -> None:
        with connect.open_agent(cluster, node, reporter, may_be_booting=True) as agent:
            act(agent)

    parallel.each(visit, [node for node in _nodes(cluster) if node.state is NodeState.RUNNING])


def _nodes(cluster: ClusterRef) -> list[Node]:
    return [node for node in registry.load(cluster.cloud).observer(cluster).nodes() if node.state not in ABSENT]
