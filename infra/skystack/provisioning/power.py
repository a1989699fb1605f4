"""Starts and stops a cluster's nodes."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from skystack.clouds import registry
from skystack.clouds.model import ClusterRef, Node, NodeState
from skystack.clusters import client_stop, connect, health, index, unsaved
from skystack.clusters.record import ABSENT, UNGUARDED, Record, Status
from skystack.clusters.verifier import Goal, verify
from skystack.errors import NoCapacityError, NotVerifiedError, SkystackError
from skystack.node_setup import arming
from skystack.provisioning import autodown
from skystack.system import home, parallel
from skystack.system.reporting import Reporter

STARTABLE = (NodeState.STOPPED, NodeState.FAILED)
RETRY_INTERVAL = ("SKYSTACK_RETRY_INTERVAL", 60)


def end_jobs(record: Record, reporter: Reporter) -> bool:
    """Ends the jobs and what they left running, each with its grace period.

    Returns whether that has called off a `launch --down`. Whoever stops a cluster wants to keep its disks.
    """
    shared, called_off = parallel.SharedReporter(reporter), set[str]()

    def end_on(node: Node) -> None:
        # A node that does not answer is stopped all the same, and sets up again later.
        with suppress(SkystackError), connect.open_agent(record.cluster, node, shared) as agent:
            if agent.condition().autostop == autodown.ON_THE_NODE:
                arming.arm_node(record.cluster, agent, None, shared, is_awaited=False, is_head=node is record.nodes[0])
                called_off.add(node.id)
            if agent.has_work():
                shared.step("Waiting for the jobs to save and end")
            agent.park()

    # The head first, whose cancel ends the ranks on the others.
    for group in record.nodes[:1], record.nodes[1:]:
        parallel.each(end_on, group)
    return not called_off.isdisjoint(record.node_ids[:1])


def stop_nodes(record: Record, reporter: Reporter) -> None:
    """Ends the jobs of a cluster that has been up, and stops it. Raises NotVerifiedError."""
    end_jobs(health.with_current_nodes(record), reporter)
    connect.close_connections(record.cluster)
    verify(record.cluster, Goal.STOPPED, reporter, may_be_new=False)
    index.put(health.refreshed(index.get(record.name) or record, thorough=False))


@contextmanager
def stopped_again_unless_armed(before: Record | None, reporter: Reporter) -> Iterator[None]:
    """Stops a cluster that was stopped before the block, if the block fails to arm what should end it."""
    try:
        yield
    except SkystackError as error:
        if not before or before.status is not Status.STOPPED:
            raise
        now = index.get(before.name)
        is_unguarded = isinstance(error, arming.ArmingError) and not error.is_guarded
        if not (now and now.cluster.id == before.cluster.id and (is_unguarded or now.reason == UNGUARDED)):
            raise
        reporter.step(f"Stopping {before.name} again")
        try:
            stop_nodes(now, reporter)
        except NotVerifiedError as unverified:
            raise NotVerifiedError(f"{error}\n{unverified}") from error
        advice = f"`skystack start {before.name}` starts it all the same."
        raise SkystackError(f"{error}\n{before.name} has been stopped again, to save money. {advice}") from error


def start_nodes(
    cluster: ClusterRef, node_ids: Sequence[str], reporter: Reporter, *, until_up: bool = False
) -> tuple[Node, ...]:
    """Starts those of the nodes that are down, and waits until the cloud calls all of them running."""
    while True:
        asked: set[str] = set()
        try:
            nodes = _start_nodes(cluster, node_ids, reporter, asked)
        except NoCapacityError as error:
            if len(node_ids) > 1 and asked:
                # Some of the nodes are no use, and would bill.
                verify(cluster, Goal.STOPPED, reporter, may_be_new=False, spare=set(node_ids) - asked)
            if not until_up:
                advice = "The cluster stays where its disks are. Try later, or add --retry-until-up."
                raise NoCapacityError(f"{cluster.name} could not be started: {error}\n{advice}") from error
            pause = home.seconds(*RETRY_INTERVAL)
            reporter.warn(f"{error} Trying again in {pause:g} s.")
            time.sleep(pause)
        else:
            unsaved.note(cluster, None)
            client_stop.watch_power(cluster)
            if unsaved.due_downloads(cluster.id):
                from skystack.provisioning import downloads

                downloads.resume(cluster)
            return nodes


def _start_nodes(cluster: ClusterRef, node_ids: Sequence[str], reporter: Reporter, asked: set[str]) -> tuple[Node, ...]:
    cloud = registry.load(cluster.cloud)
    deadline, pause = time.monotonic() + cloud.traits.state_change_timeout, 0.05
    # When each node was last seen starting.
    pending_at: dict[str, float] = {}
    while True:
        asked_at = time.monotonic()
        nodes, _ = health.match_nodes(node_ids, health.list_nodes(cluster, node_ids))
        waiting = [node for node in nodes if node.state is not NodeState.RUNNING]
        if not waiting:
            return nodes
        if any(node.state in ABSENT for node in waiting) or time.monotonic() > deadline:
            raise SkystackError(f"{cluster.name} did not come up: {'; '.join(map(health.describe, waiting))}.")
        for node in waiting:
            if node.id in asked and node.state is NodeState.PENDING:
                pending_at[node.id] = time.monotonic()
            # A listing may be out of date even after one that was not.
            is_credible = node.id in pending_at and asked_at >= pending_at[node.id] + cloud.traits.visibility_delay
            if is_credible and node.state in STARTABLE:
                raise NoCapacityError(f"node {node.id} began to start, and the cloud stopped it again.")
            if node.state in STARTABLE and node.id not in asked:
                reporter.step(f"Starting node {node.id}")
                cloud.observer(cluster).start(node.id)
                asked.add(node.id)
        time.sleep(pause)
        pause = min(pause * 2, 3)
