"""The `.git` of a local workdir, and secret files, as a real node gets them."""

import os
from pathlib import Path

import pytest

from skystack.files import secret_files
from skystack.files.listing import list_files
from skystack.files.workdir import Workdir
from support.repositories import committed, git, write
from support.waiting import eventually


def sync(node, root):
    return node.sync_workdir(Path(root), "source")


def holding(folder, text):
    return [str(file) for file in folder.rglob("*") if file.is_file() and text.encode() in file.read_bytes()]


@pytest.fixture
def repo():
    committed("lib", "lib.c")
    committed("repo", {".gitignore": "*.idx\n*.pack\nlogs/\nconfig\nindex", "a.py": ""})
    git("repo", "submodule", "add", "-q", os.path.abspath("lib"), "sub")
    git("repo", "commit", "-qm", "Second")
    git("repo", "gc", "-q")
    return Path("repo")


@pytest.mark.parametrize("skyignore", [False, True])
def test_it_arrives_whole_and_without_a_token(node, repo, skyignore):
    url = "https://me:CANARY@example.invalid/r.git"
    settings = {
        "remote.origin.url": url,
        "remote.origin.pushurl": "https://CANARY@example.invalid/r.git?private_token=CANARY",
        "remote.ssh.url": "ssh://git@example.invalid:22/r.git",
        "remote.slash.url": "https://me:CANARY/1@example.invalid/r.git",
        f"remote.{url}.promisor": "false",
        "branch.main.remote": url,
        "http.https://github.com/.extraheader": "AUTHORIZATION: basic CANARY",
        "credential.helper": "!echo password=CANARY",
        "url.https://CANARY@github.com/.insteadOf": "https://github.com/",
        "include.path": "more",
        "user.name": 'Zoë "Z" \\ #1',
    }
    for folder in repo, repo / "sub":
        for key, value in settings.items():
            git(folder, "config", key, value)
    git(repo, "update-ref", "-m", f"pull {url}: Fast-forward", "refs/heads/pulled", "HEAD")
    write(repo, {".git/more": "[http]\nextraheader = CANARY", ".git/FETCH_HEAD": f"{'0' * 40}\t\t{url}\n"})
    write(repo, {".git/git-crypt/keys/default": "CANARY", ".git/lfs/logs/1": url, ".git/lfs/objects/ab": "weights"})
    if skyignore:
        write(repo, {".skyignore": (repo / ".gitignore").read_text() + "\n.skyignore"})
    sync(node, repo)

    assert holding(node.workdir, "CANARY") == []
    assert (node.workdir / ".git/lfs/objects/ab").read_text() == "weights"
    for words in ["log", "--oneline"], ["submodule", "status"], ["status", "-suno"], ["config", "user.name"]:
        assert git(node.workdir, *words) == git(repo, *words)
    git(node.workdir, "fsck", "--full")
    assert git(node.workdir / "sub", "remote", "get-url", "origin") == "https://example.invalid/r.git"
    assert git(node.workdir, "remote", "get-url", "ssh") == settings["remote.ssh.url"]
    assert git(repo, "config", "remote.origin.url") == url
    sync(node, repo)
    eventually(lambda: list_files(repo, is_workdir=True).stat_digest())
    assert sync(node, repo) == 0


@pytest.mark.parametrize("kind", ["worktree", "submodule", "link", "shared clone"])
def test_one_that_points_elsewhere_arrives_as_a_repository_of_its_own(node, repo, kind):
    source = Path("source")
    if kind == "worktree":
        git(repo, "worktree", "add", "-qb", "topic", "../source")
        git(source, "commit", "--allow-empty", "-qm", "On the topic")
        write(repo, {".git/MERGE_HEAD": git(repo, "rev-parse", "HEAD")})
    elif kind == "submodule":
        source = repo / "sub"
    elif kind == "link":
        committed(source, "a")
        (source / ".git").rename("apart")
        (source / ".git").symlink_to(Path("apart").absolute())
    else:
        git(".", "clone", "-q", "--shared", "repo", "source")
    before = git(source, "log", "--all", "--oneline"), git(source, "status", "-sb")
    sync(node, source)

    assert (git(node.workdir, "log", "--all", "--oneline"), git(node.workdir, "status", "-sb")) == before
    git(node.workdir, "commit", "--allow-empty", "-qm", "From the node")
    assert (git(source, "log", "--all", "--oneline"), git(source, "status", "-sb")) == before
    assert len(git(node.workdir, "log", "-1", "--format=%P").split()) == 1
    Path.cwd().rename(Path.cwd().with_name("away"))
    git(node.workdir, "fsck", "--full")


def test_what_the_release_sent_of_credentials_goes_at_the_next_sync(node, repo):
    git(repo / "sub", "config", "http.extraheader", "CANARY")
    git(repo, "config", "http.extraheader", "CANARY")
    write(repo, {"prod.cfg": "TOKEN=CANARY", "gha-creds-1.json": "CANARY"})
    node.agent.send_workdir(as_it_lies(repo))
    assert len(holding(node.workdir, "CANARY")) == 4
    secret_files.remember(repo / "prod.cfg")
    sync(node, repo)
    assert holding(node.workdir, "CANARY") == []
    assert git(node.workdir, "submodule", "status") == git(repo, "submodule", "status")


def test_it_stays_home_while_it_holds_a_copy_of_a_secret_file(node, repo):
    write(repo, {"prod.cfg": "TOKEN=CANARY"})
    secret_files.remember(repo / "prod.cfg")
    sync(node, repo)
    assert (node.workdir / ".git/HEAD").exists()
    git(repo, "stash", "-u")
    git(repo, "stash", "pop")
    sync(node, repo)
    assert not (node.workdir / ".git").exists()
    assert list_files(repo, is_workdir=True).withheld == [".git (it holds a copy of prod.cfg)", "prod.cfg"]


def test_a_repositorys_folder_under_another_name_does_not_travel_with_its_logins(node):
    committed("top", "a.py")
    git("top", "remote", "add", "origin", "https://me:CANARY@example.invalid/r.git")
    Path("top/.git").rename("top/.bare")
    Path("top/.git").write_text("gitdir: ./.bare\n")
    sync(node, "top")
    assert (holding(node.workdir, "CANARY"), git(node.workdir, "ls-files")) == ([], git("top", "ls-files"))


def test_a_worktree_or_a_moved_checkout_is_the_same_workdir(node):
    committed("main", "a.py old.py")
    git("main", "worktree", "add", "-q", "../branch")
    git("branch", "mv", "old.py", "new.py")
    for folder, expected in ("main", "old.py"), ("branch", "new.py"), ("moved", "old.py"):
        if folder == "moved":
            Path("main").rename("moved")
        node.sync_workdir(Path(folder), folder)
        assert sorted(os.listdir(node.workdir)) == [".git", "a.py", expected]


def as_it_lies(root):
    workdir = Workdir(root, "source")
    workdir._listing = list_files(root, copy_all=True), None
    return workdir


def test_a_mount_has_the_files_behind_its_links_and_loses_a_secret_file(node):
    write(".", {"store/d.csv": "v1", "data/prod.cfg": "TOKEN=1"})
    Path("data/d.csv").symlink_to("../store/d.csv")
    node.mount({"~/data": "data"})
    write(".", {"store/d.csv": "v2"})
    secret_files.remember(Path("data/prod.cfg"))
    node.mount({"~/data": "data", "~/by-name": "data/prod.cfg"})
    assert node.run("cat ~/data/* ~/by-name") == "v2TOKEN=1"
