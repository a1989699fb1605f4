"""`launch` makes a cluster ready for a task and runs its job. `exec` runs a job on a cluster that is up."""

import dataclasses
from contextlib import ExitStack

from skystack.clouds import registry
from skystack.clouds.features import Capacity
from skystack.clouds.machines import Machines
from skystack.clouds.model import NodeState
from skystack.clusters import client_stop, connect, health, index, lookup
from skystack.clusters.record import Record, Status
from skystack.compiler import names, placement
from skystack.compiler.compile import Compiled, job_spec
from skystack.errors import CloudError, InputError, SkystackError, UnreachableError
from skystack.node_setup import arming, containers
from skystack.node_setup.multinode import NodeGroup
from skystack.provisioning.autodown import ON_THE_NODE, Autodown, call_off
from skystack.provisioning.ensure_cluster import Head, Launched, Launcher
from skystack.provisioning.task_input import AutostopOptions, StringMap, TaskFile, payload_of, read_task
from skystack.remote.agent import Agent
from skystack.request_queue import hooks
from skystack.system import parallel
from skystack.system.reporting import SILENT, Reporter
from skystack.task.model import Resources, Task


def launch(
    task: TaskFile | None = None,
    cluster: str | None = None,
    *,
    command: str | None = None,
    overrides: StringMap | None = None,
    envs: StringMap | None = None,
    secrets: StringMap | None = None,
    setup: bool = True,
    force_setup: bool = False,
    detach: bool = False,
    down: bool = False,
    idle_minutes: float | None = None,
    wait_for: str | None = None,
    replace: bool = False,
    clone_disk_from: str | None = None,
    retry_until_up: bool = False,
    reporter: Reporter = SILENT,
) -> Launched:
    """Makes the cluster ready for a task file or a command, runs its job and, unless detached, follows it.

    `overrides` holds task fields as they would be typed, such as {"cpus": "4+"}. `idle_minutes` sets an autostop.
    With `down`, the cluster is destroyed once its jobs have ended, or with an autostop once it has been idle.
    `force_setup` runs setup even if nothing that it depends on has changed.
    `replace` consents to a change that loses the cluster's disks. `clone_disk_from` names a stopped cluster.
    A failed job is a result. A failed setup raises SetupFailedError, and running out of offers NoCapacityError.
    """
    name = names.generate() if cluster is None else names.checked(cluster)
    loaded = AutostopOptions(idle_minutes, down, wait_for).apply_to(read_task(task, command, overrides, envs, secrets))
    is_down_at_once = down and not all(resources.autostop for resources in loaded.resources)
    launcher = Launcher(name, loaded, reporter, setup=setup, force_setup=force_setup, clone_disk_from=clone_disk_from)
    launcher.specs.else_autostop = ON_THE_NODE if is_down_at_once else None
    hooks.current().wait_for_turn(name, reporter)
    # Asked before the lock is taken, so that an open question holds nobody up.
    known = lookup.find(name, reporter)
    proposed = launcher.proposal(known)
    lookup.confirm_owner(known, reporter)
    _confirm(name, known, proposed, reporter)
    if known and is_down_at_once:
        reporter.confirm(f"Destroy {name} and its disks when its jobs have ended?")
    elif known and (idle := proposed.spec.autostop) and idle.down and not (known.autostop or {}).get("down"):
        reporter.confirm(f"Destroy {name} and its disks once it is idle?")

    with Autodown(name, reporter, is_wanted=is_down_at_once, in_background=detach) as autodown, ExitStack() as sessions:
        with lookup.locked(name, "launch", reporter):
            try:
                ready = launcher.make_ready(sessions, autodown.arm, may_replace=replace, until_up=retry_until_up)
            except KeyboardInterrupt:
                if not is_down_at_once:
                    _after_interrupt(name, proposed, reporter)
                raise
            head, resources = ready.head, ready.compiled.resources
            # As in SkyPilot, `autostop: false` cancels the autostop, and leaving the field out keeps it.
            if "autostop" in resources.places and not resources.autostop and head.agent.condition(stays=True).autostop:
                arming.arm(head.record.cluster, head.agents, None, reporter, is_awaited=False)
                call_off(head.record)
            job_id = head.submit(ready.compiled.spec.job, launcher.payload)
            autodown.arm(head.record.cluster.id)
        job = head.follow_job(job_id, detach)
    return Launched(name, ready.compiled.spec.hashes.config, ready.was_provisioned, job, detach)


def _after_interrupt(name: str, compiled: Compiled, reporter: Reporter) -> None:
    """Warns that nodes may be running, and schedules their shutdown if the launch had not yet done so."""
    if not ((record := index.get(name)) and record.price):
        return
    reporter.warn(f"{name} may be running, and then bills. Launch again, or run `skystack down {name}`.")
    is_to_end = compiled.spec.autostop or record.cluster.deadline
    if is_to_end and not record.is_settled and client_stop.may_need(record.cluster):
        reporter.step("Making sure that its nodes will stop")
        try:
            nodes = health.list_nodes(record.cluster, record.node_ids)
            index.put_if_unchanged(record, client_stop.schedule_missing(record, nodes))
        except CloudError as error:
            reporter.warn(f"Nothing may be set to end {name}: {error}")


def _confirm(name: str, known: Record | None, compiled: Compiled, reporter: Reporter) -> None:
    known = None if known and known.ending else known
    if known and known.status is not Status.STOPPED and lookup.machines_of(known) in (None, compiled.spec.machines):
        return
    compiled.check_deployable()
    verb = "Launch" if known is None else "Start" if known.status is Status.STOPPED else "Change"
    change = containers.loss(known, compiled.spec.machines)
    loss = f", and lose what is in its container ({change})" if change else ""
    reporter.confirm(f"{verb} {name} {compiled.description}{loss}?")


def exec(
    cluster: str,
    task: TaskFile | None = None,
    *,
    command: str | None = None,
    overrides: StringMap | None = None,
    envs: StringMap | None = None,
    secrets: StringMap | None = None,
    detach: bool = False,
    reporter: Reporter = SILENT,
) -> Launched:
    """Syncs the workdir and runs a job on a cluster that is up. Setup and file_mounts are `launch`'s."""
    loaded = read_task(task, command, overrides, envs, secrets)
    if loaded.setup or loaded.file_mounts:
        reporter.note("exec leaves setup and file_mounts as they are. `skystack launch` applies them.")
    if any(resources.ttl or resources.autostop for resources in loaded.resources):
        reporter.note("exec leaves the cluster's lifetime and autostop as they are.")
    has_setup, loaded = bool(loaded.setup), dataclasses.replace(loaded, setup=None, file_mounts={})
    payload = payload_of(loaded, reporter)
    hooks.current().wait_for_turn(names.checked(cluster), reporter, needs_it_up=True)
    lookup.confirm_owner(known := lookup.require(cluster, reporter), reporter)
    with ExitStack() as sessions:
        with lookup.locked(cluster, "exec", reporter):
            record, agent = lookup.open_session(cluster, reporter)
            sessions.enter_context(agent)
            lookup.confirm_if_replaced(known, record, reporter)
            head = _ready_head(record, agent, sessions, reporter)
            resources, machines = _fitting(loaded, record)
            payload = payload.for_cluster(cluster, machines)
            if payload.sync_workdirs(head.agents, reporter, head.condition.after):
                head = dataclasses.replace(head, condition=agent.condition(stays=True))
            if has_setup and (cause := head.condition.setup_due):
                reporter.warn(f"Setup is out of date: {cause}. `skystack launch` runs it again.")
            job_id = head.submit(job_spec(loaded, resources, machines), payload)
        return Launched(cluster, record.config_hash, False, head.follow_job(job_id, detach), detach)


def _ready_head(record: Record, agent: Agent, sessions: ExitStack, reporter: Reporter) -> Head:
    try:
        agents = [agent, *connect.open_agents(record.cluster, record.nodes[1:], reporter, sessions)]
    except UnreachableError:
        # It may have another address by now, or be gone.
        record = lookup.require_current(record.name, reporter)
        if any(node.state is not NodeState.RUNNING for node in record.nodes):
            raise SkystackError(f"{record.name} is not up: {record.reason}. {record.repair_advice}") from None
        agents = [agent, *connect.open_agents(record.cluster, record.nodes[1:], reporter, sessions)]
    found = parallel.each(lambda one: one.condition(stays=True), agents)
    marker = found[0].marker
    if marker is None or any(not one.marker or one.marker.runtime != marker.runtime for one in found):
        raise SkystackError(
            f"Setup has not finished on {record.name}. {record.repair_advice} "
            "To look around without setup, launch it with --no-setup."
        )
    if any(one.gang_failure for one in found) and (machines := lookup.machines_of(record)):
        NodeGroup(record.cluster, machines, record.nodes, parallel.SharedReporter(reporter)).form(agents)
    return Head(record, agents, found[0], reporter)


def _fitting(task: Task, record: Record) -> tuple[Resources, Machines]:
    """Returns the first of the task's alternatives that the cluster satisfies."""
    machines = lookup.machines_of(record)
    problem = None
    for resources in (dataclasses.replace(one, ttl=None, autostop=None) for one in task.resources):
        if machines is None or not placement.can_run_job(machines, resources):
            problem = problem or f"{record.name} is not what the task's resources ask for. Use `skystack launch`."
        elif reason := registry.load(machines.cloud).feature(Capacity).why_unusable(resources, []):
            problem = reason
        else:
            return resources, machines
    raise InputError(problem)
