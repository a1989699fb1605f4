"""Reads the task that a verb was given, with its flags and the files that it names."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from skystack.compiler.compile import compile_runtime, load_task
from skystack.compiler.project import Project
from skystack.errors import InputError
from skystack.node_setup.payload import Payload, pinned
from skystack.system import durations
from skystack.system.reporting import SILENT, Reporter
from skystack.task.model import DEFAULT_IDLE_MINUTES, WAIT_FOR, Autostop, Overrides, Task
from skystack.task.variables import MAX_BYTES

TaskFile = str | os.PathLike[str]
StringMap = Mapping[str, str]


@dataclass(frozen=True)
class AutostopOptions:
    idle_minutes: float | None = None
    down: bool = False
    wait_for: str | None = None

    def __post_init__(self) -> None:
        if self.idle_minutes is not None and not 0 <= self.idle_minutes <= durations.LONGEST / 60:
            raise InputError("The idle time must be between 0 minutes and ten years.")
        if self.wait_for not in (None, *WAIT_FOR):
            raise InputError(f"--wait-for: expected one of {', '.join(WAIT_FOR)}.")

    def merged_with(self, given: Autostop | None) -> Autostop | None:
        if given is None and self.idle_minutes is None:
            if self.wait_for:
                raise InputError("--wait-for needs an autostop. Give -i too.")
            return None
        given = given or Autostop(DEFAULT_IDLE_MINUTES)
        minutes = given.idle_minutes if self.idle_minutes is None else round(self.idle_minutes, 4)
        return replace(
            given, idle_minutes=minutes, down=given.down or self.down, wait_for=self.wait_for or given.wait_for
        )

    def apply_to(self, task: Task) -> Task:
        alternatives = (
            replace(one, autostop=self.merged_with(one.autostop), places={"autostop": "-i", **one.places})
            if self.merged_with(one.autostop)
            else one
            for one in task.resources
        )
        return replace(task, resources=tuple(alternatives))


def read_task(
    task: TaskFile | None,
    command: str | None,
    fields: StringMap | None,
    envs: StringMap | None,
    secrets: StringMap | None,
) -> Task:
    return load_task(None if task is None else Path(task), command, Overrides(fields or {}, envs or {}, secrets or {}))


def payload_of(task: Task, reporter: Reporter = SILENT) -> Payload:
    """Checks a task's files and secrets, and checks out its git workdir. Raises InputError."""
    project = Project.around(Path.cwd())
    runtime = compile_runtime(task, project, Path.cwd())
    for name, value in task.secrets.items():
        if value is None:
            raise InputError(f"{task.places['secrets.' + name]}: has no value. Give it with --secret {name}.")
    payload = Payload(project, runtime, {name: value or "" for name, value in task.secrets.items()})
    # They reach the engine together, in one variable.
    if len(json.dumps(payload.secrets)) > MAX_BYTES:
        raise InputError("The secrets together are longer than 100 kB. Mount a large one as a file from your home.")
    payload.refuse_missing_files()
    return replace(payload, runtime=pinned(runtime, task, reporter))
