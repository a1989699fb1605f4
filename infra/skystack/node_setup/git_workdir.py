"""A git workdir: fetched before anything is made, and sent to a node like a folder."""

from dataclasses import replace

from skystack.compiler.spec import GitWorkdir, RuntimeSpec
from skystack.files import checkouts
from skystack.files.workdir import Workdir
from skystack.system.reporting import Reporter
from skystack.task.model import GitSource, Task


def pinned(runtime: RuntimeSpec, task: Task, reporter: Reporter) -> RuntimeSpec:
    """With the commit that the ref means now. Only the task has the URL's login. Raises InputError."""
    if not (runtime.git and isinstance(task.workdir, GitSource)):
        return runtime
    commit = checkouts.fetch(task.workdir, reporter)
    reporter.note(f"The workdir is {runtime.git.url} at {commit[:12]}.")
    return replace(runtime, git=replace(runtime.git, commit=commit))


def checked_out(workdir: GitWorkdir) -> Workdir:
    assert workdir.commit
    return Workdir(checkouts.folder(GitSource(workdir.url, workdir.ref), workdir.commit), workdir.url, workdir.commit)
