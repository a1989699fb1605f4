"""Enforces autostop and the lifetime from this machine, for nodes that cannot end themselves.

The supervisor checks such a cluster every minute, and so does any command that asks the cloud about it. The node's own
agent judges idleness, and shows a sign. A cloud may add a scheduled shutdown for when this machine is off.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from skystack.clouds import registry
from skystack.clouds.base import WhenIdle
from skystack.clouds.features import ClientStop, Discovery
from skystack.clouds.model import ClusterRef, Node, NodeState, SelfStopProgram
from skystack.clusters import index, watching
from skystack.clusters.record import ABSENT, DOWN, UNWATCHED, Record
from skystack.engine import locks
from skystack.errors import CloudError
from skystack.system import home
from skystack.system.reporting import SILENT, Reporter

if TYPE_CHECKING:
    from skystack.clouds.common.idle_sign import Answer

KIND, POWER_KIND = "client-stop", "power-off"
# Seconds in which a node's autostop daemon notices that it has become busy.
NOTICE_TIME = 2


def may_need(cluster: ClusterRef) -> bool:
    return registry.load(cluster.cloud).traits.needs_client(cluster) or _may_schedule(cluster)


def _only_destroys(cluster: ClusterRef) -> bool:
    return registry.load(cluster.cloud).traits.is_destroyed_by_client


def _ended_states(cluster: ClusterRef) -> tuple[NodeState, ...]:
    """Returns the states that leave the client nothing to do. A node that stops itself at its deadline has a disk."""
    return ABSENT if cluster.deadline and _only_destroys(cluster) else DOWN + ABSENT


def _may_schedule(cluster: ClusterRef) -> bool:
    return ClientStop in registry.load(cluster.cloud).features


def _feature(cluster: ClusterRef) -> ClientStop:
    return registry.load(cluster.cloud).feature(ClientStop)


def may_lack_shutdown(record: Record) -> bool:
    """Whether the cluster has a lifetime, and may have a node whose creation failed before it got its shutdown."""
    return (
        bool(record.cluster.deadline) and not (record.is_settled or record.is_stuck) and _may_schedule(record.cluster)
    )


def _schedule_missing(cluster: ClusterRef, listed: Sequence[Node]) -> None:
    """Schedules the shutdown of nodes whose creation has failed while no client was there. Raises CloudError."""
    nodes, feature = [node for node in listed if node.state not in ABSENT], _feature(cluster)
    if nodes and feature.is_needed(cluster):
        feature.schedule_missing(cluster, nodes)


def self_stop_program(cluster: ClusterRef, when_idle: WhenIdle, *, is_head: bool) -> SelfStopProgram:
    """Takes the place of `Observer.prepare_self_stop` on a cloud with `Traits.is_ended_by_client` or its like."""
    from skystack.clouds.common import boot_script, idle_sign

    if _only_destroys(cluster):
        needs_client = when_idle == "down" or bool(cluster.deadline)
        warning = (
            f"A node on {cluster.cloud} can stop itself, and only this machine can destroy it. If this machine is off "
            f"then, the disks of {cluster.name} bill until `skystack down {cluster.name}`."
        )
        return idle_sign.program(
            when_idle,
            powers_off=True,
            lifetime_unit=cluster.deadline and boot_script.LIFETIME_UNIT,
            needs_client=needs_client,
            warning=warning if needs_client and is_head else None,
        )
    moments = {"when it is idle": when_idle, "at the end of its lifetime": cluster.deadline}
    when = " and ".join(words for words, applies in moments.items() if applies)
    node = "A node" if registry.load(cluster.cloud).traits.is_ended_by_client else "This kind of node"
    warning = (
        f"{node} on {cluster.cloud} cannot end itself, so this machine ends {cluster.name} {when}. "
        f"It bills on while this machine is off, and after a reboot until you run `skystack status`."
    )
    if cluster.deadline:
        warning += f" A scheduled `skystack sweep --infra {cluster.cloud} -y` enforces the lifetime too."
    return idle_sign.program(when_idle, needs_client=bool(when), warning=warning if when and is_head else None)


def warn_without_fallback(cloud: str, reporter: Reporter) -> None:
    """Warns whoever hands a task to a controller, if its clusters would outlive that."""
    if registry.load(cloud).traits.is_ended_by_client:
        reporter.warn(f"A node on {cloud} cannot end itself, so it bills on while the controller's machine is off.")


def _ask(cluster: ClusterRef, node: Node) -> "Answer | None":
    from skystack.clouds.common import idle_sign
    from skystack.clusters import connect

    return idle_sign.ask(node, lambda node: connect.transport_to(cluster, node, SILENT))


def _answers(cluster: ClusterRef, head: Node, nodes: Sequence[Node]) -> dict[str, "Answer | None"]:
    """Asks the head, which speaks for all. Workers that have lost it each decide alone."""
    if head in nodes and head.state is NodeState.RUNNING:
        return dict.fromkeys((node.id for node in nodes), _ask(cluster, head))
    return {node.id: _ask(cluster, node) if node.state is NodeState.RUNNING else None for node in nodes}


def _has_long_been_dead(record: Record, node: Node) -> bool:
    """Whether a node that autostop may destroy has been failed and silent for longer than its idle time.

    Such a node, as one whose guest has powered off, shows no sign and bills on. A file keeps since when it is so.
    """
    from skystack.clouds.common.boot_script import HANDOVER_TIMEOUT

    if not (record.autostop and record.autostop.get("down")):
        return False
    since = home.cluster_folder(record.name) / f"dead-{node.id.rpartition('/')[2]}"
    with suppress(OSError):
        # The cloud's health check may fail on a node that is only very busy.
        if node.state is not NodeState.FAILED or _ask(record.cluster, replace(node, state=NodeState.RUNNING)):
            since.unlink(missing_ok=True)
        elif not since.exists():
            home.folder("clusters", record.name).joinpath(since.name).touch()
        else:
            return time.time() - since.stat().st_mtime > float(record.autostop["idle_minutes"]) * 60 + HANDOVER_TIMEOUT
    return False


def enforce(record: Record, nodes: Sequence[Node], *, is_abandoned: bool = False) -> dict[str, NodeState] | None:
    """Ends the nodes, head first in `nodes`, if they are idle or expired. Returns the new state of each that it ends.

    Returns None if there is nothing for the client to do, now or later. With `is_abandoned`, the update that was to
    arm the nodes is long overdue. Raises CloudError.
    """
    cluster, feature = record.cluster, _feature(record.cluster)
    if _only_destroys(cluster) and not (cluster.deadline or (record.autostop or {}).get("down")):
        return None
    billing = [node for node in nodes if node.state not in _ended_states(cluster)]
    # Unless the cloud has a schedule that says so, only the record knows of nodes that may not destroy themselves.
    is_known = UNWATCHED in record.only_stops and not _may_schedule(cluster)
    if not (own := billing if is_known or not billing else feature.dependent(cluster, billing)):
        return None
    can_stop = not record.why_cannot_stop
    answers = {} if cluster.is_expired else _answers(cluster, nodes[0], own)

    def action(node: Node) -> WhenIdle:
        if cluster.is_expired:
            return "down"
        if (answer := answers[node.id]) == "stop" or answer == "down":
            return answer
        if is_abandoned and answer == "unarmed":
            return "stop" if can_stop else "down"
        if can_stop:
            return "stop" if node.state is NodeState.FAILED else None
        return "down" if _has_long_been_dead(record, node) else None

    observer, ended = feature.cloud.observer(cluster), {}
    # The head goes last, so that it still shows its sign if this is cut off.
    for node in reversed(own):
        if (due := action(node)) == "down":
            observer.delete(node)
            ended[node.id] = NodeState.TERMINATING
        elif due:
            observer.stop(node.id)
            ended[node.id] = NodeState.STOPPING
    # A node that does not answer gets no more time, or nothing would ever stop it.
    if staying := [node for node in own if answers.get(node.id) and node.id not in ended]:
        _postpone(record, nodes[0], staying, is_idle={answers[node.id] for node in staying} == {"idle"})
    is_cancelled = set(answers.values()) == {"off"} and not (cluster.deadline or _may_schedule(cluster))
    return None if is_cancelled else ended


def _postpone(record: Record, head: Node, nodes: Sequence[Node], *, is_idle: bool) -> None:
    cluster, feature = record.cluster, _feature(record.cluster)
    if is_idle and record.autostop:
        if not feature.postpone(cluster, nodes, float(record.autostop["idle_minutes"]) * 60):
            return
        # A job may have come since, whose client found the shutdown still far off.
        time.sleep(NOTICE_TIME)
        if set(_answers(cluster, head, nodes).values()) == {"idle"}:
            return
    feature.postpone(cluster, nodes)


def stop_if_due(record: Record, listed: Sequence[Node]) -> Record:
    """Ends the cluster if it is idle or expired, and returns its record with the nodes as they then are."""
    # Somebody who may only read must still see the cluster.
    with suppress(CloudError):
        if may_lack_shutdown(record):
            _schedule_missing(record.cluster, listed)
        if record.is_settled and may_need(record.cluster):
            has_ending = record.autostop or record.cluster.deadline
            ended = (enforce(record, record.nodes) if has_ending else None) or _stop_powered_off(record)
            nodes = (replace(node, state=ended.get(node.id, node.state)) for node in record.nodes)
            return replace(record, nodes=tuple(nodes))
    return record


def _stop_powered_off(record: Record) -> dict[str, NodeState]:
    """Stops the nodes whose guests are off and that bill on. Returns the new state of each."""
    if not (nodes := [node for node in record.nodes if node.is_powered_off]):
        return {}
    observer = registry.load(record.cluster.cloud).observer(record.cluster)
    for node in nodes:
        observer.stop(node.id)
    return {node.id: NodeState.STOPPING for node in nodes}


def watch_power(cluster: ClusterRef) -> None:
    """Has the supervisor watch running nodes that would bill on if somebody shut them down from inside."""
    # Somebody who may not ask can still start the cluster.
    with suppress(CloudError):
        if _may_schedule(cluster) and _feature(cluster).bills_when_powered_off(cluster):
            watching.add(POWER_KIND, cluster, f"{__name__}:check_power")


def check_power(name: str, cluster_id: str) -> bool:
    """Runs one check in a worker. Returns whether there is nothing left to watch."""
    if not (record := index.get(name)) or record.cluster.id != cluster_id:
        return True
    if locks.holder_of(name):
        return False
    # A role may have come since. In a launch it is made beside the nodes.
    if not _feature(record.cluster).bills_when_powered_off(record.cluster):
        return True
    nodes = tuple(registry.load(record.cluster.cloud).observer(record.cluster).nodes())
    _stop_powered_off(replace(record, nodes=nodes))
    # One listing may miss a node that runs.
    return all(node.state in DOWN + ABSENT for node in nodes) and (bool(nodes) or _is_confirmed_down(record.cluster))


def before_job(cluster: ClusterRef, nodes: Sequence[Node]) -> None:
    """Keeps a scheduled shutdown from ending a new job, and has this machine watch the cluster from now on.

    It is for nodes that depend on a client, also one on another machine. Raises SkystackError.
    """
    _feature(cluster).make_time_for_job(cluster, nodes)
    watch(cluster)


def watch_new_nodes(cluster: ClusterRef, *, replaces: bool) -> None:
    """Starts the watch before the nodes are created, if they need one. It outlives a launch that is killed."""
    # A node that can stop itself does so if no client comes.
    if may_need(cluster) and _feature(cluster).is_needed(cluster) and (cluster.deadline or not _only_destroys(cluster)):
        watch(cluster, is_new=True, replaces=replaces)


def watch(cluster: ClusterRef, *, is_new: bool = False, replaces: bool = False) -> None:
    """Has the supervisor call `check` for the cluster every minute, with this process's credentials."""
    due_by = time.time() + registry.load(cluster.cloud).traits.state_change_timeout
    watching.add(KIND, cluster, f"{__name__}:check", nodes_due_by=due_by, is_new=is_new, replaces=replaces)


def unwatch(cluster: ClusterRef) -> None:
    watching.remove(KIND, cluster)


def check(name: str, cluster_id: str, nodes_due_by: float, is_new: bool = False, replaces: bool = False) -> bool:
    """Runs one check in a worker. Returns whether there is nothing left to watch."""
    from skystack.clouds.common.boot_script import HANDOVER_TIMEOUT

    # The next check would come after the deadline.
    if (record := index.get(name)) and 0 < (left := (record.cluster.deadline or 0) - time.time()) < watching.interval():
        time.sleep(left)
    record = index.get(name)
    if not record or record.cluster.id != cluster_id:
        return True
    cluster = record.cluster
    listed = registry.load(cluster.cloud).observer(cluster).nodes()
    # The head comes first: by the record, or before there is one, by its name.
    nodes = sorted(listed, key=lambda node: (node.id not in record.node_ids[:1], node.id))
    if cluster.is_expired and {node.id for node in nodes} - set(record.node_ids) and _was_revived(cluster):
        return True
    if not record.is_settled and _may_schedule(cluster):
        _schedule_missing(cluster, nodes)
    # The command may be arming the nodes anew.
    if locks.holder_of(name) and not cluster.is_expired:
        _feature(cluster).postpone(cluster, [node for node in nodes if node.state is NodeState.RUNNING])
        return False
    is_late = time.time() > nodes_due_by
    if all(node.state in _ended_states(cluster) for node in nodes):
        # One listing may miss a node that runs.
        is_sure = {node.id for node in nodes} >= set(record.node_ids) or _is_confirmed_down(cluster)
        return (record.is_settled or is_late) and is_sure
    # Arming replaces this watch with one that expects no nodes. The user may have removed an armed agent's files.
    is_unarmed = is_new and not cluster.deadline and (replaces or not record.autostop)
    is_abandoned = is_unarmed and time.time() > nodes_due_by + HANDOVER_TIMEOUT
    return enforce(record, nodes, is_abandoned=is_abandoned) is None and record.is_settled and is_late


def _was_revived(cluster: ClusterRef) -> bool:
    """Whether somebody has made the cluster again since this machine last saw it, which keeps its id."""
    found = registry.load(cluster.cloud).feature(Discovery).find_beside(cluster, None).clusters
    return any(one.id == cluster.id and one.created_at > cluster.created_at for one in found)


def _is_confirmed_down(cluster: ClusterRef) -> bool:
    cloud = registry.load(cluster.cloud)
    time.sleep(cloud.traits.visibility_delay)
    return all(node.state in _ended_states(cluster) for node in cloud.observer(cluster).nodes())
