"""`stop`, `start` and `autostop`."""

from contextlib import ExitStack, suppress
from dataclasses import replace

from skystack.clouds import registry
from skystack.clouds.model import NodeState
from skystack.clusters import connect, health, index, leftovers, lookup, ownership, unsaved
from skystack.clusters.record import Record, Status
from skystack.clusters.verifier import Goal, verify
from skystack.errors import InputError, NotVerifiedError, SkystackError, UnfetchedError
from skystack.node_setup import arming
from skystack.node_setup.multinode import NodeGroup
from skystack.provisioning import autodown, downloads, power
from skystack.provisioning.task_input import AutostopOptions
from skystack.request_queue import hooks
from skystack.storage import flush
from skystack.system import durations, parallel
from skystack.system.reporting import SILENT, Reporter
from skystack.task.model import DEFAULT_IDLE_MINUTES


def stop(cluster: str, *, discard_unsaved: bool = False, reporter: Reporter = SILENT) -> Record:
    """Cancels the cluster's jobs and stops its nodes, keeping their disks. Raises NotVerifiedError and UnsavedError."""
    hooks.current().wait_for_turn(cluster, reporter)
    known = lookup.require(cluster, reporter)
    ownership.refuse_stop(cluster, reporter)
    if problem := known.why_cannot_stop:
        raise InputError(f"{problem[0].upper()}{problem[1:]}. Use `skystack down {cluster}`.")
    lookup.confirm_owner(known, reporter)
    reporter.confirm(f"Stop {cluster} and cancel its jobs?")
    with lookup.locked(cluster, "stop", reporter):
        record = lookup.require_current(cluster, reporter)
        lookup.confirm_if_replaced(known, record, reporter)
        # What a stopped cluster has yet to download waits for its next start.
        if record.status is not Status.STOPPED:
            try:
                downloads.fetch_before_end(record, reporter, may_discard=flush.may_discard_unsaved(discard_unsaved))
            except UnfetchedError as error:
                reporter.warn(
                    f"{error.message}\n{cluster} keeps the files, and `skystack start {cluster}` fetches them."
                )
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
        leftovers.watch(cluster)
    if deadline := record.cluster.deadline:
        reporter.note(f"Its lifetime goes on: {cluster} and its disks are destroyed at {durations.moment(deadline)}.")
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

    It waits for the downloads and bucket writes that the cluster has stopped with, and raises an error if they fail.
    One that is up is left alone. With `force`, its agents and tools are brought up to date, and its jobs keep running.
    """
    if idle_minutes is None and (down or wait_for):
        raise InputError("--down and --wait-for need an autostop. Give -i too.")
    hooks.current().wait_for_turn(cluster, reporter)
    options, known = AutostopOptions(idle_minutes, down, wait_for), lookup.require_current(cluster, reporter)
    if ending := known.ending:
        raise SkystackError(f"{cluster} has ended: {ending}. Remove what is left with `skystack down {cluster}`.")
    if known.status is Status.UP and not (force or known.reason) and idle_minutes is None:
        hooks.current().after_change(cluster)
        downloads.retry_failed(known, reporter)
        return known
    lookup.confirm_owner(known, reporter)
    if idle_minutes is not None:
        ownership.refuse_if_service(known)
        _confirm_autostop(known, options, reporter)
    if known.status is not Status.UP:
        reporter.confirm(f"Start {cluster}?")
    with lookup.locked(cluster, "start", reporter):
        record = health.with_current_nodes(lookup.require(cluster, reporter))
        # A plain `start` leaves it running whatever fails, or a broken autostop would lock the user out of the disks.
        found_at_first = None if idle_minutes is None else record
        if not record.nodes or record.extra_nodes:
            raise SkystackError(f"{cluster} cannot be started: {record.reason}. {record.repair_advice}")
        was_stopped = record.status is Status.STOPPED
        has_writes = unsaved.may_have_writes(record.cluster, destroys_itself=unsaved.destroys_itself(record))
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
                record = _change_autostop(cluster, options, reporter)
        if was_stopped:
            downloads.fetch_before_end(record, reporter)
            if has_writes:
                flush.save(record.cluster, reporter)
    if record.status is not Status.UP:
        reporter.warn(f"{cluster} is running, but {record.reason}. {record.repair_advice}")
    return record


def autostop(
    cluster: str,
    idle_minutes: float | None = None,
    *,
    down: bool = False,
    wait_for: str | None = None,
    cancel: bool = False,
    reporter: Reporter = SILENT,
) -> Record:
    """Has a running cluster stop, or with `down` destroy itself, after so many idle minutes: by default 5."""
    if cancel and (idle_minutes is not None or down or wait_for):
        raise InputError("--cancel cannot go with -i, --down or --wait-for.")
    options = AutostopOptions(DEFAULT_IDLE_MINUTES if idle_minutes is None else idle_minutes, down, wait_for)
    hooks.current().wait_for_turn(cluster, reporter)
    known = lookup.require(cluster, reporter)
    ownership.refuse_if_service(known)
    lookup.confirm_owner(known, reporter)
    if not cancel:
        _confirm_autostop(known, options, reporter)
    with lookup.locked(cluster, "autostop", reporter):
        return _change_autostop(cluster, None if cancel else options, reporter)


def _confirm_autostop(record: Record, options: AutostopOptions, reporter: Reporter) -> None:
    """Refuses an autostop that the cloud cannot do, and asks before one that destroys."""
    cloud = registry.load(record.cluster.cloud)
    if "autostop" not in cloud.supported_fields:
        raise InputError(f"Autostop is not supported on {cloud.name}.")
    if not options.down and (problem := record.why_cannot_stop):
        raise InputError(f"{record.name}: {problem}. Add --down.")
    if options.down:
        idle = durations.exact((options.idle_minutes or 0) * 60)
        reporter.confirm(f"Destroy {record.name} and its disks once it has been idle for {idle}?")


def _change_autostop(cluster: str, options: AutostopOptions | None, reporter: Reporter) -> Record:
    """Sets or cancels a running cluster's autostop. The caller must hold the cluster's lock."""
    known = index.get(cluster)
    record, agent = lookup.open_session(cluster, reporter)
    with agent, ExitStack() as sessions:
        lookup.confirm_if_replaced(known, record, reporter)
        before = agent.condition(stays=True).autostop
        if options or before:
            # The task's hook stays.
            kept = replace(before, down=False) if before and before != autodown.ON_THE_NODE else None
            after = options.merged_with(kept) if options else None
            nodes = health.with_current_nodes(record).nodes[1:] if record.nodes[1:] else ()
            running = [node for node in nodes if node.state is NodeState.RUNNING]
            workers = connect.open_agents(record.cluster, running, reporter, sessions)
            arming.arm(record.cluster, [agent, *workers], after, reporter, is_awaited=False)
        else:
            index.update(record.cluster.id, autostop=None)
    # It takes the place of an earlier `launch --down`.
    autodown.call_off(record)
    return index.get(cluster) or record
