"""`autostop`: has a running cluster stop or destroy itself when it is idle."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from skystack.clouds import registry
from skystack.clouds.base import why_cannot_stop
from skystack.clusters import connect, head_node, health, index, lookup
from skystack.clusters.record import Record
from skystack.errors import InputError
from skystack.node_setup import arming
from skystack.provisioning import autodown
from skystack.provisioning.task_input import AutostopOptions
from skystack.remote.agent import Agent
from skystack.request_queue import hooks
from skystack.system import durations
from skystack.system.reporting import SILENT, Reporter
from skystack.task.model import DEFAULT_IDLE_MINUTES, Resources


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
    lookup.confirm_owner(known, reporter)
    if not cancel:
        confirm(known, options, reporter)
    with lookup.locked(cluster, "autostop", reporter):
        return change(cluster, None if cancel else options, reporter)


def confirm(record: Record, options: AutostopOptions, reporter: Reporter) -> None:
    """Refuses an autostop that the cloud cannot do, and asks before one that destroys."""
    cloud = registry.load(record.cluster.cloud)
    if "autostop" not in cloud.supported_fields:
        raise InputError(f"Autostop is not supported on {cloud.name}.")
    if not options.down and (obstacle := why_cannot_stop(cloud, bool(record.machines.get("use_spot")))):
        raise InputError(f"{record.name}: {obstacle}. Add --down.")
    if options.down:
        idle = durations.exact((options.idle_minutes or 0) * 60)
        reporter.confirm(f"Destroy {record.name} and its disks once it has been idle for {idle}?")


def cancel_if_asked(record: Record, agents: Sequence[Agent], resources: Resources, reporter: Reporter) -> None:
    """Cancels the autostop if the task says `autostop: false`. As in SkyPilot, leaving the field out keeps it."""
    if "autostop" in resources.places and not resources.autostop and agents[0].condition(stays=True).autostop:
        arming.arm(record.cluster, agents, None, reporter, is_awaited=False)
        autodown.call_off(record)


def change(cluster: str, options: AutostopOptions | None, reporter: Reporter) -> Record:
    """Sets or cancels a running cluster's autostop. The caller must hold the cluster's lock."""
    known = index.get(cluster)
    record, agent = head_node.open_session(cluster, reporter)
    with agent, ExitStack() as sessions:
        lookup.confirm_if_replaced(known, record, reporter)
        before = agent.condition(stays=True).autostop
        if options or before:
            # The task's hook stays.
            kept = replace(before, down=False) if before and before != autodown.ON_THE_NODE else None
            after = options.merged_with(kept) if options else None
            workers = connect.open_agents(record.cluster, health.running_workers(record), reporter, sessions)
            arming.arm(record.cluster, [agent, *workers], after, reporter, is_awaited=False)
        else:
            index.update(record.cluster.id, autostop=None)
    # It takes the place of an earlier `launch --down`.
    autodown.call_off(record)
    return index.get(cluster) or record
