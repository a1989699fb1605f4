"""Walks a folder, and applies the rules for ignored files, links, secret files and `.git`."""

import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter, methodcaller
from pathlib import Path

from skystack.errors import InputError
from skystack.files import git_copy, ignore
from skystack.files.digests import Item, stamp
from skystack.files.git import Repository
from skystack.files.ignore import GITIGNORE, SKYIGNORE, Rules
from skystack.files.links import Links
from skystack.files.secret_files import SecretFiles
from skystack.system import home
from skystack_agent.node import MOVED_PREFIX

# The placeholders that people commit in a folder whose data is not in git.
NOT_DATA = re.compile(r"(^|/)(\.git/.*|\.(git[a-z]+|skyignore|keep|DS_Store)|README[^/]*|[^/]*\.dvc)$")


_is_file = methodcaller("is_file", follow_symlinks=False)


def may_ignore_everything(root: Path) -> bool:
    """Whether a workdir lies within a repository that tracks none of its data."""
    repository = None if (root / SKYIGNORE).is_file() else Repository.around(root)
    if not repository or repository.top == root:
        return False
    return not any(repository.tracks(f"{root}/{name}") for name in os.listdir(root) if not NOT_DATA.search(name))


@dataclass(frozen=True)
class _Scope:
    """The rules that apply in a folder and below it."""

    rules: Rules
    # This repository's tracked files are sent whatever the rules say.
    repository: Repository | None = None
    # If so, git has applied the ignore files, and `rules` has only those that git cannot read.
    has_asked_git: bool = False
    # The folder is ignored, and is entered only for its tracked files.
    is_ignored: bool = False
    is_behind_link: bool = False


class Walk:
    def __init__(self, root: Path, is_workdir: bool, copy_all: bool) -> None:
        self.items: list[Item] = []
        self.elsewhere: dict[str, str] = {}
        self.withheld: list[str] = []
        self._root, self._is_workdir, self._copy_all = root, is_workdir, copy_all
        self._links = None if is_workdir or copy_all else Links(root)
        self._secrets = None if copy_all else SecretFiles()
        # skystack's home holds keys, and the very nodes that are being copied to. Those that have moved go by name.
        self._left_out = {str(home.location().resolve())}
        self._ignored_by_git: set[str] = set()
        self._ignored: list[str] = []

    def run(self, mode: int) -> None:
        scope = self._first_scope()
        self.items.append(("", mode, ""))
        self._enter(str(self._root), "", scope)
        # A workdir's own rules may well leave nothing. Those of a repository above it do so by accident.
        if not self._is_workdir or (scope.repository and scope.repository.top != self._root):
            self._refuse_if_empty(scope.rules.file_name)

    def _first_scope(self) -> _Scope:
        root = self._root
        if self._copy_all:
            return _Scope(Rules(""))
        if (root / SKYIGNORE).is_file():
            return _Scope(Rules(SKYIGNORE))
        rules, repository = Rules(GITIGNORE), Repository.around(root)
        if not repository:
            return _Scope(rules.extended("", root / ".git/info/exclude"))
        if not self._is_workdir:
            is_top = repository.top == root
            return _Scope(rules.extended("", repository.common_dir / "info/exclude") if is_top else rules, repository)
        parts = root.relative_to(repository.top).parts
        if repository.ignores(root):
            # git sees nothing here, yet the user has named it. A rule such as `.env` must still hold.
            files = [*repository.exclude_files(), *repository.gitignores_above(root)]
            return _Scope(Rules.inherited(files, parts), repository)
        self._ignored_by_git = repository.ignored_in(root)
        unread = [file for file in repository.gitignores_above(root) if not ignore.git_can_read(file)]
        return _Scope(Rules.inherited(unread, parts) if unread else rules, repository, has_asked_git=True)

    def _enter(self, folder: str, prefix: str, scope: _Scope) -> None:
        with os.scandir(folder) as listing:
            children = sorted(listing, key=attrgetter("name"))
        names = [child.name for child in children]
        if not "".join(names).isascii():
            children.sort(key=lambda child: os.fsencode(child.name))
        # A `.git` file may lead to a folder beside it, such as `.bare`, whose config has the logins.
        if ".git" in names and not self._copy_all and (repository := Repository.at(Path(folder))):
            self._left_out.add(str(repository.common_dir))
        if ".git" in names and prefix and scope.rules.file_name == GITIGNORE:
            scope = self._nested_scope(Path(folder), scope)
        if scope.rules.file_name in names:
            file = Path(folder, scope.rules.file_name)
            if not (scope.has_asked_git and ignore.git_can_read(file)):
                scope = replace(scope, rules=scope.rules.extended(prefix, file))
        rules, ignored_by_git, copy_all = scope.rules, self._ignored_by_git, self._copy_all
        has_rules = scope.is_ignored or scope.is_behind_link or rules.files
        for are_files, group in groupby(children, _is_file):
            run = list(group)
            if are_files and not has_rules and self._add_plain_files(run, prefix):
                continue
            for child in run:
                name, within = prefix + child.name, scope
                if child.name == ".git" and not copy_all:
                    self._add_git(Path(folder), name, rules)
                    continue
                if ignored_by_git and child.path in ignored_by_git:
                    self._ignored.append(name)
                    continue
                if scope.is_ignored or (rules.files and rules.ignores(name, child.is_dir(follow_symlinks=False))):
                    if not (scope.repository and scope.repository.tracks(child.path)):
                        self._ignored.append(name)
                        continue
                    within = replace(scope, is_ignored=True)
                try:
                    self._add(child.path, name, within)
                except FileNotFoundError:
                    # An editor's scratch file, gone since the listing.
                    continue

    def _add_plain_files(self, files: list[os.DirEntry[str]], prefix: str) -> bool:
        """Adds all of these files at once, in half the time. If one needs a closer look, adds none and says so."""
        names, paths = list(map(attrgetter("name"), files)), list(map(attrgetter("path"), files))
        if ".git" in names or not self._ignored_by_git.isdisjoint(paths if self._ignored_by_git else ()):
            return False
        try:
            infos = list(map(os.lstat, paths))
        except FileNotFoundError:
            return False
        modes = list(map(attrgetter("st_mode"), infos))
        if not all(map(stat.S_ISREG, set(modes))) or (self._secrets and self._secrets.may_include(names, infos)):
            return False
        self.items += zip(map(prefix.__add__, names), modes, map(stamp, infos), strict=True)
        return True

    def _nested_scope(self, folder: Path, outer: _Scope) -> _Scope:
        """Returns the scope for a submodule, or for another repository within the source."""
        repository = Repository.at(folder)
        if repository and self._is_workdir:
            self._ignored_by_git |= repository.ignored_in(folder)
            return _Scope(Rules(GITIGNORE), repository, has_asked_git=True)
        return replace(outer, repository=repository or outer.repository, has_asked_git=False)

    def _add(self, path: str, name: str, scope: _Scope) -> None:
        info = os.lstat(path)
        mode = info.st_mode
        if scope.is_behind_link and self._links:
            self._links.refuse_credential(name, path)
        if stat.S_ISREG(mode):
            if self._secrets and self._secrets.include(path, info):
                self.withheld.append(name)
            else:
                self.items.append((name, mode, stamp(info)))
        elif stat.S_ISLNK(mode):
            self._add_link(path, name, mode, scope)
        elif stat.S_ISDIR(mode) and path not in self._left_out and not os.path.basename(path).startswith(MOVED_PREFIX):
            self.items.append((name, mode, ""))
            self._enter(path, name + "/", scope)

    def _add_link(self, path: str, name: str, mode: int, scope: _Scope) -> None:
        # A rule such as `venv/` matches no link, and still says that the folder behind it is not wanted.
        if not self._links or (scope.rules.ignores(name, True) and os.path.isdir(path)):
            self.items.append((name, mode, os.readlink(path)))
        elif (target := self._links.target(name, path)).is_followed:
            self._add(target.path, name, replace(scope, is_behind_link=True))
        else:
            self.items.append((name, mode, target.path))

    def _add_git(self, folder: Path, name: str, rules: Rules) -> None:
        """Adds a `.git`. Rules can leave out only all of it or LFS's cache, since it needs every other part."""
        if rules.ignores(name, True) or rules.ignores(f"{name}/HEAD", False):
            return
        if not (repository := Repository.at(folder)):
            return
        secrets = self._secrets.within(folder) if self._secrets else []
        if held := next(filter(repository.has_content_of, secrets), None):
            self.withheld.append(f"{name} (it holds a copy of {os.path.relpath(held, folder)})")
            return
        layout = git_copy.layout(repository)
        if rules.ignores(f"{name}/lfs", True):
            layout = {part: path for part, path in layout.items() if part.partition("/")[0] != "lfs"}
        for part in sorted(layout, key=lambda part: os.fsencode(part).split(b"/")):
            path, full_name = layout[part], f"{name}/{part}" if part else name
            with suppress(FileNotFoundError):
                info = os.lstat(path)
                if stat.S_ISREG(info.st_mode):
                    self.items.append((full_name, info.st_mode, stamp(info)))
                    self.elsewhere[full_name] = path
                elif stat.S_ISLNK(info.st_mode):
                    self.items.append((full_name, info.st_mode, os.readlink(path)))
                elif stat.S_ISDIR(info.st_mode):
                    self.items.append((full_name, info.st_mode, ""))

    def _refuse_if_empty(self, rules_name: str) -> None:
        if any(not stat.S_ISDIR(mode) and not NOT_DATA.search(name) for name, mode, _ in self.items):
            return
        problem = f"{self._root} would arrive without its data"
        if ignored := next((name for name in self._ignored if not NOT_DATA.search(name)), None):
            file = self._root / SKYIGNORE
            if rules_name == SKYIGNORE:
                raise InputError(f"{problem}: {file} leaves out {ignored} and all the rest. Change its rules.")
            raise InputError(
                f"{problem}: git's ignore rules leave out {ignored} and all the rest. "
                f"To send it all, make an empty {file}, which replaces them."
            )
        if self.withheld and not self._is_workdir:
            raise InputError(f"{problem}: {self.withheld[0]} holds secrets. To send it, mount that file by name.")
