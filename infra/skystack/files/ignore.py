"""Ignore rules in git's syntax, for where git cannot be asked: `.skyignore`, mounts, and folders outside a repository.

git carries no rule into a nested repository, reads no UTF-16, and may not be installed. pathspec lets a pattern match
all that lies below a folder, which drops files under an allow-list such as `*`, `!*/`, `!*.py`.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from skystack.errors import InputError
from skystack.task.input_files import read_text

SKYIGNORE, GITIGNORE = ".skyignore", ".gitignore"
TOKEN = re.compile(
    r"""(?P<folders>(?<![^/])\*\*+/) | (?P<everything>(?<![^/])\*\*+$) | (?P<star>\*+) | (?P<one>\?)
    | \[ (?P<negated>[!^])?+ (?P<members>\]?+ (?:\[:[a-z]+:\] | \\. | [^\]])*) \]
    | \\?+(?P<literal>.) | \\""",
    re.VERBOSE,
)
WILDCARDS = {"folders": "(?:.*/)?", "everything": ".+", "star": "[^/]*", "one": "[^/]"}
CLASSES = {"alpha": "a-zA-Z", "digit": "0-9", "alnum": "a-zA-Z0-9", "upper": "A-Z", "lower": "a-z"}
CLASSES |= {"xdigit": "0-9a-fA-F", "space": r"\s", "blank": r" \t", "punct": r"!-/:-@\[-`{-~"}


class Pattern(NamedTuple):
    regex: re.Pattern[str]
    ignores: bool
    folders_only: bool
    # It is matched against the last part of a name, at any depth.
    any_depth: bool


def _parse(line: str) -> Pattern | None:
    """Compiles one line. Returns None for a comment, a blank line and, as in git, a malformed pattern."""
    line = re.sub(r"(?<!\\) +$", "", line)
    glob = line.removeprefix("!").removesuffix("/")
    if not glob or line.startswith("#"):
        return None
    try:
        regex = re.compile(TOKEN.sub(_translate, glob.removeprefix("/")), re.DOTALL)
    except (re.error, KeyError):
        return None
    return Pattern(regex, not line.startswith("!"), line.endswith("/"), "/" not in glob)


def _translate(token: re.Match[str]) -> str:
    if token[0] in ("[", "\\"):
        raise re.error("unfinished")
    if token["literal"]:
        return re.escape(token["literal"])
    if token["members"] is None:
        return WILDCARDS[str(token.lastgroup)]
    members = re.sub(r"\[:([a-z]+):\]|\\?(.)", _member, token["members"])
    return f"(?!/)[^{members}]" if token["negated"] else f"(?!/)[{members}]"


def _member(match: re.Match[str]) -> str:
    return CLASSES[match[1]] if match[1] else "-" if match[0] == "-" else re.escape(match[2])


class RuleFile:
    """One file's patterns. The first that matches decides."""

    def __init__(self, prefix: str, patterns: list[Pattern]) -> None:
        self._start, self._patterns = len(prefix), patterns
        # Most names match no pattern, which two searches tell sooner than a hundred.
        self._matches_name, self._matches_path = (
            re.compile(
                "|".join(p.regex.pattern for p in patterns if p.any_depth is any_depth) or "(?!)", re.DOTALL
            ).fullmatch
            for any_depth in (True, False)
        )

    def ignores(self, name: str, is_folder: bool) -> bool | None:
        last = name.rfind("/") + 1
        if self._matches_name(name, last) or self._matches_path(name, self._start):
            for regex, ignores, folders_only, any_depth in self._patterns:
                if (is_folder or not folders_only) and regex.fullmatch(name, last if any_depth else self._start):
                    return ignores
        return None


@dataclass(frozen=True)
class Rules:
    """The ignore files that apply in a folder."""

    file_name: str
    # The deepest comes first, and the first with a matching pattern decides.
    files: tuple[RuleFile, ...] = ()

    @classmethod
    def inherited(cls, files: Sequence[Path], folders: Sequence[str]) -> "Rules":
        """Returns the rules of these files that name no path, and that match none of these folders' names."""
        patterns = [one for file in reversed(files) for one in _patterns(file) if one.any_depth]
        return cls(GITIGNORE, (RuleFile("", [one for one in patterns if not any(map(one.regex.fullmatch, folders))]),))

    def extended(self, prefix: str, file: Path) -> "Rules":
        patterns = _patterns(file)
        return Rules(self.file_name, (RuleFile(prefix, patterns), *self.files)) if patterns else self

    def ignores(self, name: str, is_folder: bool) -> bool:
        for file in self.files:
            if (is_ignored := file.ignores(name, is_folder)) is not None:
                return is_ignored
        return False


def git_can_read(file: Path) -> bool:
    """Whether git obeys this ignore file. It skips links, and misreads UTF-16 and lines that end in a lone CR."""
    return not file.is_symlink() and file.is_file() and not re.search(rb"\0|\r[^\n]", file.read_bytes())


def _patterns(file: Path) -> list[Pattern]:
    """Returns a file's patterns, last line first."""
    return list(filter(None, map(_parse, reversed(_lines(file))))) if os.path.isfile(file) else []


def _lines(file: Path) -> list[str]:
    try:
        # Spelled as file names are, also where the locale is not UTF-8.
        return os.fsdecode(read_text(file).encode()).split("\n")
    except InputError:
        # Git takes any bytes, and a comment in an old encoding is no reason to refuse.
        return os.fsdecode(file.read_bytes()).splitlines()
