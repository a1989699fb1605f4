"""Which of a checkout's files a project's stacks cover: tasks that were never compiled, and code beside the project."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

import skystack
from skystack.compiler.project import Project
from skystack.compiler.stackfile import StackFile
from skystack.errors import InputError
from skystack.review import plan_markdown, plan_text
from skystack.system.reporting import Reporter
from support.repositories import commit, git, write_file

TASK = "resources: {infra: local}\nrun: train\n"


def declare(**fields):
    write_file("stacks/dev.yaml", yaml.safe_dump({"resources": {"infra": "local"}, "run": "train"} | fields))
    skystack.compile("stacks/dev.yaml")


def spec():
    return StackFile(Path("stacks/Pulumi.dev.yaml")).spec


def planned():
    (stack,) = skystack.plan(base="HEAD").stacks
    return stack


def is_up_to_date():
    return not any(stack.changes for stack in skystack.compile(check=True))


class Warnings(Reporter):
    def __init__(self):
        self.seen = []

    def warn(self, text):
        self.seen.append(text)


@pytest.fixture
def project():
    git(".", "init", "-q")
    skystack.init(github=True)
    commit()


@pytest.fixture
def monorepo(monkeypatch):
    """Under the home, with the project in `deploy` and the code in `src`."""
    top = Path.home() / "repo"
    write_file(top / "src/train.py", "one")
    skystack.init(top / "deploy")
    git(".", "init", "-q", top)
    monkeypatch.chdir(top / "deploy")
    return top


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("name", "text", "is_missed"),
    [
        ("new.yaml", TASK, True),
        ("team/new.yml", TASK, True),
        ("Not a name.yaml", json.dumps({"run": "train"}), True),
        ("typo.yaml", "resources: {infra: local}\nrnu: train\n", True),
        ("broken.yaml", "run: [", True),
        ("pipeline.yaml", "name: both\n---\nrun: a\n---\nrun: b\n", True),
        ("quoted.yaml", "run: |\n  # skystack: no-stack\n  train\n", True),
        ("base.yaml", TASK + "# skystack: no-stack\n", False),
        ("windows.yaml", "\ufeff#skystack: no-stack (a base)\r\nrun: train\r\n", False),
        ("model.yaml", "name: gpt\nlayers: 12\nheads: 12\n", False),
        ("templates/chart.yaml", "{{ a }}: [", False),
        (".#new.yaml", TASK, False),
    ],
)
def test_a_task_that_was_never_compiled_is_in_both_plans_and_fails_the_check(name, text, is_missed):
    write_file(f"stacks/{name}", text)
    expected = (f"stacks/{name}",) if is_missed else ()
    for plan in skystack.plan(base="HEAD"), skystack.plan():
        assert (plan.uncompiled, plan.has_changes) == (expected, is_missed)
    assert is_up_to_date() != is_missed


@pytest.mark.usefixtures("project")
def test_a_task_counts_as_compiled_under_any_name_and_through_a_link():
    write_file("stacks/base.yaml", TASK)
    write_file("tasks/other.yaml", TASK)
    os.symlink("../tasks/other.yaml", "stacks/linked.yaml")
    skystack.compile("stacks/base.yaml", cluster="prod")
    skystack.compile("tasks/other.yaml")
    assert (skystack.plan(base="HEAD").uncompiled, is_up_to_date()) == ((), True)
    # A stack of its name, which is compiled from another file, does not deploy it.
    write_file("stacks/prod.yaml", TASK)
    assert skystack.plan(base="HEAD").uncompiled == ("stacks/prod.yaml",)
    assert skystack.plan("other", base="HEAD").uncompiled == ()


@pytest.mark.usefixtures("project")
def test_the_commands_name_the_task_and_fail_until_it_is_compiled(user):
    user.cwd = Path.cwd()
    write_file("stacks/new.yaml", TASK)
    assert user.json("plan", "--base", "HEAD")["uncompiled"] == ["stacks/new.yaml"]
    assert "Never compiled: stacks/new.yaml" in user.sky("plan", "--strict", code=1).stdout
    assert "skystack compile stacks/new.yaml" in user.sky("compile", "--check", code=1).stderr
    with pytest.raises(InputError, match="yaml was never compiled"):
        skystack.apply("new")
    skystack.compile(reporter=(warnings := Warnings()))
    assert ["was never compiled" in text for text in warnings.seen] == [True]
    skystack.compile("stacks/new.yaml")
    user.sky("plan", "--base", "HEAD", "--strict")


@pytest.mark.usefixtures("project")
def test_the_names_of_uncompiled_tasks_stay_text_and_fit_a_comment():
    write_file("stacks/<img src=x>\n::error::@octocat.yaml", TASK)
    plan = skystack.plan(base="HEAD")
    assert "<code>stacks/&lt;img src=x&gt;\\n::error::@octocat.yaml</code>" in MarkdownIt().render(
        plan_markdown.render(plan)
    )
    assert "\n::" not in plan_text.render(plan)
    assert "and 4990 more tasks" in plan_markdown.render(replace(plan, uncompiled=plan.uncompiled * 5000))


def test_code_elsewhere_in_the_repository_is_reviewed_and_compiles_alike_in_every_checkout(
    monorepo, monkeypatch, tmp_path
):
    commit()
    declare(file_mounts={"~/src": "../src", "~/own": "~/repo/src"}, workdir="../src")
    assert [(mount.source, bool(mount.digest)) for mount in spec().runtime.mounts] == [
        ("~/repo/src", False),
        ("../src", True),
    ]
    assert [alert.subject for alert in planned().alerts] == ["~/repo/src"]
    declare(file_mounts={"~/src": "../src"}, workdir="../src")
    commit()
    write_file("../src/train.py", "two")
    assert (is_up_to_date(), planned().action) == (False, "stale")
    assert "~ ../src/train.py" in plan_text.render(skystack.plan(base="HEAD"))
    for clone in Path.home() / "ci/repo", tmp_path / "outside":
        git(".", "clone", "-q", monorepo, clone)
        monkeypatch.chdir(clone / "deploy")
        assert (is_up_to_date(), planned().action) == (True, "unchanged")


def test_a_home_that_is_a_repository_stays_private(monorepo):
    shutil.move(monorepo / ".git", Path.home())
    write_file(Path.home() / ".netrc", "password")
    declare(file_mounts={"~/.netrc": "../../.netrc"})
    assert [(mount.source, mount.digest) for mount in spec().runtime.mounts] == [("~/.netrc", None)]


@pytest.mark.parametrize("mend", [{"rerun": True}, {"envs": {"A": "1"}}])
def test_a_stack_file_of_the_release_keeps_its_hashes_until_its_job_runs_again(monorepo, monkeypatch, mend):
    with monkeypatch.context() as released:
        released.setattr(Project, "is_reviewed", lambda self, path: False)
        declare(file_mounts={"~/src": "../src"})
    commit()
    before = spec()
    assert before.runtime.mounts[0].source == "~/repo/src"
    skystack.compile(reporter=(warnings := Warnings()))
    assert (spec(), is_up_to_date(), planned().action) == (before, True, "unchanged")
    assert ["--rerun" in text for text in warnings.seen] == [True]
    write_file("../src/train.py", "two")
    assert (planned().action, planned().causes[0].files) == ("setup", ("~ ../src/train.py",))

    skystack.compile(cluster="dev", **mend)
    assert (spec().runtime.mounts[0].source, is_up_to_date()) == ("../src", True)
