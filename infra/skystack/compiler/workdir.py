"""Which files of a stack's workdir count for its job. Their digest is taken at each update, and is in no stack file."""

import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from skystack.compiler import hashing, task_files
from skystack.compiler.project import FILE, ID_FILE, SETTINGS_FILE, Project
from skystack.compiler.spec import RuntimeSpec
from skystack.files import digests
from skystack.files.git import Repository
from skystack.files.listing import Listing, list_files
from skystack.files.tree import Tree, hash_listing

# What git, Pulumi, skystack, Python and the Finder write by themselves, in any folder.
BOOKKEEPING = re.compile(r"(^|/)(\.git|\.pulumi|\.skystack|__pycache__|\.DS_Store)(/|$)")
# These deploy a job, and are no part of it. Each may be a folder.
IN_PROJECT = (FILE, ID_FILE, SETTINGS_FILE, "infra/__main__.py", "infra/plugin")
IN_REPOSITORY = (".github", ".gitlab-ci.yml")
# Where the output of a plan or an update is usually sent. If it counted, each update would call for the next.
OUTPUT = re.compile(
    r".*\.(log|out|err)|((plan|apply|preview|pulumi|skystack)([-_.](plan|up|out|output|result))?|up|out|output)"
    r"\.(txt|md|json)"
)


@dataclass(frozen=True)
class WorkdirVersion:
    """Identifies the content of a workdir. Both fields are empty for a stack without one."""

    # The path as the spec has it, or a git workdir's URL.
    path: str = ""
    # Of the files that count, or a git workdir's commit.
    digest: str = ""

    @property
    def fingerprint(self) -> str:
        return hashing.fingerprint([self.path, self.digest])


def version(project: Project, runtime: RuntimeSpec, task: str) -> WorkdirVersion:
    """Returns the workdir's version now. `task` is the stack's task file, and a git workdir must be pinned."""
    if runtime.git:
        assert runtime.git.commit
        return WorkdirVersion(runtime.git.url, runtime.git.commit)
    if runtime.workdir:
        return WorkdirVersion(runtime.workdir, CountedFiles(project, runtime.workdir, task).digest())
    return WorkdirVersion()


class CountedFiles:
    """The files of a local workdir whose edits run the job again. The other files are still sent."""

    def __init__(self, project: Project, workdir: str, task: str | None) -> None:
        self.root = project.locate(workdir).resolve()
        self._project, self._repository = project, Repository.around(project.root)
        self._prefix = os.path.join(self.root, "")
        top = self._repository.top if self._repository else project.root
        paths = [
            *(project.root / name for name in (*IN_PROJECT, task) if name),
            *(top / name for name in IN_REPOSITORY),
        ]
        inside = (os.path.normpath(path) + "/" for path in paths)
        self._deploying = tuple(path for path in inside if path.startswith(self._prefix) and path != self._prefix)
        self._output_folders = {str(project.root), str(top)}

    def counts(self, name: str) -> bool:
        """Whether the file at this path within the workdir counts. It need not exist."""
        path = self._prefix + name
        if BOOKKEEPING.search(name) or (path + "/").startswith(self._deploying):
            return False
        folder, _, base = path.rpartition("/")
        if base.endswith((".yaml", ".yml")) and self._is_stack_or_task_file(Path(path)):
            return False
        if folder in self._output_folders and OUTPUT.fullmatch(base):
            return bool(self._repository and self._repository.tracks(path))
        return True

    def digest(self) -> str:
        found = self._listing()
        stat_digest = found.stat_digest()
        # The same folder may be a mount too, whose digest is cached under its own path.
        return digests.cached_tree_digest(
            found.root / ".git/workdir", stat_digest, lambda: hashing.tree_digest(hash_listing(found), None)
        )

    def tree(self) -> Tree:
        return hash_listing(self._listing())

    def _listing(self) -> Listing:
        found = list_files(self.root, is_workdir=True)
        return replace(found, items=[item for item in found.items if self.counts(item[0])])

    def _is_stack_or_task_file(self, path: Path) -> bool:
        folder = self._project.require_stack_folder()
        if path.parent == folder and hashing.STACK_FILE.fullmatch(path.name):
            return True
        # What a deleted file was cannot be told any more.
        is_deleted_task = path.parent == folder != self._project.root and not os.path.lexists(path)
        return is_deleted_task or (path.is_relative_to(folder) and path in self._tasks)

    @cached_property
    def _tasks(self) -> set[Path]:
        return set(task_files.in_stack_folder(self._project, self.root))
