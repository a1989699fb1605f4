"""Destroys a cluster, has its cloud verify that, and only then forgets it."""

import time
from contextlib import suppress
from dataclasses import replace

from skystack.clouds import registry
from skystack.clouds.model import ClusterRef, Node, NodeState
from skystack.clusters import connect, index, lookup
from skystack.clusters.record import STACK_LEFT, UNVERIFIED, Record, Status
from skystack.clusters.verifier import Goal, is_gone, verify
from skystack.engine.stack import ForeignStackError, Stack, StackChangedError
from skystack.engine.state import State, UnreadableStateError
from skystack.errors import (
    CloudError,
    EngineError,
    LockedError,
    NotVerifiedError,
    OtherAccountError,
    SkystackError,
    UnsavedError,
    has_code,
)
from skystack.provisioning import downloads
from skystack.storage import flush
from skystack.system.reporting import Reporter


class StackLeftError(NotVerifiedError):
    """The cloud has confirmed that a cluster is gone, but its stack could not be read or removed."""


def tear_down(
    name: str,
    reporter: Reporter,
    *,
    only: str | None = None,
    waits: bool = True,
    keeps_ending: bool = True,
    may_discard: bool = False,
    judged: State | None = None,
) -> bool:
    """Destroys a cluster and verifies that. Returns False if there was none, or none with the id `only`.

    The caller must hold the cluster's lock.
    With `keeps_ending`, the stack of a declared cluster that had ended by itself keeps a note of that.
    `judged` is the state in which the caller found nothing to lose. If it has changed, raises StackChangedError.
    """
    lookup.refuse_if_in_program(name, reporter)
    record = None
    try:
        record = index.get(name)
        stack = connect.stack_of(name, reporter, waits=waits)
        stack.expected_state = judged
        try:
            return _tear_down(stack, record, only, keeps_ending, may_discard, reporter)
        except UnreadableStateError as error:
            # A clean-up can wait, and without the state nothing shows that it is still as it was judged.
            if not record or not waits or judged or only not in (None, record.cluster.id):
                raise
            raise _end_without_state(record, error, may_discard, reporter) from error
    except (ForeignStackError, StackChangedError, UnsavedError, StackLeftError):
        raise
    except (SkystackError, OSError) as error:
        if isinstance(error, LockedError) and not waits:
            raise
        # A full disk must not hide that machines may be running.
        with suppress(SkystackError, OSError):
            if record := index.get(name) or record:
                index.put(replace(record, status=Status.INIT, reason=UNVERIFIED, is_settled=False, is_stuck=True))
        raise not_verified(name, error) from error


def _end_without_state(record: Record, cause: Exception, may_discard: bool, reporter: Reporter) -> StackLeftError:
    """Removes what carries the cluster's id from its cloud, and returns the error that says what is left."""
    reporter.warn(f"The stack of {record.name} cannot be read, so the cloud is asked directly.")
    flush.save(record.cluster, reporter, may_discard=may_discard)
    connect.close_connections(record.cluster)
    verify(record.cluster, Goal.ALL_GONE, reporter)
    return _stack_left(record, cause)


def _stack_left(record: Record, cause: Exception) -> StackLeftError:
    """Keeps the record of a cluster that is gone, since it leads the next `down` to the stack."""
    name, nodes = record.name, tuple(replace(node, state=NodeState.GONE) for node in record.nodes)
    index.put(replace(record, nodes=nodes, extra_nodes=(), status=Status.INIT, reason=STACK_LEFT, is_stuck=True))
    return StackLeftError(
        f"The machines of {name} are gone (verified), but its stack is left. {cause}\n"
        f"When that is fixed, run `skystack down {name}` again. "
        "It removes the stack, and anything that others have added to it."
    )


def not_verified(name: str, error: Exception) -> NotVerifiedError:
    is_said = has_code(error, NotVerifiedError.code)
    cause = str(error) if is_said else f"The teardown of {name} is not verified: {error}"
    return NotVerifiedError(f"{cause}\nIt may still cost money. Run `skystack down {name}` again.")


def _tear_down(
    stack: Stack, known: Record | None, only: str | None, keeps_ending: bool, may_discard: bool, reporter: Reporter
) -> bool:
    state = _settled_state(stack)
    stored = lookup.from_state(stack, state)
    stack.check_is_cluster(state)
    stack.check_unchanged(state)
    if only and any(record.cluster.id != only for record in (stored, known) if record):
        return False
    # Here and not only in the Runtime's delete, since the nodes go even if Pulumi fails or has no Runtime.
    if current := stored or known:
        downloads.fetch_before_end(known or current, reporter, may_discard=flush.may_discard_unsaved(may_discard))
        flush.save(current.cluster, reporter, may_discard=may_discard)
    if state and (state.resources or state.was_interrupted) and not (state.ending and keeps_ending):
        ending = None
        with suppress(CloudError):
            ending = lookup.ending_in_state(state) if stored and stored.is_declared and keeps_ending else None
        reporter.step(f"Destroying {stack.name}")
        # Nothing has been verified yet of another cluster of this name that only the index knows.
        is_alone = not known or (stored and stored.cluster.id == known.cluster.id)
        _destroy(stack, state, (known or stored) if is_alone else None, reporter)
        if ending:
            stack.record_ending(state, ending)
    # The Claim has checked its own cluster. One that only the index knows has lost its state.
    if known and not (stored and stored.cluster.id == known.cluster.id):
        if is_gone(known.cluster) or not lookup.was_renamed(known, reporter):
            verify(known.cluster, Goal.ALL_GONE, reporter)
        else:
            index.forget(known.cluster.id)
            known = None
    # A project's stack stays, empty, as after `pulumi destroy`: it may hold the key to the project's secrets.
    if state and (not stored.is_declared if stored else stack.was_launched_here()):
        try:
            stack.remove(state)
        except EngineError as error:
            # Whoever has locked it may be making a new cluster.
            if not current or isinstance(error, LockedError):
                raise
            raise _stack_left(current, error) from error
    for record in filter(None, [known, stored]):
        index.forget(record.cluster.id)
    stack.clean_up()
    return bool(known or stored)


def _settled_state(stack: Stack) -> State | None:
    """Reads the state, with one retry, so that one lost request does not cause a teardown without Pulumi's lock."""
    try:
        return stack.state_when_unlocked()
    except UnreadableStateError:
        if not stack.waits:
            raise
        time.sleep(1)
        return stack.state_when_unlocked()


def _destroy(stack: Stack, state: State, record: Record | None, reporter: Reporter) -> None:
    """Runs `pulumi destroy`, and deletes through the cloud's API if that fails.

    Given the cluster's record, it raises StackLeftError if the machines are gone and the stack cannot be emptied.
    """
    cluster, stored = state.cluster, lookup.from_state(stack, state)
    # With another account's credentials a provider would find nothing, and drop it from the state.
    nodes = _nodes_in_same_account(cluster) if cluster and not state.ending else []
    is_settled = refreshes = False
    now = None
    # Saving files may have taken a while, and this waits for whoever has the stack's lock.
    with suppress(UnreadableStateError):
        now = _settled_state(stack)
    if stored and stored.is_settled and not state.was_interrupted:
        traits = registry.load(stored.cluster.cloud).traits
        is_settled = bool(traits.visibility_delay) and now == state
        if is_settled and traits.provider_sleeps_at_delete:
            # A declared stack may hold something that has to go before the nodes.
            if not stored.is_declared and any(node.state is not NodeState.GONE for node in nodes):
                delete_nodes(stored)
                nodes = _nodes_in_same_account(stored.cluster)
            refreshes = {node.id for node in nodes if node.state is NodeState.GONE} >= set(state.node_ids)
    try:
        stack.check_may_destroy(state, now)
        if cluster:
            # If this is cut off, a launch must not take nodes that still answer for a whole stack.
            with suppress(SkystackError, OSError):
                index.update(cluster.id, is_settled=False, status=Status.INIT, reason=UNVERIFIED)
        variables = {flush.SAVED_VARIABLE: cluster.id if cluster else ""}
        stack.destroy(state, variables, is_settled=is_settled, refreshes=refreshes)
    except EngineError as error:
        # The verifier has had its time, or the stack is somebody else's to work on just now.
        if not cluster or not stack.waits or has_code(error, NotVerifiedError.code) or isinstance(error, LockedError):
            raise
        # A provider that is throttled, stuck or missing must not keep machines running.
        reporter.warn(f"Pulumi failed, so the cloud is asked directly. {error}")
        try:
            # Read first, since Pulumi's lock is not held, and the verdict says nothing of what is made after it.
            # Pulumi may also have failed because somebody has taken its lock for an update of their own.
            left = _settled_state(stack)
        except UnreadableStateError:
            verify(cluster, Goal.ALL_GONE, reporter)
            raise
        verify(cluster, Goal.ALL_GONE, reporter)
        if left and left.cluster and left.cluster.life == cluster.life:
            _empty(stack, left, record)
        index.forget(cluster.id)


def _empty(stack: Stack, state: State, record: Record | None) -> None:
    """Empties the stack of a cluster that is verified gone. That can fail, as with a wrong passphrase."""
    try:
        stack.empty(state)
    except EngineError as error:
        # Whoever has locked or changed the stack may have made machines since the verdict.
        if not record or isinstance(error, LockedError) or _settled_state(stack) != state:
            raise
        raise _stack_left(record, error) from error


def _nodes_in_same_account(cluster: ClusterRef) -> list[Node]:
    """Lists the nodes, if the cloud answers. Raises OtherAccountError."""
    try:
        return registry.load(cluster.cloud).observer(cluster).nodes()
    except CloudError as error:
        # Any other failure may pass, and the verifier will wait for that.
        if isinstance(error, OtherAccountError):
            raise
        return []


def clean_up_ended(record: Record, reporter: Reporter) -> Record | None:
    """Removes what a cluster left when it ended by itself. Waits for nobody, and returns what is there afterwards."""
    try:
        with lookup.locked(record.name, "a clean-up", reporter, waits=False):
            now = lookup.reconciled(record, reporter)
            # What a component has left is for its program to remove.
            if not (now and now.is_over) or now.cluster.program:
                return now
            tear_down(now.name, reporter, only=now.cluster.id, waits=False)
            reporter.note(f"{now.name} is gone (verified): {now.ending}.")
    except SkystackError as error:
        reporter.warn(f"What {record.name} has left is not removed yet. {error}")
    return index.get(record.name)


def delete_nodes(record: Record) -> None:
    """Asks the cloud to delete the nodes ahead of a teardown. That is slower, and this process may be killed."""
    with suppress(SkystackError):
        observer = registry.load(record.cluster.cloud).observer(record.cluster)
        for node in observer.nodes():
            observer.delete(node)
