"""A `workdir` that is a git repository. No error quotes the URL, which may hold a token."""

import re
from collections.abc import Mapping
from dataclasses import replace

from skystack.task.document import Value
from skystack.task.model import GitSource

FLAGS = {"git_url": "url", "git_ref": "ref"}
LOGIN = re.compile(r"(?<=://)([^/]*)@")
VARIABLE = re.compile(r"\$\{?(\w+)\}?")
HOST = r"(\w[\w.-]*|\[[0-9a-f:]+\])"
USER = r"(\w[\w.+-]*@)?"
# Any other form of URL could name a program for git to run, or hide a token.
URL = re.compile(
    rf"(https?|git)://{HOST}(:\d+)?/[^\s?#]+ | ssh://{USER}{HOST}(:\d+)?/[^\s?#]+ | {USER}{HOST}:(?![:-]|//)[^\s?#@]+"
    r"| (file://)?/[^\n?#]+",
    re.VERBOSE | re.IGNORECASE,
)
BAD_REF = re.compile(r"^$|^[-+/.]|[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|[/.]$")
TOKEN_ADVICE = "Export the token as GIT_TOKEN, which stays on this machine"


def read(value: Value) -> GitSource:
    given = value.fields(["url", "ref"], required=["url"])
    url, ref = given["url"].text(), given["ref"].text() if "ref" in given else None
    login = login_in(url)
    url = LOGIN.sub("", url, count=1) if login is not None else url
    # A variable may get its value only at launch.
    if not (URL.fullmatch(VARIABLE.sub("x", url)) or VARIABLE.match(url)):
        forms = "https://HOST/PATH, ssh://USER@HOST/PATH, USER@HOST:PATH or an absolute path"
        given["url"].fail(f"expected {forms}, without ? or #.")
    if ref is not None and BAD_REF.search(ref):
        given["ref"].fail(f"{ref!r} cannot be a branch, a tag or a commit.")
    return GitSource(url, ref, login or None)


def login_in(url: str) -> str | None:
    """Returns the USER or USER:PASSWORD in a web URL, if it has one."""
    found = LOGIN.search(url) if url.lower().startswith(("http://", "https://")) else None
    return found[1] if found else None


def with_flags(workdir: Value | None, flags: Mapping[str, Value], has_workdir_flag: bool) -> Value:
    """Returns the workdir with `--git-url` and `--git-ref` applied, which `flags` has under the fields' names."""
    first = next(iter(flags.values()))
    if has_workdir_flag:
        first.fail("cannot go with --workdir.")
    kept = workdir.entries() if workdir and workdir.is_map else {}
    if "url" not in flags and "url" not in kept:
        first.fail("needs --git-url, or a workdir with a url.")
    return replace(workdir if workdir and kept else first, content={**kept, **flags})


def check_login_not_from_envs(workdir: Value | None, envs: Mapping[str, object]) -> None:
    """Refuses a URL whose login comes from a variable, since variables go to the nodes and into a stack file."""
    url = workdir.entries().get("url") if workdir and workdir.is_map else None
    if url and isinstance(url.content, str):
        typed = login_in(url.content) or ""
        filled = (login_in(str(envs.get(name) or "")) for name in VARIABLE.findall(url.content))
        if envs.keys() & set(VARIABLE.findall(typed)) or any(filled):
            url.fail(f"takes its login from envs, which are stored in the clear. {TOKEN_ADVICE}.")
