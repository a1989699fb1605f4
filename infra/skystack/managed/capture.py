"""Copies what a job reads from this machine, so that later edits reach none of its attempts."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from skystack.compiler.project import Project, is_private
from skystack.errors import SkystackError
from skystack.files.tree import Tree, scan
from skystack.managed import order
from skystack.system import home
from skystack.task.model import Task
from skystack_agent.wire import FOLDER, LINK


def capture(cluster: str, tasks: Sequence[Task]) -> dict[str, str]:
    """Returns each local path's copy, within the job's folder."""
    project, root = Project.around(Path.cwd()), home.folder("managed", "jobs", cluster)
    copies: dict[str, str] = {}

    def copy(typed: str, is_workdir: bool = False) -> str:
        key = order.AS_WORKDIR + typed if is_workdir and typed in mounted else typed
        if key not in copies:
            stored = project.spec_path(typed, Path.cwd())
            source = project.locate(stored)
            place = order.PRIVATE if is_private(stored) else order.WORK
            copies[key] = f"{place}/{len(copies)}/{source.name or 'root'}"
            _copy(scan(source, is_workdir=is_workdir), root / copies[key])
        return typed

    mounted: set[str] = set()
    for task in tasks:
        order.with_paths(replace(task, workdir=None), copy)
    mounted.update(copies)
    for task in tasks:
        if isinstance(task.workdir, str):
            copy(task.workdir, is_workdir=True)
    if catalog := os.environ.get("SKYSTACK_CATALOG"):
        shutil.copyfile(os.path.expanduser(catalog), root / order.CATALOG)
    return copies


def _copy(tree: Tree, target: Path) -> None:
    target.parent.mkdir(parents=True)
    try:
        for entry in tree.entries:
            if entry.kind == FOLDER:
                (target / entry.name).mkdir()
            elif entry.kind == LINK:
                (target / entry.name).symlink_to(entry.token)
            else:
                shutil.copy2(tree.elsewhere.get(entry.name, tree.root / entry.name), target / entry.name)
        for entry in reversed(tree.entries):
            if entry.kind == FOLDER:
                (target / entry.name).chmod(entry.mode)
    except OSError as error:
        raise SkystackError(f"{tree.root} could not be copied for the job: {error}") from error
