"""`stop` and `start`."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial

from skystack.clouds import registry
from skystack.clouds.base import why_cannot_stop
from skystack.clouds.model import ClusterRef, Node, NodeState
from skystack.clusters import connect, expiry, health, index, lookup, ownership
from skystack.clusters.record import Record, Status
from skystack.clusters.verifier import Goal, verify
from skystack.errors import InputError, NoCapacityError, NotVerifiedError, SkystackError
from skystack.node_setup import arming
from skystack.node_setup.multinode import Gang
from skystack.provisioning import autodown
from skystack.request_queue import hooks
from skystack.storage import flush
from skystack.system import home, parallel
from skystack.system.reporting import SILENT, Reporter

STARTABLE = (NodeState.STOPPED, NodeState.FAILED)
RETRY_INTERVAL = ("SKYSTACK_RETRY_INTERVAL", 60)


def stop(cluster: str, *, discard_unsaved: bool = False, reporter: Reporter = SILENT) -> Record:
    """Cancels the cluster's jobs and stops its nodes, keeping their disks. Raises NotVerifiedError and UnsavedError."""
    hooks.current().wait_for_turn(cluster, reporter)
    known = lookup.require(cluster, reporter)
    if obstacle := why_cannot_stop(registry.load(known.cluster.cloud), bool(known.machines.get("use_spot"))):
        raise InputError(f"{obstacle.capitalize()}. Use `skystack down {cluster}`.")
    lookup.confirm_owner(known, reporter)
    ownership.refuse_stop(cluster, reporter)
    reporter.confirm(f"Stop {cluster} and cancel its jobs?")
    with lookup.locked(cluster, "stop", reporter):
        record = lookup.require_current(cluster, reporter)
        lookup.confirm_successor(known, record, reporter)
        flush.save(record.cluster, reporter, may_discard=discard_unsaved, keeps_disks=True)
        reporter.step(f"Stopping {cluster}")
        if park(record, reporter):
            record = replace(record, autostop=None)
        connect.hang_up(record.cluster)
        try:
            verify(record.cluster, Goal.STOPPED, reporter, may_be_new=not record.is_settled)
        except NotVerifiedError:
            # A full disk must not hide that.
            with suppress(SkystackError, OSError):
                index.change(record.cluster.id, status=Status.INIT, reason="its stop is not verified")
            raise
        record = health.refreshed(record, thorough=True)
        index.put(record)
    return record


def park(record: Record, reporter: Reporter) -> bool:
    """Ends the jobs and what they left running, each with its grace period.

    True if that has called off a `launch --down`: who stops a cluster wants its disks.
    """
    park_node = partial(_park, record.cluster, reporter=parallel.Shared(reporter))
    # The head first, whose cancel ends the ranks on the others.
    has_called_off = bool(record.nodes) and park_node(record.nodes[0], is_head=True)
    parallel.each(partial(park_node, is_head=False), record.nodes[1:])
    return has_called_off


def _park(cluster: ClusterRef, node: Node, reporter: Reporter, is_head: bool) -> bool:
    has_called_off = False
    # A node that does not answer is stopped all the same, and sets up again later.
    with suppress(SkystackError), connect.open_agent(cluster, node, reporter) as agent:
        if agent.condition().autostop == autodown.ON_THE_NODE:
            arming.arm_node(cluster, agent, None, reporter, is_awaited=False, is_head=is_head)
            has_called_off = True
        if agent.has_work():
            reporter.step("Waiting for the jobs to save and end")
        agent.park()
    return has_called_off


def start(
    cluster: str,
    *,
    idle_minutes: float | None = None,
    down: bool = False,
    wait_for: str | None = None,
    force: bool = False,
    retry_until_up: bool = False,
    reporter: Reporter = SILENT,
) -> Record:
    """Starts a stopped cluster with its disks and its autostop, or a new one. Raises NoCapacityError.

    One that is up is left alone. With `force`, its agents and tools are brought up to date, and its jobs keep running.
    """
    from skystack.verbs import autostop as idling

    if idle_minutes is None and (down or wait_for):
        raise InputError("--down and --wait-for need an autostop. Give -i too.")
    hooks.current().wait_for_turn(cluster, reporter)
    wish, known = idling.IdleWish(idle_minutes, down, wait_for), lookup.require_current(cluster, reporter)
    if ending := expiry.of_record(known):
        raise SkystackError(f"{cluster} is over: {ending}. Remove what is left with `skystack down {cluster}`.")
    if known.status is Status.UP and not (force or known.reason) and idle_minutes is None:
        hooks.current().after_change(cluster)
        return known
    lookup.confirm_owner(known, reporter)
    if idle_minutes is not None:
        idling.confirm(known, wish, reporter)
    if known.status is not Status.UP:
        reporter.confirm(f"Start {cluster}?")
    with lookup.locked(cluster, "start", reporter):
        record = health.observed(lookup.require(cluster, reporter))
        # A plain `start` leaves it running whatever fails, or a broken autostop would lock the user out of the disks.
        found_at_first = None if idle_minutes is None else record
        if not record.nodes or record.extra_nodes:
            raise SkystackError(f"{cluster} cannot be started: {record.reason}. {repair_advice(record)}")
        nodes = bring_up(record.cluster, record.node_ids, reporter, until_up=retry_until_up)
        with stopped_again_unless_armed(found_at_first, reporter), ExitStack() as sessions:
            agents = connect.open_agents(record.cluster, nodes, reporter, sessions, may_be_booting=True)
            found = parallel.each(lambda agent: agent.condition(stays=len(agents) > 1), agents)
            if force and registry.load(record.cluster.cloud).traits.installs_tools:
                parallel.each(lambda agent: agent.equip(), agents)
            if any(one.autostop for one in found) or record.cluster.deadline:
                autostop = found[0].autostop
                # Without any idle time, it would stop again before it could be used.
                is_awaited = idle_minutes is not None or bool(autostop and not autostop.idle_minutes)
                arming.arm(record.cluster, agents, autostop, reporter, is_awaited=is_awaited)
            parallel.each(lambda agent: agent.restore_buckets(), agents)
            machines = lookup.machines_of(record)
            if machines and all(one.marker for one in found) and any(one.gang_failure for one in found):
                Gang(record.cluster, machines, nodes, parallel.Shared(reporter)).form(agents)
        record = health.refreshed(replace(record, nodes=nodes), thorough=True)
        index.put(record)
        if idle_minutes is not None:
            with stopped_again_unless_armed(found_at_first, reporter):
                record = idling.change(cluster, wish, reporter)
    if record.status is not Status.UP:
        reporter.warn(f"{cluster} is running, but {record.reason}. {repair_advice(record)}")
    return record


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
        if not (now and now.cluster.id == before.cluster.id and (is_unguarded or now.reason == arming.UNGUARDED)):
            raise
        reporter.step(f"Stopping {before.name} again")
        park(health.observed(now), reporter)
        connect.hang_up(now.cluster)
        try:
            verify(now.cluster, Goal.STOPPED, reporter, may_be_new=False)
        except NotVerifiedError as unverified:
            raise NotVerifiedError(f"{error}\n{unverified}") from error
        index.put(health.refreshed(index.get(before.name) or now, thorough=False))
        advice = f"`skystack start {before.name}` starts it all the same."
        raise SkystackError(f"{error}\n{before.name} has been stopped again, to save money. {advice}") from error


def repair_advice(record: Record) -> str:
    if record.status is Status.STOPPED:
        return f"Start it with `skystack start {record.name}`."
    if record.is_declared:
        return f"Run `pulumi up --refresh --stack {record.name}` in its project."
    return f"Run `skystack launch -c {record.name}` with its task."


def bring_up(
    cluster: ClusterRef, node_ids: Sequence[str], reporter: Reporter, *, until_up: bool = False
) -> tuple[Node, ...]:
    """Starts those of the nodes that are down, and waits until the cloud calls all of them running."""
    while True:
        asked: set[str] = set()
        try:
            return _bring_up(cluster, node_ids, reporter, asked)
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


def _bring_up(cluster: ClusterRef, node_ids: Sequence[str], reporter: Reporter, asked: set[str]) -> tuple[Node, ...]:
    cloud = registry.load(cluster.cloud)
    deadline, pause = time.monotonic() + cloud.traits.state_change_timeout, 0.05
    # When each node was last seen starting.
    pending_at: dict[str, float] = {}
    while True:
        asked_at = time.monotonic()
        nodes, _ = health.line_up(node_ids, health.look(cluster, node_ids))
        waiting = [node for node in nodes if node.state is not NodeState.RUNNING]
        if not waiting:
            return nodes
        if any(node.state in health.ABSENT for node in waiting) or time.monotonic() > deadline:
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
