"""What the user asked for, as it was at submission, and the folder that keeps it until the job has ended."""

import os
import shutil
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from skystack.clouds import registry
from skystack.managed import vault
from skystack.system import home
from skystack.task import reader
from skystack.task.containers import with_password_secret
from skystack.task.model import GitSource, Overrides, Pipeline, Storage, Task

# Within a job's folder. Launches run in WORK, so the copies in PRIVATE stay out of the stack's config, as their
# originals in the user's home would.
WORK, PRIVATE, CATALOG = "work", "private", "offers.csv"
LONGEST_SUBMISSION = 86400

# Leads the key of a workdir's copy if the same folder is mounted too, since the two obey different ignore rules.
AS_WORKDIR = "\0"


@dataclass(frozen=True, kw_only=True)
class Order:
    # A task file's name and text, or else a command.
    origin: str | None
    text: str | None = field(repr=False)
    fields: Mapping[str, str]
    envs: Mapping[str, str]
    secrets: Mapping[str, str] = field(repr=False)
    # For each local path as typed, its copy within the job's folder.
    copies: Mapping[str, str] = field(default_factory=dict)
    # For each stage: what its git workdir's ref meant, and what the policy said.
    commits: Sequence[str | None] = ()
    amendments: Sequence[Mapping[str, Mapping[str, str]]] = ()

    def pipeline(self) -> Pipeline:
        overrides = Overrides(self.fields, self.envs, self.secrets)
        if self.origin is None:
            task = reader.from_command(self.text, overrides, registry.names)
            found = Pipeline(task.name, (task,))
        else:
            found = reader.read_pipeline(self.text or "", self.origin, overrides, registry.names)
        return replace(found, tasks=tuple(map(with_password_secret, found.tasks)))

    def captured(self, stage: int, cluster: str) -> Task:
        def copy_of(key: str) -> str:
            return str(folder(cluster) / self.copies[key])

        asked = self.pipeline().tasks[stage]
        task = with_paths(asked, copy_of)
        if isinstance(asked.workdir, str) and AS_WORKDIR + asked.workdir in self.copies:
            return replace(task, workdir=copy_of(AS_WORKDIR + asked.workdir))
        if isinstance(task.workdir, GitSource):
            return replace(task, workdir=replace(task.workdir, ref=self.commits[stage]))
        return task


def with_paths(task: Task, moved: Callable[[str], str]) -> Task:
    """With every local path that it reads passed through `moved`."""

    def mount(source: str | Storage) -> str | Storage:
        if isinstance(source, str):
            return moved(source)
        if isinstance(source.source, tuple):
            return replace(source, source=tuple(map(moved, source.source)))
        return replace(source, source=moved(source.source)) if source.source and "://" not in source.source else source

    workdir = moved(task.workdir) if isinstance(task.workdir, str) else task.workdir
    return replace(task, workdir=workdir, file_mounts={place: mount(one) for place, one in task.file_mounts.items()})


def folder(cluster: str) -> Path:
    return home.location() / "managed" / "jobs" / cluster


def keep(cluster: str, order: Order, environment: Mapping[str, str]) -> None:
    home.folder("managed", "jobs", cluster, WORK)
    vault.seal(folder(cluster) / "order", vars(order))
    vault.seal(folder(cluster) / "environment", dict(environment))


def load(cluster: str) -> Order:
    return Order(**vault.unseal(folder(cluster) / "order"))


def environment(cluster: str) -> dict[str, str]:
    return dict(vault.unseal(folder(cluster) / "environment"))


def is_kept(cluster: str) -> bool:
    return (folder(cluster) / "order").exists()


def discard(cluster: str) -> None:
    (folder(cluster) / "order").unlink(missing_ok=True)
    # A copy keeps its original's modes, and nothing can be removed from a folder that is read-only.
    for parent, names, _ in os.walk(folder(cluster)):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                path.chmod(0o700)
    shutil.rmtree(folder(cluster), ignore_errors=True)


def discard_strays(open_clusters: Collection[str]) -> None:
    """Those of submissions that were killed halfway, which may hold private files."""
    for path in home.folder("managed", "jobs").iterdir():
        with suppress(OSError):
            if path.name not in open_clusters and time.time() > path.stat().st_mtime + LONGEST_SUBMISSION:
                discard(path.name)
