"""`down`: destroys a cluster, and verifies that it is gone."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal

from skystack.clusters import connect, index, lookup, ownership
from skystack.clusters.ownership import Revocation
from skystack.compiler import names
from skystack.engine import locks
from skystack.engine.backend import Backend
from skystack.engine.state import UnreadableStateError
from skystack.errors import NotVerifiedError, SkystackError
from skystack.provisioning.teardown import StackLeftError, not_verified, tear_down
from skystack.request_queue import hooks
from skystack.storage import flush
from skystack.system.reporting import SILENT, Reporter


@dataclass(frozen=True)
class Teardown:
    name: str
    # "forgotten" is a purge of a cluster whose teardown has not been completed.
    result: Literal["gone", "absent", "forgotten"]
    # For a purge: the cloud has confirmed that the machines are gone, and only the stack was in the way.
    was_only_stack_left: bool = False


def down(cluster: str, *, purge: bool = False, discard_unsaved: bool = False, reporter: Reporter = SILENT) -> Teardown:
    """Destroys a cluster and has its cloud confirm it. Succeeds if there is none. Raises NotVerifiedError.

    With `purge`, a cluster whose teardown cannot be verified is forgotten instead. Raises UnsavedError, and
    destroys nothing, if cached writes do not reach their bucket, unless they may be discarded.
    """
    # Or a launch that is still queued would make the cluster after it was reported gone.
    hooks.current().wait_for_turn(names.checked(cluster), reporter)
    if not purge:
        ownership.refuse_busy_controller(cluster, reporter, loses_disk=not discard_unsaved)
        if not flush.may_discard_unsaved(discard_unsaved):
            ownership.refuse_if_unfetched(cluster)
    try:
        lookup.refuse_if_in_program(cluster, reporter)
    except UnreadableStateError as error:
        if not (purge and (record := index.get(cluster))):
            raise
        reporter.warn(str(error))
        index.forget(record.cluster.id)
        return Teardown(cluster, "forgotten")
    _confirm(cluster, reporter)
    with ExitStack() as lock:
        try:
            ownership.revoke(cluster)
            lock.enter_context(lookup.locked(cluster, "down", reporter))
        except OSError as error:
            raise not_verified(cluster, error) from error
        try:
            existed = tear_down(cluster, reporter, may_discard=discard_unsaved)
            done = Teardown(cluster, "gone" if existed else "absent")
            ownership.revoke(cluster, Revocation.PURGED if purge else Revocation.DOWN)
            for file in ownership.awaited_downloads(cluster).values():
                file.unlink(missing_ok=True)
            if not existed and (
                hint := lookup.hint_at_owner(cluster) or lookup.hint_at_organizations(cluster, reporter)
            ):
                reporter.warn(hint.strip())
            return done
        except NotVerifiedError as error:
            if not purge:
                raise
            # The advice to run `down` again does not hold for a cluster that is forgotten.
            if not (is_only_stack_left := isinstance(error, StackLeftError)):
                reporter.warn(str(error))
        ownership.revoke(cluster, Revocation.PURGED_STACK_ONLY if is_only_stack_left else Revocation.PURGED_UNVERIFIED)
        _forget(cluster, reporter)
    return Teardown(cluster, "forgotten", is_only_stack_left)


def _confirm(name: str, reporter: Reporter) -> None:
    record = None
    try:
        record = lookup.find(name, reporter)
        # Somebody may have made another of that name.
        if record and not Backend(record.backend).is_own:
            stack = connect.stack_of(name, reporter)
            record = lookup.from_state(stack, stack.state()) or record
        may_exist = bool(record or locks.holder_of(name))
    except (SkystackError, OSError):
        may_exist = True
    lookup.confirm_owner(record, reporter)
    if (owner := index.managed_job_of(name)) and ownership.is_of_job(owner):
        reporter.confirm(f"Cancel {owner}, and destroy its cluster {name}?")
    elif owner:
        reporter.warn(f"{name} belongs to {owner}, which will replace it. See `{ownership.how_to_end(owner)}`.")
        reporter.confirm(f"Destroy {name} and its disks?")
    elif may_exist:
        reporter.confirm(f"Destroy {name} and its disks?")


def _forget(name: str, reporter: Reporter) -> None:
    stack = connect.stack_of(name, reporter)
    try:
        if state := stack.state():
            stack.remove(state, force=True)
    except SkystackError as error:
        reporter.warn(f"The stack stays in {stack.backend.url}: {error}")
    if record := index.get(name):
        index.forget(record.cluster.id)
    stack.clean_up()
