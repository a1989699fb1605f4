"""`config check`, which names every bad key of the config file and the project file at once.

The readers that every command uses stop at the first bad value. Here that value is taken out and they are asked again.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from skystack.clouds import config, registry
from skystack.compiler import policy, stack_settings
from skystack.compiler.project import SETTINGS_FILE, Project
from skystack.errors import InputError
from skystack.managed import settings as jobs_settings
from skystack.task.document import Reader, Value, parse
from skystack.task.input_files import read_text
from skystack.task.resources import read_resources

MAX_PROBLEMS = 200


@dataclass(frozen=True)
class ConfigProblem:
    file: str
    # Both are None where the file cannot be read at all.
    line: int | None
    key: str | None
    # What is wrong, and what may have been meant.
    text: str

    @classmethod
    def at(cls, value: Value, text: str) -> "ConfigProblem":
        file, _, line = value.origin.rpartition(":")
        return cls(file, int(line), value.path or None, text)

    def __str__(self) -> str:
        return ": ".join(filter(None, [f"{self.file}:{self.line}" if self.line else None, self.key, self.text]))


@dataclass(frozen=True)
class ConfigCheck:
    path: str
    problems: tuple[ConfigProblem, ...]

    @property
    def valid(self) -> bool:
        return not self.problems


def config_check(*files: str | os.PathLike[str]) -> list[ConfigCheck]:
    """Checks these files, or else the config file and the project file if they exist. No cloud is asked."""
    paths = [*map(Path, files)]
    if not files:
        project_file = Path(os.path.relpath(Project.around(Path.cwd()).root / SETTINGS_FILE))
        paths = [config.path()] if os.environ.get("SKYSTACK_CONFIG") or os.path.lexists(config.path()) else []
        paths += [project_file] if os.path.lexists(project_file) else []
    return [ConfigCheck(str(path), _problems_of(path)) for path in paths]


def _problems_of(path: Path) -> tuple[ConfigProblem, ...]:
    try:
        return tuple(without_problems(document_of(read_text(path), path), reader_for(path))[1])
    except InputError as error:
        if error.value:
            return (ConfigProblem.at(error.value, error.problem),)
        return (ConfigProblem(str(path), None, None, str(error)),)


def document_of(text: str, path: Path) -> Value:
    """Returns the map that a config file holds. Raises InputError."""
    first, *others = parse(text, str(path)) or [Value({}, f"{path}:1")]
    for other in others:
        other.fail("a config file is one document.")
    first.entries()
    return first


def reader_for(path: Path) -> Callable[[Value], None]:
    return _read_project_file if path.name == SETTINGS_FILE else _read_config_file


def _read_project_file(document: Value) -> None:
    stack_settings.checked(document)
    _read_config_file(document)


def _read_jobs(section: Value) -> None:
    if controller := section.record(jobs_settings.READERS).get("controller"):
        read_resources(controller.entries()["resources"], {}, registry.names)


READERS: dict[str, Reader] = {
    "owner": config.checked_owner,
    "allowed_clouds": lambda value: [*map(config.cloud_in, value.one_or_more())],
    "ssh_config": Value.boolean,
    "policy": policy.read,
    "docker": lambda value: config.docker_settings({"docker": value}),
    "jobs": _read_jobs,
}


def _read_config_file(document: Value) -> None:
    for key, value in config.validated(document.entries(), document.origin.rpartition(":")[0]).items():
        if key in READERS:
            READERS[key](value)
        elif registry.has(key):
            config.machine_settings(key, "", {key: value})


def without_problems(document: Value, read: Callable[[Value], None]) -> tuple[Value, list[ConfigProblem]]:
    """Returns what `read` accepts of a document, and why it refuses the rest. Raises InputError if it cannot go on."""
    problems: list[ConfigProblem] = []
    # The maps and lists that have lost an entry, and may be refused for that alone.
    thinned: set[str] = set()

    def without(value: Value, bad: Value) -> Value:
        if not isinstance(value.content, dict | list):
            return value
        entries = value.content.items() if isinstance(value.content, dict) else enumerate(value.content)
        kept = {key: without(entry, bad) for key, entry in entries if entry.place != bad.place}
        if len(kept) < len(value.content):
            thinned.add(value.place)
        return replace(value, content=[*kept.values()] if value.is_list else {str(k): v for k, v in kept.items()})

    while True:
        try:
            read(document)
            return document, sorted(problems, key=lambda problem: problem.line or 0)
        except InputError as error:
            if not error.value:
                raise
            if error.value.place not in thinned:
                problems.append(ConfigProblem.at(error.value, error.problem))
            before, document = document, without(document, error.value)
            if document == before:
                raise
        if len(problems) > MAX_PROBLEMS:
            raise InputError(f"{problems[0].file}: has more than {MAX_PROBLEMS} bad keys. Is it a config file?")
