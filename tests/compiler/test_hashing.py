import os
import random
import subprocess
import time
from pathlib import Path

import pytest

import skystack
from skystack.compiler import compile as compiler
from skystack.compiler import hashing
from skystack.compiler.project import Project
from skystack.files import digests
from skystack.files.tree import scan
from skystack.system import home
from skystack.task.model import Overrides
from skystack_agent.wire import FILE


def make(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def names(**how):
    return [entry.name for entry in scan(Path(), **how).entries if entry.kind == FILE and "ignore" not in entry.name]


def digest():
    found = hashing.mount_digest(Path(), Path("stacks").resolve())
    assert found == hashing.tree_digest(scan(Path()), Path("stacks").resolve())
    return found


def settle():
    """Until the files are old enough to be cached."""
    changed = [path.lstat().st_ctime_ns for path in Path().rglob("*")]
    while not all(digests.has_settled(one, time.time_ns()) for one in changed):
        time.sleep(0.02)


def test_gitignore_files_nest_and_can_take_a_file_back():
    make({".gitignore": "*.log\n!keep.log\n/top\nbuild/", "sub/.gitignore": "!b.log\nmine", ".git/info/exclude": "x"})
    make(dict.fromkeys(["a.log", "keep.log", "top", "build/keep.log", "mine", "x"], ""))
    make(dict.fromkeys(["sub/a.log", "sub/b.log", "sub/top", "sub/mine", "sub/build"], ""))
    assert names() == ["keep.log", "mine", "sub/b.log", "sub/build", "sub/top"]


def test_ignore_files_are_read_as_git_reads_them():
    folders = ["", "a/", "a/b/", "b/a/", "a/b/c/"]
    make({folder + name: "" for folder in folders for name in ("x.py", "keep", "z", "[q]", "n1 ", "#h", "!e")})
    subprocess.run(["git", "init", "-q"], check=True)
    globs = r"* ** */ a a/ /a a/* a/** a/**/ **/a **/a/** a/**/z a/b *.py a/*.py **/b/*.py a**z ? ke?p a/keep".split()
    globs += [*r"[x-z] [!k]* []x].py [[:alpha:]] n[[:digit:]]* \[q] [q \ \#h #h \!e /".split(), "z  ", "n1\\ "]
    chance = random.Random(0)
    cases = [["*", "!*/", "!*.py"], ["a/**", "!a/keep"], ["a/**", "!a/**/", "!a/**/*.py"], *([g] for g in globs)]
    cases += [[chance.choice(["", "!"]) + glob for glob in chance.sample(globs, 4)] for _ in range(300)]
    for lines in cases:
        make({".gitignore": "\n".join(lines), "a/.gitignore": chance.choice(["", "", "!z", "/b/z"])})
        kept = subprocess.check_output(["git", "ls-files", "-zo", "--exclude-standard"], text=True).split("\0")
        # With a .skyignore, git is not asked.
        for folder in "", "a/":
            make({folder + ".skyignore": Path(folder + ".gitignore").read_text()})
        ours = {name for name in names(is_workdir=True) if not name.startswith(".git/")}
        assert ours == {name for name in kept if name and "ignore" not in name}, lines


def test_skyignore_replaces_gits_rules():
    make({".gitignore": "a", "a": "", "b": "", "sub/.skyignore": "c", "sub/c": "", "sub/b": ""})
    Path(".skyignore").write_bytes(b"\xef\xbb\xbfb\r\n")
    assert names() == ["a"]


def test_skystacks_own_home_is_never_part_of_a_tree(monkeypatch):
    monkeypatch.setenv("SKYSTACK_HOME", "own")
    make({"own/passphrase": "", "a": ""})
    assert names() == ["a"]


CHANGES = {
    "content": (True, lambda: make({"d/a": "2"})),
    "name": (True, lambda: os.rename("d/a", "d/b")),
    "exec bit": (True, lambda: os.chmod("d/a", 0o755)),
    "link target": (True, lambda: (os.unlink("link"), os.symlink("other", "link"))),
    "an empty file": (True, lambda: make({"e": ""})),
    "another project's stack file": (True, lambda: make({"d/Pulumi.dev.yaml": ""})),
    "mtime": (False, lambda: os.utime("d/a", (0, 0))),
    "umask": (False, lambda: os.chmod("d/a", 0o664)),
    "an empty folder": (False, lambda: os.mkdir("empty")),
    "an ignored file": (False, lambda: make({"cache/x.pyc": ""})),
    "a commit": (False, lambda: make({".git/HEAD": ""})),
    "a stack file": (False, lambda: make({"stacks/Pulumi.dev.yaml": ""})),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_trees_digest_changes_exactly_when_it_should(change):
    make({"d/a": "1", ".gitignore": "*.pyc"})
    os.symlink("d/a", "link")
    settle()
    before = digest()
    matters, apply = CHANGES[change]
    apply()
    settle()
    assert (digest() != before) == matters


def test_the_cache_spares_reading_and_is_not_fooled_by_the_same_size_and_mtime(monkeypatch):
    make({"a": "1"})
    info = os.stat("a")
    settle()
    before = digest()
    with monkeypatch.context() as patch:
        patch.setattr(digests, "open", None, raising=False)
        assert digest() == before
    make({"a": "2"})
    os.utime("a", ns=(info.st_atime_ns, info.st_mtime_ns))
    after = digest()
    assert after != before
    caches = list(home.folder("digests").iterdir())
    assert len(caches) == 2
    for cache in caches:
        cache.write_text("[damaged")
    assert digest() == after


def test_an_untouched_mount_is_not_gone_through_again_unless_the_project_is_another(monkeypatch):
    make({"a": "1", "stacks/Pulumi.dev.yaml": ""})
    settle()
    before = digest()
    with monkeypatch.context() as patch:
        patch.setattr(hashing, "hash_listing", None)
        assert digest() == before
    assert hashing.mount_digest(Path(), None) != before


def test_a_file_written_within_a_clock_tick_is_not_cached():
    assert not digests.has_settled(5 * 10**9 + 1, 5 * 10**9 + 10**6)
    assert not digests.has_settled(5 * 10**9, 6 * 10**9)
    assert digests.has_settled(5 * 10**9 + 1, 6 * 10**9)


def test_a_mount_that_fails_to_hash_equals_nothing(monkeypatch):
    make({"t.yaml": "file_mounts: {~/a: a}", "a": ""})

    def broken(_):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(hashing, "list_files", broken)
    task = compiler.load_task(Path("t.yaml"), None, Overrides())
    first, second = (compiler.compile_runtime(task, Project.around(Path()), Path()) for _ in range(2))
    assert first.mounts[0].digest != second.mounts[0].digest


def test_the_private_hash_depends_on_the_clusters_key():
    assert hashing.private_hash("one", {"A": "x"}, {}) != hashing.private_hash("two", {"A": "x"}, {})


def test_the_config_hash_of_format_1_never_changes():
    skystack.init()
    make({"data/a.txt": "one", "data/run.sh": "two"})
    os.chmod("data/run.sh", 0o755)
    os.symlink("a.txt", "data/link")
    resources = "{infra: local/r/z, accelerators: 'T4:2', disk_size: 50, ports: 80, labels: {a: b}}"
    make({"t.yaml": f"resources: {resources}\nenvs: {{A: é}}\nsetup: make\nfile_mounts: {{~/d: data}}\nrun: go"})
    assert skystack.compile("t.yaml")[0].config_hash == "v1-ec19742ae4c819bd51a76f01353d17e8"
