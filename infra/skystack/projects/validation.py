"""`validate`, which checks task files."""

import os
from dataclasses import dataclass
from pathlib import Path

from skystack.catalog.support import unsupported_pipeline
from skystack.clouds import registry
from skystack.errors import InputError
from skystack.task import input_files
from skystack.task.model import Task
from skystack.task.reader import read_pipeline


@dataclass(frozen=True)
class Validation:
    path: str
    error: str | None = None
    # Valid fields for which `launch` and `jobs launch` would refuse the task.
    unsupported: tuple[str, ...] = ()
    tasks: tuple[Task, ...] = ()

    @property
    def valid(self) -> bool:
        return self.error is None


def validate(*files: str | os.PathLike[str]) -> list[Validation]:
    """Reads task files, and nothing else: no cloud is asked and no local path is checked."""
    return [_validate(os.fspath(file)) for file in files]


def _validate(path: str) -> Validation:
    try:
        pipeline = read_pipeline(input_files.read(Path(path)), str(Path(path)), more_clouds=registry.names)
        return Validation(path, None, tuple(unsupported_pipeline(pipeline)), pipeline.tasks)
    except InputError as error:
        return Validation(path, str(error))
