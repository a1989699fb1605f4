"""Connects to a cluster's head node, and follows a job's output there."""

import time
from collections.abc import Callable
from contextlib import suppress

from skystack.clouds.model import NodeState
from skystack.clusters import connect, expiry, lookup
from skystack.clusters.record import Record, Status
from skystack.errors import CloudError, SkystackError, UnreachableError
from skystack.remote.agent import Agent
from skystack.remote.jobs import Job
from skystack.system.reporting import Reporter

# Seconds before each new try of a dropped connection.
RECONNECT_PAUSES = (0.1, 0.5, 1, 2, 4)


def open_session(cluster: str, reporter: Reporter) -> tuple[Record, Agent]:
    """Connects to the head node at its remembered address, or else at the one that it has now."""
    record = lookup.require(cluster, reporter)
    if record.nodes and record.status is not Status.STOPPED:
        with suppress(UnreachableError, CloudError):
            return record, connect.open_agent(record.cluster, record.nodes[0], reporter)
    now = lookup.require_current(cluster, reporter)
    if ending := expiry.reason(now):
        raise SkystackError(f"{cluster} is over: {ending}.")
    # A lost worker is no reason to withhold the queue and the logs.
    if now.status is not Status.UP and not (now.nodes[1:] and now.nodes[0].state is NodeState.RUNNING):
        state = "is stopped" if now.status is Status.STOPPED else f"is not up: {(now.reason or '').rstrip('.')}"
        raise SkystackError(f"{cluster} {state}. {now.repair_advice}")
    return now, connect.open_agent(now.cluster, now.nodes[0], reporter)


def stream_log(
    agent: Agent,
    job_id: int,
    reporter: Reporter,
    *,
    follow: bool = True,
    tail: int | None = None,
    offset: int = 0,
    waits_on: Callable[[float], bool] = lambda silent_for: False,
) -> Job:
    """Sends a job's output to the reporter, and returns the job.

    After a dropped connection it goes on where it was. It retries for a few seconds, and then for as long as `waits_on`
    returns True.
    """
    pauses, silent_since = list(RECONNECT_PAUSES), 0.0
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
        time.sleep(pauses.pop(0) if pauses else RECONNECT_PAUSES[-1])
        with suppress(UnreachableError):
            agent.reconnect()
            agent.job(job_id)
            pauses, silent_since = list(RECONNECT_PAUSES), 0.0
