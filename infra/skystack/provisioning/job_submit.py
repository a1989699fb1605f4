"""Submits a job to the head node, and follows it."""

import dataclasses
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from skystack.clusters import client_stop, connect, index, lookup
from skystack.clusters.record import Record, lifetime_reason
from skystack.compiler.spec import JobSpec
from skystack.errors import UnreachableError
from skystack.node_setup.payload import Payload
from skystack.node_setup.prepare import fresh_key
from skystack.remote.agent import Agent
from skystack.remote.jobs import Condition, Job
from skystack.system import durations, parallel
from skystack.system.reporting import Reporter


@dataclass(frozen=True)
class Launched:
    cluster: str
    config_hash: str | None
    # False when the nodes confirmed the hashes, so neither Pulumi nor setup ran.
    provisioned: bool
    # None for a task without `run`.
    job: Job | None
    is_detached: bool

    @property
    def exit_code(self) -> int:
        return 0 if self.job is None or self.is_detached else self.job.outcome


@dataclass(frozen=True)
class Head:
    """Sessions with a cluster's nodes, which have the workdir, and what the head has said since."""

    record: Record
    agents: Sequence[Agent]
    condition: Condition
    reporter: Reporter

    @property
    def agent(self) -> Agent:
        return self.agents[0]

    def submit(self, job: JobSpec | None, payload: Payload, key: str | None = None) -> int | None:
        if self.record.autodown:
            self.reporter.warn(f"An earlier --down will destroy {self.record.name} when its jobs have ended.")
        if deadline := self.record.cluster.deadline:
            left = durations.exact(math.ceil(max(deadline - time.time(), 0) / 60) * 60)
            name = self.record.name
            if "lifetime" in (index.get(name) or self.record).only_stops:
                self.reporter.note(f"The lifetime of {name} ends in {left}. It will only stop, and keep its disks.")
            else:
                self.reporter.note(f"{name} will be destroyed in {left}, at the end of its lifetime.")
        # Their part is done, and an open session would count as activity.
        parallel.each(Agent.__exit__, self.agents[1:])
        machines = lookup.machines_of(self.record)
        if job is None or machines is None:
            return None
        job, found = dataclasses.replace(job, key=key or fresh_key()), self.condition
        assert found.marker
        if found.staged and found.ahead:
            self.reporter.note(f"This job waits for the earlier ones to start, since they differ in {found.staged}.")
        request = payload.request(job, self.record.name, machines, self.record.nodes)
        job_id = self.agent.submit(request, found.marker)
        client_stop.watch_new_job(self.record)
        return job_id

    def follow_job(self, job_id: int | None, detach: bool) -> Job | None:
        if job_id is None:
            return None
        if detach:
            self.reporter.note(f"Job {job_id} is queued. Follow it with `skystack logs {self.record.name} {job_id}`.")
            return self.agent.job(job_id)
        self.reporter.note(f"Job {job_id} is queued on {self.record.name}.")
        try:
            return connect.stream_log(self.agent, job_id, self.reporter)
        except UnreachableError as error:
            if ending := lifetime_reason(self.record.cluster):
                raise UnreachableError(f"{self.record.name} is over: {ending}.") from error
            raise
        except KeyboardInterrupt:
            job = f"{self.record.name} {job_id}"
            self.reporter.note(f"The job goes on: see `skystack logs {job}`, or `skystack cancel {job}`.")
            raise
