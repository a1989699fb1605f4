"""A managed job as its user sees it."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from skystack.clusters import index
from skystack.clusters.index import Span
from skystack.errors import NotVerifiedError
from skystack.managed.record import JobRecord, Phase, Status
from skystack.task import sweeps
from skystack.verbs.cost_report import summed


@dataclass(frozen=True, kw_only=True)
class ManagedJob:
    id: int
    name: str | None
    status: Status
    recoveries: int
    cluster: str
    # For a job on a pool, `cluster` is the worker that it runs or last ran on.
    pool: str | None = None
    # Where its latest cluster is or was.
    infra: str | None
    reason: str | None
    # Why the teardown of its cluster is not verified.
    teardown_error: str | None
    # In USD, for all attempts so far.
    cost: float
    # The name and status of each task of a pipeline. Those of a group also have their `cluster`.
    stages: list[dict[str, str | None]]
    submitted_at: float
    started_at: float | None
    ended_at: float | None
    # Its tasks run side by side.
    is_group: bool = False
    priority: int = 0
    # The person who submitted it through the API server.
    owner: str | None = None
    # The sweep of which it is a run, and the variables that tell it from the others.
    sweep: str | None = None
    parameters: dict[str, str] = field(default_factory=dict)
    # The numbers that it has written to $SKYSTACK_METRICS, with None for one that is not finite.
    metrics: dict[str, float | None] = field(default_factory=dict)
    # Why that file, or a part of it, was left out.
    metrics_error: str | None = None
    # What `--download` has not brought, and why.
    download_errors: list[str] = field(default_factory=list)

    @property
    def has_ended(self) -> bool:
        """Whether it will run no more. Its teardown is verified, unless `teardown_error` says otherwise."""
        return self.ended_at is not None or self.status is Status.FAILED_CONTROLLER

    @property
    def exit_code(self) -> int:
        """The exit code of a command that waited for it."""
        if not self.has_ended:
            return 101
        if self.teardown_error:
            return NotVerifiedError.exit_code
        return {Status.SUCCEEDED: int(bool(self.download_errors)), Status.CANCELLED: 103}.get(self.status, 100)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "ManagedJob":
        typed: dict[str, Any] = {"status": Status(data["status"])}
        return cls(**data | typed)


def from_records(jobs: Sequence[JobRecord]) -> list[ManagedJob]:
    costs: dict[str, float] = defaultdict(float)
    names, now = {name for job in jobs for name in (job.cluster, *job.member_clusters)}, time.time()
    spans: dict[str, list[Span]] = defaultdict(list)
    for span in index.spans_of({*names, *(stay.worker for job in jobs for stay in job.stays)}):
        spans[span.name].append(span)
        if span.name in names:
            costs[span.name] += summed([span], "", 0, now).total_cost
    return [
        ManagedJob(
            id=job.id,
            name=job.name,
            status=job.status,
            recoveries=job.recoveries,
            cluster=job.runs_on,
            pool=job.pool,
            infra=job.infra,
            reason=_reason(job),
            teardown_error=job.teardown_error,
            cost=sum(costs[name] for name in (job.cluster, *job.member_clusters)) + _share_of_workers(job, spans, now),
            stages=[_stage(job, number) for number in range(len(job.stages))],
            is_group=bool(job.group),
            priority=job.priority,
            owner=job.owner,
            submitted_at=job.submitted_at,
            started_at=job.started_at,
            ended_at=job.ended_at,
            sweep=job.sweep,
            parameters=dict(job.parameters),
            metrics=dict(job.metrics),
            metrics_error=job.metrics_error,
            download_errors=job.download_errors,
        )
        for job in jobs
        if not job.parent
    ]


def _share_of_workers(job: JobRecord, spans: dict[str, list[Span]], now: float) -> float:
    """Returns what a pool's workers have cost while they ran the job, times the job's share of them."""
    total = 0.0
    for stay in job.stays:
        end = stay.ended or now
        if during := [span._replace(ended=min(span.ended or end, end)) for span in spans[stay.worker]]:
            total += summed(during, "", stay.began, end).total_cost * (stay.gpu_share or stay.cpu_share)
    return total


def _reason(job: JobRecord) -> str | None:
    if job.waits_for:
        return f"It waits for managed job {sweeps.id_ranges(job.waits_for)}."
    if job.pool and job.phase is Phase.WAIT and not job.reason:
        return f"It waits for a worker of the pool {job.pool}."
    if job.phase is Phase.WATCH and job.unconfirmed_failure and not job.reason:
        status, code = job.unconfirmed_failure
        how = f"ended as {status}" if code is None or status != "FAILED" else f"failed with exit code {code}"
        return f"It has {how}. The controller checks that this was no preemption."
    if not job.teardown_error:
        how = f"`skystack jobs wait {job.shown_id}` tries now, and `skystack jobs cancel {job.shown_id}` gives it up."
        again = f"The download is tried again. {how}" if job.failed_saves else None
        return " ".join(filter(None, [job.reason, *job.download_errors, again])) or None
    again = "" if job.phase is Phase.DONE else " The controller keeps trying."
    return (
        " ".join(filter(None, [job.outcome and f"It ended as {job.outcome}.", job.reason, job.teardown_error])) + again
    )


def _stage(job: JobRecord, number: int) -> dict[str, str | None]:
    name = job.stages[number].name
    if not job.group:
        return {"name": name, "status": _stage_status(job, number)}
    status = job.group.statuses[number] if job.group.statuses else job.status
    return {"name": name, "status": status, "cluster": job.member_clusters[number]}


def _stage_status(job: JobRecord, number: int) -> Status:
    if number == job.stage:
        return job.status
    return Status.SUCCEEDED if number < job.stage else Status.CANCELLED if job.outcome else Status.PENDING
