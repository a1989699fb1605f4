"""How a stack's workdir has changed, which its stack file does not say."""

import os
import threading
from contextlib import suppress

from skystack.clouds.model import NodeState
from skystack.clusters import connect
from skystack.clusters.record import Record
from skystack.compiler import workdir
from skystack.compiler.codec import decode
from skystack.compiler.project import Project
from skystack.compiler.workdir import CountedFiles, WorkdirVersion
from skystack.engine.state import State
from skystack.errors import SkystackError
from skystack.node_setup import git_workdir
from skystack.node_setup.payload import Payload
from skystack.node_setup.stack_job import StackJob
from skystack.review.declarations import Declaration, Standing
from skystack.review.history import Repository
from skystack.review.model import Cause
from skystack.system.reporting import SILENT


class StackJobs:
    """The jobs and workdirs of a project's stacks, as an update would find them now. Any thread may call it."""

    def __init__(self, project: Project) -> None:
        self._project, self._lock = project, threading.Lock()
        self._versions: dict[object, WorkdirVersion] = {}

    def of(self, declaration: Declaration, standing: Standing) -> StackJob:
        """Looks up a git workdir's ref, and reads a workdir that many stacks share only once."""
        spec, project = declaration.spec, self._project
        assert spec.source
        runtime, task = git_workdir.pinned(spec.runtime, standing.task, SILENT), spec.source.task
        # No task in the stack folder counts for any stack.
        key = runtime.workdir, runtime.git, None if (project.root / task).parent == project.stack_folder else task
        with self._lock:
            if key not in self._versions:
                self._versions[key] = workdir.version(project, runtime, task)
        return StackJob(Payload(project, runtime, {}), task, self._versions[key], spec.job.key if spec.job else "")


def against_state(job: StackJob, state: State, record: Record | None) -> Cause | None:
    """None if the workdir is the deployed one."""
    stored = (state.outputs(kind) for kind in ("Job", "Runtime"))
    versions = [decode(WorkdirVersion, outputs["workdir"], "workdir") for outputs in stored if "workdir" in outputs]
    now, before = job.workdir, next((version for version in versions if version != job.workdir), None)
    if before and before.path != now.path:
        return Cause("workdir", before.path or None, now.path or None)
    if before and job.payload.runtime.git:
        return Cause("workdir.commit", before.digest[:12], now.digest[:12])
    if not now.path or (versions and not before):
        return None
    # The head node knows which files were edited. For a state of 0.1.0, nothing else knows whether any were.
    files: list[str] = []
    with suppress(SkystackError):
        if record and record.nodes and record.nodes[0].state is NodeState.RUNNING:
            with connect.open_agent(record.cluster, record.nodes[0], SILENT) as head:
                if not before and job.compare(head, SILENT).has_workdir:
                    return None
                files = job.edits(head.sent_workdir()) if job.payload.runtime.workdir else []
                return Cause("workdir", now.path, now.path, tuple(files))
    return Cause("workdir", now.path, now.path) if before else None


class AgainstRef:
    def __init__(self, project: Project, repository: Repository, commit: str) -> None:
        self._project, self._repository, self._commit = project, repository, commit
        self._edits: dict[str, list[str]] = {}

    def cause(self, before: Declaration, after: Declaration) -> Cause | None:
        """None if the workdir is as at the commit, or has the same path outside the repository."""
        old, new = before.spec.runtime.workdir, after.spec.runtime.workdir
        if old != new:
            return Cause("workdir", old, new)
        if new is None or not self._project.is_reviewed(self._project.locate(new).resolve()):
            return None
        if new not in self._edits:
            self._edits[new] = self._changed_files(new)
        # Many stacks may share a workdir, and they differ only in their own task files.
        assert after.spec.source
        files = tuple(line for line in self._edits[new] if line[2:] != os.path.normpath(after.spec.source.task))
        return Cause("workdir", new, new, files) if files else None

    def _changed_files(self, path: str) -> list[str]:
        files = CountedFiles(self._project, path, task=None)
        return self._repository.changed_files(self._commit, files.root, self._project.root, files)
