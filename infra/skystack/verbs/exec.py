"""`exec`: runs a job on a cluster that is up."""

import dataclasses
from contextlib import ExitStack

from skystack.clouds import registry
from skystack.clouds.features import Capacity
from skystack.clouds.machines import Machines
from skystack.clouds.model import NodeState
from skystack.clusters import connect, lookup
from skystack.clusters.record import Record
from skystack.compiler import names, placement
from skystack.compiler.compile import job_spec
from skystack.errors import InputError, SkystackError, UnreachableError
from skystack.node_setup.multinode import NodeGroup
from skystack.provisioning.job_submit import Head, Launched
from skystack.provisioning.task_input import StringMap, TaskFile, payload_of, read_task
from skystack.remote.agent import Agent
from skystack.request_queue import hooks
from skystack.system import parallel
from skystack.system.reporting import SILENT, Reporter
from skystack.task.model import Resources, Task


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
