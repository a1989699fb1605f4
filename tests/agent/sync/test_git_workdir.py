import os
import shutil
from pathlib import Path

import pytest

from skystack.errors import InputError, SkystackError
from skystack.files import checkouts
from skystack.system import home
from skystack.system.reporting import SILENT, Reporter
from skystack.task.model import GitSource
from support.git_server import TOKEN
from support.repositories import git

AS_SOMEBODY = "git -c user.name=j -c user.email=j@example.com"


def sync(node, source):
    commit = checkouts.fetch(source, SILENT)
    return node.sync_workdir(checkouts.folder(source, commit), source.url, commit)


def test_what_a_job_changed_or_committed_outlasts_new_commits(node, repository):
    reporter, warnings = Reporter(), []
    reporter.warn = warnings.append
    node.agent, source = node.connect(reporter), GitSource(str(repository.folder))
    repository.commit({"first": ""})
    repository.commit({".gitignore": "*.cfg", "patched.cfg": "1", "both": "1", "old": "1", "touched": "1"})
    sync(node, source)
    assert node.run("git status --short --branch; cat patched.cfg") == "## trunk...origin/trunk\n1"
    node.run("printf job | tee patched.cfg both new result; touch touched; git add result")
    own = node.run(f"{AS_SOMEBODY} commit -qm own; git switch -qc side; git rev-parse HEAD").strip()
    assert (sync(node, source), node.run("git branch --show-current; cat both"), warnings) == (0, "side\njob", [])

    latest = repository.commit({"both": "2", "new": "2", "old": None, "touched": "2"})
    sync(node, source)
    files = {path.name.split("-")[0]: path.read_text() for path in node.workdir.glob("[!.]*")}
    assert files == {
        **dict.fromkeys(["both", "new", "touched"], "2"),
        **dict.fromkeys(["both.kept", "new.kept", "patched.cfg", "result"], "job"),
        "first": "",
    }
    assert sum(" both.kept-" in warning for warning in warnings) == 1
    script = f"git rev-parse HEAD; git diff --name-only HEAD; git fsck; git log --oneline {own} | wc -l"
    assert node.run(script).split() == [latest, "patched.cfg", "2"]
    assert node.run(f"git branch --contains {own} | cut -d- -f1").split() == ["side", "trunk.kept"]


def test_fetched_history_packed_branches_and_the_index_outlast_a_sync(node, repository):
    source = GitSource(f"file://{repository.folder}")
    repository.commit({"a": "1"})
    repository.commit({"a": "2"})
    sync(node, source)
    node.run(f"git fetch -q --unshallow; touch own; git add own; {AS_SOMEBODY} commit -qm own; git gc -q")
    # As from another machine.
    shutil.rmtree(home.folder("git", "v1"))
    for _ in range(2):
        sync(node, source)
        assert node.run("git rev-list --count HEAD; git status --short") == "3\n"

    node.run("git gc -q")
    repository.commit({"a": "3"})
    sync(node, source)
    assert node.run("git rev-list --count --branches='trunk.kept-*'; cat a") == "3\n3"
    node.run("rm -rf .git")
    sync(node, source)
    assert node.run("git rev-list --count HEAD") == "1\n"


def test_each_kind_of_ref_is_found_and_a_missing_one_is_named(repository):
    first = repository.commit({"a": "1"})
    git(repository.folder, "tag", "--annotate", "--message", "one", "v1")
    git(repository.folder, "branch", "feature/x")
    git(repository.folder, "update-ref", "refs/pull/7/head", first)
    second, url = repository.commit({"a": "2"}), f"file://{repository.folder}"
    for ref in None, "trunk", "v1", "feature/x", "refs/pull/7/head", first, first[:8]:
        source, expected = GitSource(url, ref), second if ref in (None, "trunk") else first
        folder = checkouts.folder(source, checkouts.fetch(source, SILENT))
        assert (git(folder, "rev-parse", "HEAD"), git(folder, "status", "--short")) == (expected, ""), ref
    assert git(checkouts.folder(GitSource(url, "v1"), first), "describe") == "v1"
    for ref in "x", "v2", "abcdef12", "1" * 40:
        with pytest.raises(InputError, match=f"has no branch, tag or commit {ref}"):
            checkouts.fetch(GitSource(url, ref), SILENT)

    for checkout in home.folder("git", "v1").iterdir():
        os.utime(checkout, (0, 0))
    assert (checkouts.folder(GitSource(url), first) / "a").read_text() == "1"
    assert len(list(home.folder("git", "v1").iterdir())) == 1


def test_a_login_is_used_here_and_is_neither_stored_nor_sent_in_the_clear(repository, monkeypatch):
    commit = repository.commit({"a": "1"})
    with pytest.raises(SkystackError, match="A private repository needs"):
        checkouts.fetch(GitSource(repository.url), SILENT)
    assert checkouts.fetch(GitSource(repository.url, login=TOKEN), SILENT) == commit

    git(".", "config", "--global", "credential.helper", "store")
    monkeypatch.setenv("GIT_TOKEN", TOKEN)
    repository.logins.clear()
    with pytest.raises(SkystackError, match=r"sent to https://github\.com\. SKYSTACK_GIT_TOKEN_HOST"):
        checkouts.fetch(GitSource(repository.url), SILENT)
    host, plain_host = (url.split("/")[2] for url in (repository.url, repository.plain_url))
    for named, url in (host[:-1], repository.url), (plain_host, repository.plain_url):
        monkeypatch.setenv("SKYSTACK_GIT_TOKEN_HOST", named)
        with pytest.raises(SkystackError, match="GIT_TOKEN was not used"):
            checkouts.fetch(GitSource(url), SILENT)
    monkeypatch.setenv("SKYSTACK_GIT_TOKEN_HOST", host)
    assert repository.logins == []
    assert checkouts.fetch(GitSource(repository.url, "trunk"), SILENT) == commit
    assert [path for path in Path.home().rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()] == []

    monkeypatch.delenv("GIT_TOKEN")
    (Path.home() / ".git-credentials").write_text(repository.url.replace("://", f"://me:{TOKEN}@") + "\n")
    assert checkouts.fetch(GitSource(repository.url, commit), SILENT) == commit
