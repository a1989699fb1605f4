import os
import random
import shutil
from pathlib import Path

import pytest

from skystack.cli import task_options
from skystack.compiler import hashing
from skystack.errors import InputError
from skystack.files import git as asking
from skystack.files.tree import scan
from skystack.managed import snapshot, submission
from skystack.provisioning import task_input
from skystack.system import home
from skystack.task import reader
from skystack.task.model import Overrides
from skystack_agent.wire import FILE, FOLDER, LINK
from support.repositories import committed, git, write


def names(root, kind=FILE, **how):
    found = (entry.name for entry in scan(Path(root), **how).entries if entry.kind == kind and entry.name)
    return " ".join(name for name in found if "/.git/" not in f"/{name}/" and not name.endswith("ignore"))


def workdir(root, kind=FILE):
    return names(root, kind, is_workdir=True)


def links(root):
    return {entry.name: entry.token for entry in scan(Path(root)).entries if entry.kind == LINK}


def task(text):
    return reader.read_pipeline(text, "task.yaml", Overrides(), lambda: ["local"]).tasks[0]


def give_as_secret_file(path):
    return task_options.collect({"secret": (), "secret_file": (Path(path),), "ports": ()})["secrets"]


@pytest.fixture
def repo():
    committed("repo", {".gitignore": ".env\n*.json\n*.log\nbuild/", "src/a.py": "", "src/conf.json": ""})
    write(Path.home(), {".config/git/ignore": "*.swp"})
    write("repo", {".git/info/exclude": "notes"})
    return write("repo", "src/.env src/new.py src/new.json src/a.swp src/notes src/logs/1.log src/build/deep/o")


def test_a_workdir_has_committed_files_and_obeys_the_parents_and_the_users_rules(repo):
    assert workdir(repo) == "src/a.py src/conf.json src/new.py"
    assert (workdir(repo / "src"), workdir(repo / "src", FOLDER)) == ("a.py conf.json new.py", "logs")


@pytest.mark.parametrize("version", [None, (2, 25)])
def test_a_workdir_is_what_git_lists_under_any_rules(version, monkeypatch):
    if version:
        monkeypatch.setattr(asking, "_version", lambda _: version)
    committed(".", "a/x.py b/a/z")
    write(".", " ".join(folder + name for folder in ("", "a/", "a/b/", "b/a/", "c/d/e/") for name in ("x.py", "z")))
    globs, chance = "* */ a a/ /a a/* a/** **/a a/b *.py z c/d e/ c/**/z b".split(), random.Random(0)
    for _ in range(60):
        lines = [chance.choice(["", "", "!"]) + glob for glob in chance.sample(globs, 3)]
        write(".", {".gitignore": "\n".join(lines)})
        for root in ".", "a":
            listed = git(root, "ls-files", "-co", "--exclude-standard").split()
            assert set(workdir(root).split()) == set(listed) - {".gitignore"}, lines


def test_worktrees_submodules_and_nested_repositories_each_have_their_own_rules(repo):
    committed("lib", {".gitignore": "*.o", "kept.o": "", "kept.json": ""})
    git(repo, "worktree", "add", "-q", "../tree")
    git("tree", "submodule", "add", "-q", os.path.abspath("lib"), "sub")
    shutil.copytree("lib", "tree/nested")
    shutil.copytree("lib", "tree/build/ignored")
    write("tree", "notes sub/new.o sub/new.c nested/new.o nested/a.swp")
    inner = "nested/kept.json nested/kept.o src/a.py src/conf.json sub/kept.json sub/kept.o sub/new.c"
    assert workdir("tree") == ".gitmodules " + inner


@pytest.mark.parametrize("rule", ["scratch/", "*", "/*", "scratch/**"])
def test_a_workdir_that_its_repository_ignores_arrives_without_what_other_rules_name(repo, rule):
    write(repo, {".gitignore": f".env\n{rule}", "scratch/try/.gitignore": "*.o"})
    write(repo, "scratch/try/a.py scratch/try/.env scratch/try/a.swp scratch/try/notes scratch/try/a.o")
    assert workdir(repo / "scratch/try") == "a.py"


def test_a_skyignore_replaces_gits_rules_also_for_committed_files_and_nested_repositories(repo):
    committed(repo / "nested", "a.py b.c")
    write(repo, {".skyignore": "*.py\nlogs\nbuild\n*.swp\nnotes\n.env"})
    assert workdir(repo) == "nested/b.c src/conf.json src/new.json"


@pytest.mark.parametrize(
    "save",
    [
        lambda file: file.write_bytes("*.txt\r\n*.pt\r\n".encode("utf-16")),
        lambda file: file.write_bytes(b"\xef\xbb\xbf*.txt\r\n*.pt\r\n"),
        lambda file: file.write_bytes(b"*.txt\r*.pt\r"),
        lambda file: file.symlink_to(write(Path.home(), {"rules": "*.txt\n*.pt"}) / "rules"),
    ],
    ids=["utf-16", "bom", "cr", "link"],
)
def test_a_gitignore_holds_however_it_was_saved(save):
    committed(".", "kept.txt src/a.py")
    write(".", "key.txt src/model.pt")
    save(Path(".gitignore"))
    assert (workdir("."), workdir("src")) == ("kept.txt src/a.py", "a.py")


def test_a_skyignore_can_leave_out_all_of_git_or_its_large_files_and_no_other_part(repo):
    def parts(rules):
        write(repo, {".skyignore": rules, ".git/lfs/objects/ab": ""})
        found = {entry.name for entry in scan(repo, is_workdir=True).entries}
        return [part for part in (".git", ".git/index", ".git/lfs") if part in found]

    assert parts(".git/") == parts(".git/*") == []
    assert parts("index\n.git/lfs") == [".git", ".git/index"]
    assert parts("") == [".git", ".git/index", ".git/lfs"]


def test_a_hooks_variables_do_not_redirect_git(repo, monkeypatch):
    other = committed("other", "b").absolute()
    for name, path in {"GIT_DIR": ".git", "GIT_INDEX_FILE": ".git/index", "GIT_WORK_TREE": ""}.items():
        monkeypatch.setenv(name, str(other / path))
    assert workdir(repo / "src") == "a.py conf.json new.py"


def test_a_repository_of_another_owner_is_read_and_nothing_that_it_configures_is_run(repo):
    # git's own switch for its tests, set past the filter on variables.
    write(
        Path.home().parent, {"bin/git": f'#!/bin/sh\nGIT_TEST_ASSUME_DIFFERENT_OWNER=1 exec {shutil.which("git")} "$@"'}
    )
    trace = Path("ran").absolute()
    write(repo, {".gitattributes": "* filter=own", "src/a.py": "edited"})
    for key in "core.fsmonitor", "filter.own.clean", "core.pager":
        git(repo, "config", key, f"touch {trace} #")
    (Path.home().parent / "bin/git").chmod(0o755)
    with pytest.raises(AssertionError, match="dubious ownership"):
        git(repo, "status")
    assert workdir(repo) == ".gitattributes src/a.py src/conf.json src/new.py"
    assert "src/conf.json" in names(repo)
    assert not trace.exists()


def test_without_git_only_a_repository_is_refused_and_the_remedy_works(repo, monkeypatch):
    write("plain", {".gitignore": "b", "a": "", "b": ""})
    monkeypatch.setenv("PATH", "/nowhere")
    assert workdir("plain") == "a"
    with pytest.raises(InputError, match=r"git is not on PATH.*\.skyignore to the source that lists \.git"):
        workdir(repo)
    write(repo, {".skyignore": ".git\nsrc/*\n!a.py"})
    assert workdir(repo) == "src/a.py"


def test_a_damaged_repository_is_refused_with_gits_words(repo):
    write(repo, {".git/index": "damaged" * 9})
    with pytest.raises(InputError, match=r"git failed in the repository .*repo: .*index"):
        workdir(repo)


def test_a_mount_obeys_only_its_own_rules_and_keeps_committed_files():
    committed(".", {".gitignore": "data\n*.csv", "data/.gitignore": "tmp/", "data/tmp/sample": ""})
    write(".", "data/train.csv data/a.swp data/tmp/junk")
    before = hashing.mount_digest(Path("data"), None)
    write(Path.home(), {".config/git/ignore": "*.swp"})
    assert names("data") == "a.swp tmp/sample train.csv"
    assert hashing.mount_digest(Path("data"), None) == before


@pytest.mark.parametrize(
    "use",
    ["file_mounts: {~/d: data}", "file_mounts: {~/d: ~/data}", "file_mounts: {/d: {name: abc, source: data}}"],
)
def test_a_mount_whose_data_is_all_ignored_is_refused_before_anything_is_made(use):
    root = Path.home() / "data" if "~/data" in use else Path("data")
    write(root, {".gitignore": "*\n!.gitignore\n!README.md", "README.md": "", "train.csv": "1"})
    with pytest.raises(
        InputError, match=r"without its data: git's ignore rules leave out train.csv.*empty .*skyignore"
    ):
        task_input.payload_of(task(use))
    write(root, {".skyignore": "*.csv"})
    with pytest.raises(InputError, match=r"\.skyignore leaves out train.csv"):
        task_input.payload_of(task(use))
    write(root, {".skyignore": ""})
    task_input.payload_of(task(use))
    assert names(root) == "README.md train.csv"


def test_a_workdir_that_git_empties_is_refused_and_an_empty_mount_is_not(repo):
    with pytest.raises(InputError, match=r"logs would arrive without its data: .* 1\.log"):
        task_input.payload_of(task("workdir: repo/src/logs"))
    assert names(write("out", {".gitignore": "*"})) == ""


def test_a_link_out_of_a_mount_brings_its_files_and_an_edit_behind_it_counts():
    write(".", "store/d.csv store/more/e.csv data/plain")
    targets = {"abs": Path("store/d.csv").absolute(), "rel": "../store/d.csv", "folder": "../store/more"}
    staying = {"inner": "plain", "python": "/usr/bin/env", "nodes": "/mnt/only-on-the-node"}
    for name, target in {**targets, **staying, "own": Path("data/plain").absolute(), "twice": "../store/more"}.items():
        Path("data", name).symlink_to(target)
    Path("store/more/back").symlink_to("../../data")
    assert names("data") == "abs folder/e.csv plain rel"
    assert links("data") == {**staying, "own": "plain", "twice": "folder", "folder/back": ".."}
    before = hashing.mount_digest(Path("data"), None)
    write(".", {"store/more/e.csv": "v2"})
    assert hashing.mount_digest(Path("data"), None) != before
    assert workdir("data") == "plain"


def test_a_model_in_hugging_faces_cache_can_be_mounted():
    model = write(Path.home() / ".cache/huggingface/hub/models--a--b", "blobs/1234 snapshots/abc/README.md")
    (model / "snapshots/abc/model.bin").symlink_to("../../blobs/1234")
    assert names(model / "snapshots/abc") == "README.md model.bin"


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("../../outside", "no link is followed out of .*repo/"),
        ("../detour", "no link is followed out of .*repo/"),
        ("../src/.env", "may hold a credential"),
        ("../src", r"src/\.env, which may hold a credential"),
        ("../.git/config", "may hold a credential"),
        ("..", "holds the mount itself"),
    ],
)
def test_no_link_is_followed_out_of_the_repository_or_to_a_credential(repo, target, cause):
    write(".", "outside repo/data/a")
    Path("repo/detour").symlink_to("../outside")
    Path("repo/data/link").symlink_to(target)
    with pytest.raises(InputError, match=f"data/link.*{cause}.*Name it in"):
        names("repo/data")
    write("repo/data", {".skyignore": "link"})
    assert names("repo/data") == "a"


def test_no_link_is_followed_into_the_rest_of_the_home_even_if_that_is_a_repository():
    committed(Path.home(), "data/a taxes.pdf")
    (Path.home() / "data/link").symlink_to("../taxes.pdf")
    with pytest.raises(InputError, match=r"no link is followed out of .*/data/"):
        names(Path.home() / "data")


def test_secret_files_and_logins_travel_only_when_mounted_by_name(monkeypatch):
    write("code", {"prod.cfg": "TOKEN=1", "a.py": "", ".skyignore": ""})
    write("code", "gha-creds-ef801c3bb35b52e5.json sub/gha-kubeconfig-ef801c3bb35b52e5 jwt")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", "code/jwt")
    assert give_as_secret_file("code/prod.cfg") == {"TOKEN": "1"}
    # As an editor saves it.
    os.replace(write(".", "draft") / "draft", "code/prod.cfg")
    write("data", "a")
    Path("data/link").symlink_to("../code/prod.cfg")
    assert (workdir("code"), names("code"), names("data")) == ("a.py", "a.py", "a")
    for name in "prod.cfg", "gha-creds-ef801c3bb35b52e5.json":
        assert [entry.kind for entry in scan(Path("code", name)).entries] == [FILE]
    with pytest.raises(InputError, match=r"holds secrets\. To send it, mount that file by name"):
        names("code/sub")


def test_a_managed_job_gets_the_files_that_a_launch_would_send(repo, monkeypatch):
    write(repo, {"prod.cfg": "TOKEN=CANARY", "data/a": ""})
    give_as_secret_file(repo / "prod.cfg")
    git(repo, "remote", "add", "origin", "https://me:CANARY@example.invalid/r.git")
    (repo / "data/link").symlink_to("../src/a.py")
    write(".", "gha-creds-1.json")
    expected = [scan(repo / "data"), scan(Path("gha-creds-1.json")), scan(repo, is_workdir=True)]
    copies = snapshot.capture_files("job", [task("workdir: repo\nfile_mounts: {/d: repo/data, /k: gha-creds-1.json}")])
    # A controller's machine need not have git.
    monkeypatch.setenv("PATH", "/nowhere")
    for (typed, copy), tree in zip(copies.items(), expected, strict=True):
        assert scan(submission.folder("job") / copy, is_workdir=typed == "repo").entries == tree.entries
    stored = [file for file in home.location().rglob("*") if file.is_file() and not file.is_symlink()]
    assert [file for file in stored if b"CANARY" in file.read_bytes()] == []


def test_a_managed_jobs_folder_that_is_both_workdir_and_mount_gets_the_rules_of_each():
    write("repo", "src/a.py src/data.csv")
    Path("repo/.gitignore").write_text("*.csv\n")
    git("repo", "init", "-q")
    copies = snapshot.capture_files("job", [task("workdir: repo/src\nfile_mounts: {/d: repo/src}")])
    found = {key: names(submission.folder("job") / copy) for key, copy in copies.items()}
    assert found == {"repo/src": "a.py data.csv", submission.AS_WORKDIR + "repo/src": "a.py"}
