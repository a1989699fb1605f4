"""The task files in a project's stack folder, and which of them no stack is compiled from."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from skystack.compiler.project import Project, lies_outside
from skystack.errors import InputError
from skystack.task import document, extends
from skystack.task.input_files import read_text
from skystack.task.reader import FIELDS

NO_STACK = "# skystack: no-stack"
NO_STACK_LINE = re.compile(r"^#\s*skystack:\s*no-stack\b", re.MULTILINE)


def in_stack_folder(project: Project, within: Path | None = None) -> dict[Path, str]:
    """Returns the text of each task file in the stack folder, by path. No file outside `within` is read."""
    folder = project.require_stack_folder()
    # Stack files may also lie in the project's own folder, among YAML of every other kind.
    is_dedicated = not project.root.is_relative_to(folder)
    found = {}
    for path in _yaml_files(folder, is_recursive=is_dedicated):
        text = ""
        try:
            if lies_outside(path, within):
                raise InputError(f"{path}: links to a file outside the repository.")
            found_task = is_task(text := read_text(path))
        except InputError:
            found_task = is_dedicated and path.parent == folder
        if found_task:
            found[path] = text
    return found


def uncompiled(project: Project, compiled: Iterable[str], within: Path | None = None) -> list[str]:
    """Lists the tasks that are neither among the `compiled` nor another's base, relative to the project's root."""
    used = {os.path.realpath(project.root / task) for task in compiled}
    tasks = in_stack_folder(project, within)
    left = [
        path for path, text in tasks.items() if os.path.realpath(path) not in used and not NO_STACK_LINE.search(text)
    ]
    bases = _bases_of([*map(str, tasks), *used], within) if left else set()
    return [os.path.relpath(path, project.root) for path in left if os.path.realpath(path) not in bases]


def _bases_of(tasks: list[str], within: Path | None) -> set[str]:
    """Returns the real paths of the files that these tasks extend, directly or not."""
    found: set[str] = set()
    while tasks:
        task = tasks.pop()
        # A task that cannot be read is reported as itself.
        with suppress(InputError):
            for one in () if lies_outside(Path(task), within) else document.parse(read_text(Path(task)), task):
                base = os.path.expanduser(extends.named_base(one, task) or task)
                if (real := os.path.realpath(base)) not in (os.path.realpath(task), *found):
                    found.add(real)
                    tasks.append(base)
    return found


def compile_advice(task: str) -> str:
    return f"Run `skystack compile {task}`. If it is only an example, add the line `{NO_STACK}` to it."


def _yaml_files(folder: Path, *, is_recursive: bool) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if is_recursive and not name.startswith("."))
        for name in sorted(names):
            if name.endswith((".yaml", ".yml")) and not name.startswith((".", "Pulumi.")):
                yield Path(parent, name)


@lru_cache(maxsize=4096)
def is_task(text: str) -> bool:
    """Whether most of a file's keys are a task's. A task with a mistyped key is one, and a model's settings are not."""
    keys = [key for one in document.parse(text, "") if one.is_map for key in one.entries()]
    return 2 * sum(key in FIELDS for key in keys) >= len(keys) and any(key in FIELDS and key != "name" for key in keys)
