"""Which edits of a stack's workdir count for its job. The digest and `plan --base` must agree."""

import os
import shutil
from pathlib import Path

import pytest

import skystack
from skystack.compiler import workdir
from skystack.compiler.project import Project
from skystack.compiler.stackfile import StackFile
from skystack.review import plan_markdown, plan_text
from support.repositories import commit, git, write_file

TASK = "resources: {infra: local}\nworkdir: .\nsetup: install\nrun: train\n"


def version():
    spec = StackFile(Path("stacks/Pulumi.dev.yaml")).spec
    return workdir.version(Project.around(Path()), spec.runtime, spec.source.task)


def planned():
    (stack,) = skystack.plan("dev", base="HEAD").stacks
    return stack


@pytest.fixture(autouse=True)
def _project():
    git(".", "init", "-q")
    skystack.init(github=True)
    for name, text in {"dev.yaml": TASK, "train.py": "one", "plan.json": "[]", ".gitignore": "runs/"}.items():
        write_file(name, text)
    skystack.compile("dev.yaml")
    commit()


@pytest.mark.parametrize(
    ("name", "text", "mark"),
    [
        ("train.py", "two", "~"),
        ("train.py", None, "-"),
        ("new/module.py", "", "+"),
        ("requirements.txt", "torch", "+"),
        ("data/train.log", "", "+"),
        ("stacks/model.yaml", "layers: 12", "+"),
        ("infra/cluster.py", "", "+"),
        # It is committed, so it is no plan's output.
        ("plan.json", "[1]", "~"),
        ("dev.yaml", TASK + "# A comment\n", None),
        ("stacks/other.yaml", TASK, None),
        ("stacks/hello.yaml", None, None),
        ("stacks/Pulumi.other.yaml", "config: {}", None),
        (".github/workflows/skystack-plan.yml", "on: push", None),
        ("infra/project-id", "another", None),
        ("infra/__pycache__/cluster.pyc", "", None),
        ("state/.pulumi/stacks/skystack/dev.json", "{}", None),
        ("runs/1", "", None),
        ("gha-creds-0123456789abcdef.json", "{}", None),
        ("apply.log", "", None),
        ("nohup.out", "", None),
        ("plan.md", "", None),
        ("output_config.json", "{}", "+"),
    ],
)
def test_an_edit_counts_unless_it_is_of_the_deployment_or_its_output(name, text, mark):
    before = version()
    if text is None:
        os.remove(name)
    else:
        write_file(name, text)
    assert (version() != before) == bool(mark)
    stack = planned()
    assert [cause.files for cause in stack.causes] == ([(f"{mark} {name}",)] if mark else [])
    assert (stack.action, stack.ends_job, stack.may_run_setup) == ("job" if mark else "unchanged", *[bool(mark)] * 2)


def test_the_version_is_the_same_after_a_commit_and_in_a_clone_and_no_stack_file_holds_it(tmp_path, monkeypatch):
    write_file("train.py", "two")
    edited = version()
    assert [stack.changes for stack in skystack.compile(check=True)] == [()]
    commit()
    git(".", "clone", "-q", ".", tmp_path / "clone")
    monkeypatch.chdir(tmp_path / "clone")
    assert version() == edited
    Path("train.py").chmod(0o755)
    assert version() != edited


def test_the_path_counts_although_the_files_are_equal():
    write_file("a/train.py", "one")
    shutil.copytree("a", "b")
    skystack.compile("dev.yaml", overrides={"workdir": "a"})
    commit()
    before = version()
    skystack.compile("dev.yaml", overrides={"workdir": "b"})
    assert (version().digest, version() != before) == (before.digest, True)
    plan = skystack.plan(base="HEAD")
    assert "* workdir: a -> b" in plan_text.render(plan)
    for text in plan_text.render(plan), plan_markdown.render(plan):
        assert "runs the job, setup may run again" in text
        assert "first ends its earlier job" in text


def test_a_submodule_is_an_edit_only_when_its_commit_changes(monkeypatch):
    def commit_library(text):
        with monkeypatch.context() as inside:
            inside.chdir("library")
            write_file("module.py", text)
            commit()

    git(".", "init", "-q", "library")
    commit_library("one")
    commit()
    assert planned().action == "unchanged"
    commit_library("two")
    git(".", "add", "library")
    assert planned().causes[0].files == ("~ library",)
