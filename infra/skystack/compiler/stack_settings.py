"""The settings that shape a stack's machines. They come from files that are committed, never from a personal one."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from skystack.clouds import config, registry
from skystack.clouds.machines import TASK_PREFIX, Machines
from skystack.compiler.codec import from_pairs
from skystack.compiler.project import SETTINGS_FILE, lies_outside
from skystack.compiler.spec import ClusterSpec
from skystack.errors import InputError
from skystack.system.reporting import Reporter
from skystack.task import input_files
from skystack.task.document import Value, parse
from skystack.task.model import Task


@dataclass(frozen=True)
class StackSettings:
    cluster: str
    # A section for each cloud, and `docker`.
    sections: Mapping[str, Value]
    # By cloud, what an earlier release took from a personal config file. Each holds until a section names its key.
    inherited: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @classmethod
    def read(
        cls,
        root: Path,
        cluster: str,
        task: Task,
        extra: Mapping[str, object] | None = None,
        within: Path | None = None,
    ) -> "StackSettings":
        """Lays the task's `config` over the project file in `root`, and `extra` over both. Raises InputError."""
        given = parse(json.dumps(extra), "config")[0] if extra else Value({}, "config")
        merged = config.of_task(task).over(Value(dict(project_file(root, within)), SETTINGS_FILE))
        return cls(cluster, replace(given, content=dict(checked(given))).over(merged).entries())

    def keeping(self, machines: Machines, committed: tuple[str, ...] = ()) -> "StackSettings":
        """Returns settings that inherit those of existing machines, apart from the keys that were `committed`."""
        earlier = from_pairs(machines.settings).items()
        kept = {key: text for key, text in earlier if key not in committed and not key.startswith(TASK_PREFIX)}
        return replace(self, inherited={machines.cloud: kept})

    def after(self, spec: ClusterSpec | None) -> "StackSettings":
        """Returns the settings for the next version of a stack file's spec."""
        return self.keeping(spec.machines, spec.source.settings) if spec and spec.source else self

    def of(self, cloud: str) -> dict[str, str]:
        """Returns the settings of machines on this cloud, as `Placer` takes them."""
        return self._still_inherited(cloud) | self.committed(cloud)

    def committed(self, cloud: str) -> dict[str, str]:
        return config.machine_settings(cloud, self.cluster, self.sections)

    def _still_inherited(self, cloud: str) -> dict[str, str]:
        named = {*config.section(cloud, self.sections).entries()}
        named |= {f"docker.{key}" for key in config.section("docker", self.sections).entries()}
        return {key: text for key, text in self.inherited.get(cloud, {}).items() if key not in named}

    @contextmanager
    def in_effect(self) -> Iterator[None]:
        with config.in_effect(self.sections):
            yield

    def announce(self, machines: Machines, reporter: Reporter) -> None:
        """Says which personal settings these machines do not get, and which of theirs no committed file has."""
        cloud = machines.cloud

        def names(keys: list[str]) -> str:
            return ", ".join(key if key == config.RUN_OPTIONS else f"{cloud}.{key}" for key in sorted(keys))

        used, personal = self.of(cloud), config.machine_settings(cloud, self.cluster)
        if not machines.container or machines.of_task(config.RUN_OPTIONS) is not None:
            personal.pop(config.RUN_OPTIONS, None)
        if ignored := [key for key, text in personal.items() if used.get(key) != text]:
            origin = f"{config.path()} or {config.FLAG}" if os.environ.get(config.FLAGS) else config.path()
            reporter.warn(
                f"{self.cluster} ignores {names(ignored)} from {origin}. "
                f"A stack takes its settings from the project's {SETTINGS_FILE} and its task's `config`."
            )
        if kept := [key for key in self._still_inherited(cloud) if key == config.RUN_OPTIONS or config.has(cloud, key)]:
            reporter.note(
                f"{self.cluster} keeps {names(kept)}, which only its stack file has. "
                f"To change a setting, give it in {SETTINGS_FILE} or the task's `config`. An empty value removes it."
            )


def project_file(root: Path, within: Path | None = None) -> Mapping[str, Value]:
    """Reads and checks the project file in `root`, which need not exist. No file outside `within` is read."""
    path = Path(os.path.relpath(root / SETTINGS_FILE))
    if lies_outside(path, within):
        raise InputError(f"{path}: links to a file outside the repository.")
    documents = parse(
        input_files.read(path, lambda _: input_files.read_text(path) if os.path.lexists(path) else ""), str(path)
    )
    if len(documents) > 1:
        documents[1].fail("a config file is one document.")
    return checked(documents[0]) if documents else {}


def checked(document: Value) -> Mapping[str, Value]:
    """Returns the sections of a project file. Refuses a key that is unknown, or that is each user's own."""
    found = config.validated(document.entries(), document.origin)
    sections = {key: value for key, value in found.items() if key != "version"}
    for name, section in sections.items():
        if name == "docker":
            section.fields(["run_options"])
        elif name in config.TOP_LEVEL_KEYS:
            config.refuse_personal(section)
        elif registry.has(name):
            config.check_shared_keys(name, section)
    return sections
