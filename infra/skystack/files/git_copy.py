"""The `.git` that a node gets: a repository of its own, which points to nothing on this machine and holds no login."""

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from skystack.files import git
from skystack.files.git import Repository
from skystack.system import home

# Raise it whenever a cleaned file would come out differently.
FORMAT = 1
# What a linked worktree shares with its repository. Of LFS and git-annex only the data, since both also keep logins.
SHARED = ("hooks", "info", "logs", "objects", "packed-refs", "refs", "shallow", "lfs/objects", "annex/objects")
# The rest of git's own state. Any other name may be a key, a credential store, an included config or an editor's
# backup of one. `worktrees` leads back to this machine, and each submodule gets a `.git` folder of its own.
STATE = re.compile(r"[A-Z_]+|index|sharedindex\.\w+|description|rebase-(apply|merge)|sequencer")
# A token can hide in any header, helper, alias or command, so only these settings travel.
SETTING = re.compile(
    r"""core\.(repositoryformatversion|filemode|logallrefupdates|symlinks|autocrlf|eol|sparsecheckout(cone)?)
    | extensions\.(?!worktreeconfig|refstorage|relativeworktrees).* | index\.sparse | user\.(name|email)
    | remote\..*\.(url|pushurl|fetch|push|tagopt|promisor|partialclonefilter)
    | branch\..*\.(remote|pushremote|merge|rebase) | submodule\.(active|.*\.(url|active|branch))
    | lfs\.repositoryformatversion | filter\.lfs\.(clean|smudge|process|required)""",
    re.VERBOSE,
)
# On the web even a user's name may be a token. Elsewhere, as in ssh://git@host, only a password is secret.
LOGIN = re.compile(rb"(?<=://)[^/\s:@]*:(?!\d+/)\S*@|(?:(?<=http://)|(?<=https://))[^/\s]*@", re.IGNORECASE)
QUERY = re.compile(rb"(://[^\s?]*)\?[^\s\"]*")


def layout(repository: Repository) -> dict[str, str]:
    """Returns the path on this machine for each name within the copy. The copy itself is ""."""
    own, common = repository.git_dir, repository.common_dir
    found = {"": str(own)}
    for store in _alternate_stores(common / "objects", set()):
        for name in os.listdir(store):
            if len(name) == 2 or name == "pack":
                _add(found, f"objects/{name}", f"{store}/{name}")
    shared = [(name, folder) for folder in dict.fromkeys([common, own]) for name in SHARED]
    for name, folder in *shared, *((name, own) for name in os.listdir(own) if STATE.fullmatch(name)):
        if os.path.exists(path := os.path.realpath(folder / name)):
            found.setdefault(os.path.dirname(name), os.path.dirname(path))
            _add(found, name, path)
    found.pop("objects/info/alternates", None)
    for name, path in found.items():
        if name == "FETCH_HEAD" or name.startswith("logs/"):
            found[name] = _log_without_logins(path)
    if (common / "reftable").is_dir():
        found.pop("refs/heads", None)
        found |= _refs_as_files(repository)
    configs = [file for file in (common / "config", own / "config.worktree") if file.is_file()]
    found["config"] = _cached_clean_copy(
        b"\0".join(map(Path.read_bytes, configs)), lambda _: _config(repository, configs)
    )
    return found


def _add(found: dict[str, str], name: str, path: str, is_folder: bool | None = None) -> None:
    found[name] = path
    if os.path.isdir(path) if is_folder is None else is_folder:
        # A `git gc` may be removing it.
        with suppress(FileNotFoundError), os.scandir(path) as children:
            for child in children:
                if not child.name.endswith(".lock"):
                    _add(found, f"{name}/{child.name}", child.path, child.is_dir(follow_symlinks=False))


def _alternate_stores(objects: Path, seen: set[Path]) -> set[Path]:
    """Returns the object stores of other repositories that this one uses, as after `git clone --reference`."""
    with suppress(FileNotFoundError):
        for line in os.fsdecode((objects / "info/alternates").read_bytes()).splitlines():
            if line and (store := (objects / line).resolve()).is_dir() and store not in seen:
                seen.add(store)
                _alternate_stores(store, seen)
    return seen


def _log_without_logins(path: str) -> str:
    """Returns the path of a log, or of a copy without logins. `git pull URL` logs its arguments as typed."""
    with suppress(FileNotFoundError, IsADirectoryError), open(path, "rb") as file:
        if b"://" in (content := file.read()) and _without_logins(content) != content:
            return _cached_clean_copy(content, _without_logins)
    return path


def _refs_as_files(repository: Repository) -> dict[str, str]:
    """Returns a reftable's refs as plain files, which can be cleaned of logins, merged, and read by an old git."""
    branch = repository.run("symbolic-ref", "--quiet", "HEAD")
    head = b"ref: " + branch if branch else repository.run("rev-parse", "HEAD")
    refs = repository.run("for-each-ref", "--format=%(objectname) %(refname)")
    return {"HEAD": _cached_clean_copy(head, _without_logins), "packed-refs": _cached_clean_copy(refs, _without_logins)}


def _config(repository: Repository, files: list[Path]) -> bytes:
    lines = []
    for file in files:
        listing = git.run(repository.top, f"--git-dir={os.devnull}", "config", "--file", str(file), "--list", "-z")
        for setting in os.fsdecode(listing).split("\0")[:-1]:
            key, has_value, value = setting.partition("\n")
            if SETTING.fullmatch(key):
                section, *middle, name = key.split(".")
                header = f"{section} {_quoted('.'.join(middle))}" if middle else section
                lines.append(f"[{header}]\n\t{name} = {_quoted(value) if has_value else 'true'}\n")
    return _without_logins(os.fsencode("".join(lines)))


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", r"\n") + '"'


def _without_logins(content: bytes) -> bytes:
    return QUERY.sub(rb"\1", LOGIN.sub(b"", content))


def _cached_clean_copy(original: bytes, clean: Callable[[bytes], bytes]) -> str:
    """Returns the path of the cleaned file. It is written once, so that the next sync finds it unchanged."""
    file = home.folder("git-files", f"v{FORMAT}") / hashlib.sha256(original).hexdigest()
    if not file.exists():
        home.write_atomically(file, clean(original), 0o644)
    return str(file)
