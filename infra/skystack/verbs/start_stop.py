"""`stop` and `start`."""

from contextlib import ExitStack, suppress
from dataclasses import replace

from skystack.clouds import registry
from skystack.clouds.base import why_cannot_stop
from skystack.clusters import connect, expiry, health, index, lookup, ownership
from skystack.clusters.record import Record, Status
from skystack.clusters.verifier import Goal, verify
from skystack.errors import InputError, NotVerifiedError, SkystackError
from skystack.node_setup import arming
from skystack.node_setup.multinode import NodeGroup
from skystack.provisioning import power, task_input
from skystack.request_queue import hooks
from skystack.storage import flush
from skystack.system import parallel
from skystack.system.reporting import SILENT, Reporter
from skystack.verbs import autostop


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
        lookup.confirm_if_replaced(known, record, reporter)
        flush.save(record.cluster, reporter, may_discard=discard_unsaved, keeps_disks=True)
        reporter.step(f"Stopping {cluster}")
        if power.end_jobs(record, reporter):
            record = replace(record, autostop=None)
        connect.close_connections(record.cluster)
        try:
            verify(record.cluster, Goal.STOPPED, reporter, may_be_new=not record.is_settled)
        except NotVerifiedError:
            # A full disk must not hide that.
            with suppress(SkystackError, OSError):
                index.update(record.cluster.id, status=Status.INIT, reason="its stop is not verified")
            raise
        record = health.refreshed(record, thorough=True)
        index.put(record)
    return record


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
    if idle_minutes is None and (down or wait_for):
        raise InputError("--down and --wait-for need an autostop. Give -i too.")
    hooks.current().wait_for_turn(cluster, reporter)
    options, known = task_input.AutostopOptions(idle_minutes, down, wait_for), lookup.require_current(cluster, reporter)
    if ending := expiry.reason(known):
        raise SkystackError(f"{cluster} is over: {ending}. Remove what is left with `skystack down {cluster}`.")
    if known.status is Status.UP and not (force or known.reason) and idle_minutes is None:
        hooks.current().after_change(cluster)
        return known
    lookup.confirm_owner(known, reporter)
    if idle_minutes is not None:
        autostop.confirm(known, options, reporter)
    if known.status is not Status.UP:
        reporter.confirm(f"Start {cluster}?")
    with lookup.locked(cluster, "start", reporter):
        record = health.with_current_nodes(lookup.require(cluster, reporter))
        # A plain `start` leaves it running whatever fails, or a broken autostop would lock the user out of the disks.
        found_at_first = None if idle_minutes is None else record
        if not record.nodes or record.extra_nodes:
            raise SkystackError(f"{cluster} cannot be started: {record.reason}. {record.repair_advice}")
        nodes = power.start_nodes(record.cluster, record.node_ids, reporter, until_up=retry_until_up)
        with power.stopped_again_unless_armed(found_at_first, reporter), ExitStack() as sessions:
            agents = connect.open_agents(record.cluster, nodes, reporter, sessions, may_be_booting=True)
            found = parallel.each(lambda agent: agent.condition(stays=len(agents) > 1), agents)
            if force and registry.load(record.cluster.cloud).traits.installs_tools:
                parallel.each(lambda agent: agent.equip(), agents)
            if any(one.autostop for one in found) or record.cluster.deadline:
                kept = found[0].autostop
                # Without any idle time, it would stop again before it could be used.
                is_awaited = idle_minutes is not None or bool(kept and not kept.idle_minutes)
                arming.arm(record.cluster, agents, kept, reporter, is_awaited=is_awaited)
            parallel.each(lambda agent: agent.restore_buckets(), agents)
            machines = lookup.machines_of(record)
            if machines and all(one.marker for one in found) and any(one.gang_failure for one in found):
                NodeGroup(record.cluster, machines, nodes, parallel.SharedReporter(reporter)).form(agents)
        record = health.refreshed(replace(record, nodes=nodes), thorough=True)
        index.put(record)
        if idle_minutes is not None:
            with power.stopped_again_unless_armed(found_at_first, reporter):
                record = autostop.change(cluster, options, reporter)
    if record.status is not Status.UP:
        reporter.warn(f"{cluster} is running, but {record.reason}. {record.repair_advice}")
    return record
