"""Sets the nodes' autostop, and reads back that it and the lifetime will work.

A change that fails is undone, and its error says what holds then.
"""

from collections.abc import Sequence
from contextlib import suppress

from skystack.clouds import registry
from skystack.clouds.base import WhenIdle, why_cannot_stop
from skystack.clouds.model import ClusterRef, SelfStopProgram
from skystack.clusters import client_stop, index, shared_autostop
from skystack.clusters.record import UNGUARDED, UNWATCHED
from skystack.compiler.codec import encode
from skystack.errors import CannotDestroyError, CloudError, SkystackError, UnreachableError
from skystack.remote.agent import Agent
from skystack.remote.connection import GoingDownError
from skystack.system import durations, parallel
from skystack.system.reporting import Reporter
from skystack.task.model import Autostop


class ArmingError(SkystackError):
    """Autostop or the lifetime could not be confirmed."""

    # Every node has a working autostop all the same: its earlier one.
    is_guarded = False


def arm(
    cluster: ClusterRef, agents: Sequence[Agent], autostop: Autostop | None, reporter: Reporter, *, is_awaited: bool
) -> None:
    """Sets autostop on all nodes, head first in `agents`, or cancels it with None. Raises ArmingError.

    With `is_awaited`, the nodes give a client some time to come back with a job.
    """
    shared = parallel.SharedReporter(reporter)
    nodes = [_NodeArming(cluster, agent, shared, is_awaited, is_head=agent is agents[0]) for agent in agents]
    _change(cluster, nodes, autostop, shared)


def arm_node(
    cluster: ClusterRef, agent: Agent, autostop: Autostop | None, reporter: Reporter, *, is_awaited: bool, is_head: bool
) -> None:
    """Sets autostop on one node. If that fails and nothing would end a node that was never set up, it is stopped."""
    try:
        _change(cluster, [_NodeArming(cluster, agent, reporter, is_awaited, is_head=is_head)], autostop, reporter)
    except ArmingError as error:
        if error.is_guarded or not (autostop or cluster.deadline):
            raise
        index.update(cluster.id, reason=UNGUARDED)
        if agent.marker() or agent.jobs():
            raise
        raise ArmingError(f"{error} {_end_unused_node(cluster, agent.node_id)}") from error


class _NodeArming:
    """The change of one node's autostop, and the way back."""

    def __init__(
        self, cluster: ClusterRef, agent: Agent, reporter: Reporter, is_awaited: bool, *, is_head: bool
    ) -> None:
        self.is_head = is_head
        self.is_touched = False
        self.before: Autostop | None = None
        self._cluster, self._agent, self._reporter, self._is_awaited = cluster, agent, reporter, is_awaited
        self._cloud = registry.load(cluster.cloud)
        self._observer = self._cloud.observer(cluster)
        self._on_node: Autostop | None = None

    def read(self) -> None:
        self.before = self._on_node = self._agent.condition(stays=True).autostop

    def set(self, autostop: Autostop | None) -> None:
        self.is_touched = True
        is_stopping = _when_idle(self._on_node) == "stop"
        # An autostop that was meant to stop the node would destroy it, should this client die halfway.
        if self._cloud.traits.shutdown_can_destroy and is_stopping and _when_idle(autostop) == "down":
            self._send(SelfStopProgram("", {}), None)
        try:
            self._send(self._program(_when_idle(autostop)), autostop)
        except (UnreachableError, GoingDownError):
            raise
        except SkystackError as error:
            # Any error but the cloud's is the node's word that it could not destroy itself.
            is_refused = isinstance(error, CannotDestroyError) or not isinstance(error, CloudError)
            if not (is_refused and _when_idle(autostop) == "down" and self._cloud.traits.can_stop):
                raise
            # The policy still says `down`, so that the next launch or preview finds the one that it asks for.
            program = self._program("stop")
            self._send(program._replace(stop_argument=program.argument), autostop, only_stops=True)
            name = self._cluster.name
            self._reporter.warn(
                f"Autostop will only stop {name}, and keep its disks, since it cannot destroy itself: "
                f"{str(error).rstrip('.')}. Once it has stopped, remove it with `skystack down {name}`."
            )

    def undo(self) -> bool:
        """Puts the earlier autostop back. Returns whether the node is known to be as it was."""
        try:
            if self.is_touched and (self.before or self._on_node):
                self.set(self.before)
            elif self.is_touched:
                # Only the cloud can have changed. A word to the node would call off its boot-time fallback.
                with suppress(CloudError):
                    self._program(None)
        except SkystackError:
            return False
        return True

    def _program(self, when_idle: WhenIdle) -> SelfStopProgram:
        if self._cloud.traits.needs_client(self._cluster):
            return client_stop.self_stop_program(self._cluster, when_idle, is_head=self.is_head)
        return self._observer.prepare_self_stop(self._agent.node_id, when_idle)

    def _send(self, program: SelfStopProgram, autostop: Autostop | None, *, only_stops: bool = False) -> None:
        (source, argument, stop_argument), known = program, index.get(self._cluster.name)
        if _when_idle(autostop) != "down" or (known and known.why_cannot_stop):
            stop_argument = None
        self._agent.arm(source, argument, autostop, is_awaited=self._is_awaited, stop_argument=stop_argument)
        if warning := argument.get("warning"):
            self._reporter.warn(warning)
        earlier, self._on_node = self._on_node, autostop
        if not self.is_head:
            return
        if argument.get("needs_client"):
            client_stop.watch(self._cluster)
        else:
            client_stop.unwatch(self._cluster)
        stops = {"autostop": only_stops, "lifetime": argument.get("lifetime_only_stops")}
        stops[UNWATCHED] = argument.get("stops_unwatched")
        lesser = tuple(name for name in stops if stops[name])
        if autostop or earlier or lesser or (known and known.only_stops):
            index.update(self._cluster.id, autostop=encode(autostop), only_stops=lesser)
            if record := index.get(self._cluster.name):
                shared_autostop.publish(record)
        if autostop or lesser:
            from skystack.clusters import leftovers

            leftovers.watch(self._cluster.name)
        if _when_idle(autostop) == "down" and (stop_argument is None or argument.get("may_lack_right_to_stop")):
            from skystack.storage import rescue

            rescue.watch(self._cluster.name)


def _change(cluster: ClusterRef, nodes: Sequence[_NodeArming], autostop: Autostop | None, reporter: Reporter) -> None:
    what = " and ".join(name for name, given in (("the lifetime", cluster.deadline), ("autostop", autostop)) if given)
    reporter.step(f"Checking {what}" if what else "Cancelling autostop")
    parallel.each(_NodeArming.read, nodes)
    try:
        for group in _in_order(nodes, autostop):
            parallel.each(lambda node: node.set(autostop), group)
    except (UnreachableError, GoingDownError):
        raise
    except SkystackError as error:
        before = nodes[0].before
        # If it was the same autostop, a second try would only fail as slowly as the first.
        is_undone = before != autostop and _undo(nodes, before)
        problem = f"{what.capitalize()} would not work" if what else "Autostop could not be cancelled"
        outcome = _what_holds(cluster, before, is_undone)
        failure = ArmingError(f"{problem} on {cluster.name}: {str(error).rstrip('.')}. {outcome}")
        failure.is_guarded = is_undone and all(node.before for node in nodes)
        raise failure from error


def _undo(nodes: Sequence[_NodeArming], before: Autostop | None) -> bool:
    results = [parallel.each(_NodeArming.undo, group) for group in _in_order(nodes, before)]
    return all(map(all, results))


def _in_order(nodes: Sequence[_NodeArming], autostop: Autostop | None) -> list[list[_NodeArming]]:
    """Groups the nodes in the order of arming. A worker armed before its head would take the head for gone."""
    head, workers = [node for node in nodes if node.is_head], [node for node in nodes if not node.is_head]
    return [head, workers] if autostop else [workers, head]


def _what_holds(cluster: ClusterRef, before: Autostop | None, is_undone: bool) -> str:
    """Returns a sentence on the autostop that the cluster has after a failed change."""
    if not before:
        return "It has no autostop."
    if not is_undone:
        return f"Its earlier autostop may not work either, so end it yourself with `skystack down {cluster.name}`."
    idle = durations.exact(before.idle_minutes * 60)
    return f"Its earlier autostop holds: {'down' if before.down else 'stop'} after {idle} of idleness."


def _end_unused_node(cluster: ClusterRef, node_id: str) -> str:
    """Has the cloud stop a node, or delete one that cannot be stopped. Returns a sentence on how that went."""
    cloud, record = registry.load(cluster.cloud), index.get(cluster.name)
    observer = cloud.observer(cluster)
    try:
        if not (record.why_cannot_stop if record else why_cannot_stop(cloud, False)):
            observer.stop(node_id)
            return f"Node {node_id} is being stopped, so that it does not run on."
        for node in observer.nodes():
            if node.id == node_id:
                observer.delete(node)
        return f"Node {node_id}, which was never set up, is being deleted, so that it does not run on."
    except CloudError as error:
        return f"Node {node_id} could not be ended, and still bills: {error} Run `skystack down {cluster.name}`."


def _when_idle(autostop: Autostop | None) -> WhenIdle:
    return None if autostop is None else "down" if autostop.down else "stop"
