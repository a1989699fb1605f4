"""`jobs launch`."""

import os
import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path

from skystack.catalog.support import unsupported_pipeline
from skystack.compiler import policy
from skystack.compiler.compile import Compiled
from skystack.compiler.policy import Amendments
from skystack.errors import InputError
from skystack.managed import attending, capture, desk, order, settings, starting, surroundings
from skystack.managed.site import Hosting, Site
from skystack.managed.view import ManagedJob
from skystack.provisioning.ensure_cluster import Launcher
from skystack.provisioning.job_submit import StringMap, TaskFile
from skystack.request_queue import hooks
from skystack.system.reporting import SILENT, Reporter
from skystack.task import input_files
from skystack.task.model import Task


def jobs_launch(
    task: TaskFile | None = None,
    *,
    command: str | None = None,
    overrides: StringMap | None = None,
    envs: StringMap | None = None,
    secrets: StringMap | None = None,
    depends_on: Sequence[int] = (),
    detach: bool = False,
    reporter: Reporter = SILENT,
) -> ManagedJob:
    """Hands a task, a pipeline or a command to the controller and, unless detached, follows it to its end.

    It starts once the managed jobs in `depends_on` have succeeded, and is cancelled if one of them ends otherwise.
    Bad input raises InputError before anything is made. After that every ending is a result.
    """
    if (task is None) == (command is None):
        raise InputError("Give a task file or a command.")
    ordered = order.Order(
        origin=None if task is None else os.fspath(task),
        text=command if task is None else input_files.read(Path(task)),
        fields=dict(overrides or {}),
        envs=dict(envs or {}),
        secrets=dict(secrets or {}),
    )
    pipeline, chosen, config = ordered.pipeline(), settings.current(), surroundings.config_as_it_stands()
    if problems := unsupported_pipeline(pipeline):
        raise InputError("\n".join(problems))
    if any(one.autostop for stage in pipeline.tasks for one in stage.resources):
        reporter.note("The controller destroys the job's cluster itself, and leaves the task's autostop aside.")
    cluster = cluster_name(pipeline.name)
    tasks = [starting.as_managed(stage, {}) for stage in pipeline.tasks]
    amendments = [policy.current().amendments(cluster, stage) for stage in tasks]
    proposed = [_proposal(cluster, *stage, reporter) for stage in zip(tasks, amendments, strict=True)]
    machines = [one.spec.machines for one in proposed]
    commits = [one.spec.runtime.git.commit if one.spec.runtime.git else None for one in proposed]
    ordered = replace(ordered, commits=commits, amendments=[asdict(one) for one in amendments])
    hosting = Hosting(chosen.controller, machines, reporter) if chosen.controller else None
    where = f", with its controller {hosting.name} {hosting.terms}" if hosting else ""
    reporter.confirm(f"Launch a managed job {', then '.join(one.description for one in proposed)}{where}?")
    hooks.current().before_change(hosting.name if hosting else None)

    with hosting.entered() if hosting else nullcontext(Site()) as site:
        for earlier in (attending.one(site, job_id) for job_id in depends_on):
            if earlier.ended_at and earlier.status != "SUCCEEDED":
                raise InputError(f"--depends-on: managed job {earlier.id} has ended as {earlier.status}.")
        try:
            reporter.step("Capturing the job's files")
            ordered = replace(ordered, copies=capture.capture(cluster, tasks))
            site.deliver(cluster, ordered, machines)
        except BaseException:
            order.discard(cluster)
            raise
        job_id = site.ask(desk.accept, cluster, vars(ordered), config, chosen.max_launches, sorted(set(depends_on)))
        reporter.note(f"Managed job {job_id} is submitted. Follow it with `skystack jobs logs {job_id}`.")
        site.revive()
        return attending.one(site, job_id) if detach else attending.follow(site, job_id, reporter)


def cluster_name(job_name: str | None) -> str:
    """Its random end keeps it apart from all others, in a backend that many share too."""
    words = re.findall("[a-z0-9]+", (job_name or "").lower()[:24])
    return "-".join(["job", *words, os.urandom(4).hex()])


def _proposal(cluster: str, task: Task, amendments: Amendments, reporter: Reporter) -> Compiled:
    launching = Launcher(cluster, task, reporter, else_autostop=starting.last_resort(), amendments=amendments)
    compiled = launching.proposal(None)
    compiled.check_deployable()
    return compiled
