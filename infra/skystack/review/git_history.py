"""What git knows of a project. Only commands that read objects are used: none runs a filter or writes the index."""

import hashlib
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from skystack.compiler.hashing import STACK_FILE
from skystack.compiler.workdir import CountedFiles
from skystack.errors import InputError
from skystack.files.git import SETTINGS, environment, find_root
from skystack.files.tree import scan
from skystack_agent.wire import FOLDER, LINK

LINK_MODE, EXECUTABLE_MODE, FILE_MODE = "120000", "100755", "100644"
SUBMODULE_MODE = b"160000"


def _git(folder: Path, *arguments: str, given: bytes = b"") -> bytes:
    try:
        command = ["git", *SETTINGS, "--literal-pathspecs", "-C", str(folder), *arguments]
        done = subprocess.run(command, input=given, capture_output=True, env=environment())
    except FileNotFoundError:
        raise InputError("This needs git, which is not on PATH.") from None
    if done.returncode:
        raise InputError(f"git {arguments[0]}: {done.stderr.decode(errors='replace').strip().removeprefix('fatal: ')}")
    return done.stdout


class GitHistory:
    def __init__(self, folder: Path) -> None:
        if (top := find_root(folder)) is None:
            raise InputError(f"{folder} is not in a git repository.")
        self.top = top

    def fork_point(self, ref: str) -> str:
        """As in a pull request, what the ref has gained since is no part of the change."""
        try:
            commit = _git(self.top, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").decode().strip()
        except InputError as error:
            raise InputError(f"--base: {ref} is no commit here. A shallow clone must fetch it. {error}") from None
        try:
            return _git(self.top, "merge-base", commit, "HEAD").decode().strip()
        except InputError:
            # A shallow clone has no history to find it in.
            return commit

    def listing(self, commit: str, path: Path) -> dict[Path, tuple[str, str]]:
        """The mode and the object of each file at or below a path."""
        lines = _git(self.top, "ls-tree", "-r", "-z", commit, *self._only(path)).split(b"\0")
        entries = (os.fsdecode(line).split("\t", 1) for line in lines if line)
        return {self.top / name: (about.split()[0], about.split()[2]) for about, name in entries if " blob " in about}

    def read(self, objects: Sequence[str]) -> list[bytes]:
        output = _git(self.top, "cat-file", "--batch", given="".join(f"{name}\n" for name in objects).encode())
        found, start = [], 0
        for name in objects:
            end = output.index(b"\n", start)
            if not (size := output[start:end].rpartition(b" ")[2]).isdigit():
                raise InputError(f"This clone lacks the object {name}. Clone it without a filter.")
            found.append(output[end + 1 : end + 1 + int(size)])
            start = end + 2 + int(size)
        return found

    def has_held(self, path: Path, text: str, since: int) -> bool:
        """Whether the checked-out history has had this file after that moment, or at any time with this text in it."""
        within = "--full-history", "HEAD", *self._only(path)
        try:
            last = _git(self.top, "rev-list", "-1", "--timestamp", *within).split()
            if not last or not text or int(last[0]) >= since:
                return bool(last)
            return bool(_git(self.top, "log", "-1", "--format=%H", "--no-textconv", f"-S{text}", *within))
        except InputError:
            return False

    def changed_files(self, commit: str, source: Path, root: Path, workdir: CountedFiles | None = None) -> list[str]:
        """Those at or below `source` that a node would get, relative to `root`, each led by +, - or ~.

        Of a `workdir`, only those that count for its job.
        """
        source = Path(os.path.realpath(source))
        if not source.is_relative_to(self.top):
            return []
        before, marks = self.listing(commit, source), {}
        submodules = _submodules(_git(self.top, "ls-tree", "-r", "-z", commit, *self._only(source)), self.top)
        tree = (workdir.tree() if workdir else scan(source)) if source.exists() else None
        for entry in tree.entries if tree else ():
            path = source / entry.name
            if entry.kind == FOLDER or ".git" in path.relative_to(self.top).parts or submodules.keys() & path.parents:
                continue
            mode = LINK_MODE if entry.kind == LINK else EXECUTABLE_MODE if entry.mode & 0o100 else FILE_MODE
            if path not in before:
                marks[path] = "+"
            elif before[path] != (mode, _object_name(path, mode, "sha1" if len(commit) == 40 else "sha256")):
                marks[path] = "~"
        marks |= {path: "-" for path in before if not os.path.lexists(path)}
        # The commit has none of a submodule's files, only the id of its commit.
        staged = _submodules(_git(self.top, "ls-files", "--stage", "-z", *self._only(source)), self.top)
        marks |= {path: "~" for path in {*submodules, *staged} if submodules.get(path) != staged.get(path)}
        counted = [path for path in sorted(marks) if not STACK_FILE.fullmatch(path.name)]
        if workdir:
            counted = [path for path in counted if workdir.counts(os.path.relpath(path, source))]
        return [f"{marks[path]} {os.path.relpath(path, root)}" for path in counted]

    def _only(self, path: Path) -> tuple[str, str]:
        return "--", os.path.relpath(path, self.top)


def _submodules(listing: bytes, top: Path) -> dict[Path, str]:
    """The commit of each submodule in the output of `ls-tree` or of `ls-files --stage`."""
    entries = (os.fsdecode(line).split("\t", 1) for line in listing.split(b"\0") if line.startswith(SUBMODULE_MODE))
    return {top / name: max(about.split(), key=len) for about, name in entries}


def _object_name(path: Path, mode: str, algorithm: str) -> str:
    if mode == LINK_MODE:
        target = os.readlink(os.fsencode(path))
        return hashlib.new(algorithm, b"blob %d\0%s" % (len(target), target)).hexdigest()
    with path.open("rb") as file:
        header = b"blob %d\0" % os.fstat(file.fileno()).st_size
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, header)).hexdigest()
