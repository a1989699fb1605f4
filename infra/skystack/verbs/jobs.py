"""`queue`, `logs` and `cancel`. They take no lock, so they never wait behind a launch."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from skystack.clouds.model import NodeState
from skystack.clusters import connect, expiry, health, lookup
from skystack.clusters.record import Record, Status
from skystack.errors import CloudError, InputError, SkystackError, UnreachableError
from skystack.provisioning import power
from skystack.remote.agent import Agent
from skystack.remote.jobs import Job
from skystack.request_queue import hooks
from skystack.system import home
from skystack.system.reporting import SILENT, Reporter
from skystack_agent.node import STATE

RECONNECTS = (0.1, 0.5, 1, 2, 4)
HOOK_LOG = f"~/{STATE}/autostop-hook.log"


def reach(cluster: str, reporter: Reporter) -> tuple[Record, Agent]:
    """A session with the head node: at its remembered address, or else at the one it has now."""
    record = lookup.require(cluster, reporter)
    if record.nodes and record.status is not Status.STOPPED:
        with suppress(UnreachableError, CloudError):
            return record, connect.open_agent(record.cluster, record.nodes[0], reporter)
    now = lookup.require_current(cluster, reporter)
    if ending := expiry.of_record(now):
        raise SkystackError(f"{cluster} is over: {ending}.")
    # A lost worker is no reason to withhold the queue and the logs.
    if now.status is not Status.UP and not (now.nodes[1:] and now.nodes[0].state is NodeState.RUNNING):
        state = "is stopped" if now.status is Status.STOPPED else f"is not up: {(now.reason or '').rstrip('.')}"
        raise SkystackError(f"{cluster} {state}. {power.repair_advice(now)}")
    return now, connect.open_agent(now.cluster, now.nodes[0], reporter)


def queue(cluster: str, *, skip_finished: bool = False, reporter: Reporter = SILENT) -> list[Job]:
    """The cluster's jobs, oldest first."""
    with reach(cluster, reporter)[1] as agent:
        return [job for job in agent.jobs() if job.is_live or not skip_finished]


def job(cluster: str, job_id: int | None = None, *, reporter: Reporter = SILENT) -> Job:
    """One job, or the latest. Raises JobNotFoundError."""
    with reach(cluster, reporter)[1] as agent:
        return agent.job(job_id)


def logs(
    cluster: str,
    job_id: int | None = None,
    *,
    follow: bool = True,
    tail: int | None = None,
    offset: int = 0,
    reporter: Reporter = SILENT,
) -> Job:
    """Sends a job's output, from `offset` bytes in, to `reporter.output`. Returns the job as it then is."""
    with reach(cluster, reporter)[1] as agent:
        return stream(agent, agent.job(job_id).id, reporter, follow=follow, tail=tail, offset=offset)


def setup_logs(cluster: str, *, worker: int | None = None, reporter: Reporter = SILENT) -> None:
    """Sends the output of the latest setup to `reporter.output`: the head node's, or a worker's, counted from 1."""
    record, head = reach(cluster, reporter)
    with head:
        if worker is None:
            head.setup_log(reporter.output)
            return
    if not 0 < worker < len(record.nodes):
        raise InputError(f"--worker: {cluster} has no worker {worker}. Its workers number {len(record.nodes) - 1}.")
    with connect.open_agent(record.cluster, health.observed(record).nodes[worker], reporter) as agent:
        agent.setup_log(reporter.output)


def hook_logs(cluster: str, *, reporter: Reporter = SILENT) -> None:
    """Sends what the autostop's hook has printed to `reporter.output`."""
    import subprocess

    record, agent = reach(cluster, reporter)
    with agent:
        command = connect.transport_to(record.cluster, record.nodes[0], reporter).shell(f"cat {HOOK_LOG}")
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise SkystackError(f"No autostop hook has left a log on {cluster}: {done.stderr.decode(errors='replace')}")
    reporter.output(done.stdout)


def stream(
    agent: Agent,
    job_id: int,
    reporter: Reporter,
    *,
    follow: bool = True,
    tail: int | None = None,
    offset: int = 0,
    waits_on: Callable[[float], bool] = lambda silent_for: False,
) -> Job:
    """Goes on where it was when the connection drops: for a few seconds, and then for as long as `waits_on` says."""
    pauses, silent_since = list(RECONNECTS), 0.0
    if follow and agent.job(job_id).status == "PENDING":
        found = agent.condition()
        cause = "Ray has placed it" if found.peers else "other jobs free its CPUs or GPUs"
        cause = cause if found.marker else "a launch finishes setup"
        reporter.step(f"Job {job_id} waits until {cause}")

    def pass_on(data: bytes, next_offset: int) -> None:
        nonlocal offset, tail
        reporter.output(data)
        offset, tail = next_offset, None

    while True:
        try:
            return agent.logs(job_id, pass_on, offset, tail, follow)
        except UnreachableError:
            silent_since = silent_since or time.monotonic()
            if not pauses and not waits_on(time.monotonic() - silent_since):
                raise
        time.sleep(pauses.pop(0) if pauses else RECONNECTS[-1])
        with suppress(UnreachableError):
            agent.reconnect()
            agent.job(job_id)
            pauses, silent_since = list(RECONNECTS), 0.0


def cancel(
    cluster: str,
    job_ids: Sequence[int] = (),
    *,
    everything: bool = False,
    all_users: bool = False,
    reporter: Reporter = SILENT,
) -> list[int]:
    """Ends these jobs with all their processes, and returns those that it ended.

    `everything` adds all of the caller's jobs, and `all_users` everybody's. With none of the three, it is the caller's
    latest running job, or the latest waiting one if none of theirs runs.
    """
    record, agent = reach(cluster, reporter)
    with agent:
        jobs = [agent.job(job_id) for job_id in job_ids]
        if everything or all_users or not job_ids:
            live = [job for job in agent.jobs() if job.is_live]
            own = [job for job in live if all_users or job.user == home.user()]
            jobs += own if everything or all_users else ([job for job in own if job.status != "PENDING"] or own)[-1:]
            others = [job for job in live if job not in own and job.id not in job_ids]
            if others and (everything or not own):
                listed = ", ".join(f"{job.id} ({job.user})" for job in others)
                reporter.note(f"Other users' jobs are left alone: {listed}. Give their ids, or -u, to cancel them.")
        if not (chosen := sorted({job.id for job in jobs if job.is_live})):
            return []
        lookup.confirm_owner(record, reporter)
        reporter.confirm(f"Cancel job {', '.join(map(str, chosen))} on {cluster}?")
        hooks.current().before_change(cluster)
        reporter.step("Cancelling")
        return agent.cancel(chosen)
