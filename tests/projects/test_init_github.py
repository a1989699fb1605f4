"""Which branch `init --github` applies, and what it says when the workflows are there already."""

import json
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

import skystack
from skystack.cli.projects import init
from skystack.errors import InputError
from support.repositories import git

APPLY = Path(".github/workflows/skystack-apply.yml")
COMMIT = "commit -q --allow-empty -m i"
FETCHED = ["init -q -b unborn", "remote add origin ORIGIN", "-c remote.origin.followRemoteHEAD=never fetch -q"]


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """Runs git commands in an empty folder. ORIGIN's default branch is develop, and it has a stale main."""
    origin, clone = tmp_path / "origin", tmp_path / "clone"
    origin.mkdir()
    clone.mkdir()
    for command in "init -q -b develop", COMMIT, "branch main", COMMIT:
        git(origin, *command.split())
    monkeypatch.chdir(clone)

    def run(*commands):
        for command in commands:
            git(".", *(origin.as_uri() if word == "ORIGIN" else word for word in command.split()))

    return run


def applied():
    # YAML reads `on` as true.
    return yaml.safe_load(APPLY.read_text())[True]["push"]["branches"]


def said(*flags):
    result = CliRunner().invoke(init, ["--github", *flags], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize(
    "commands",
    [
        ["init -q -b trunk", COMMIT, "checkout -qb feat"],
        ["init -q -b trunk", COMMIT, "checkout -q --orphan feat"],
        ["init -q -b trunk", COMMIT, "branch main"],
        ["init -q -b trunk", COMMIT, "checkout -q --detach", "branch -D trunk"],
        [*FETCHED, "checkout -q develop"],
        [*FETCHED, "checkout -q main", "remote rename origin upstream"],
        ["clone -q --single-branch -b main ORIGIN ."],
    ],
)
def test_an_unknown_default_branch_is_refused_before_anything_is_written(repository, commands):
    repository(*commands)
    with pytest.raises(InputError, match="--branch NAME"):
        skystack.init(github=True)
    assert [path.name for path in Path().iterdir()] == [".git"]
    skystack.init(github=True, branch="prod")
    assert applied() == ["prod"]


@pytest.mark.parametrize(
    ("commands", "branch"),
    [
        ([], "main"),
        (["init -q -b trunk"], "trunk"),
        (["init -q -b release/1", COMMIT, "tag release/1", "remote add origin ORIGIN"], "release/1"),
        (["init -q -b trunk", COMMIT, "checkout -q --detach"], "trunk"),
        (["clone -q ORIGIN .", "checkout -qb feat"], "develop"),
        ([*FETCHED, "checkout -q main", "remote set-head origin --auto"], "develop"),
    ],
)
def test_the_default_branch_of_origin_or_the_only_branch_is_applied(repository, commands, branch):
    repository(*commands)
    skystack.init(github=True)
    assert applied() == [branch]


def test_another_branch_is_not_claimed_for_a_workflow_that_was_kept():
    assert "Each push to develop is applied" in said("--branch", "develop")
    text = said("--branch", "prod")
    assert (applied(), "prod" in text.split(), "push to develop" in text) == (["develop"], False, True)
    assert f"Kept {APPLY}, which differs" in text
    APPLY.unlink()
    assert "Each push to prod is applied" in said("--branch", "prod")


def test_no_trust_script_is_printed_for_a_cloud_that_the_kept_workflows_do_not_use():
    said("--cloud", "azure")
    text = said("--cloud", "gcp")
    assert ("gcloud" in text, "do not sign in to gcp" in text, "run this again" in text) == (False, True, True)
    answer = json.loads(said("--cloud", "gcp", "--json"))
    assert (answer["written"], answer["trust"], str(APPLY) in answer["differing"]) == ([], None, True)


def test_a_flag_that_is_left_out_means_what_the_workflows_have(repository):
    repository("init -q -b trunk", COMMIT, "checkout -qb feat")
    said("--cloud", "azure", "--branch", "trunk", "--action", "acme/skystack@v1")
    Path(".github/skystack.yaml").write_text("policy: {allow_ports: false}")
    text = said()
    assert ("az ad app create" in text, "Each push to trunk" in text) == (True, True)
    assert ("Kept" in text, "submodule" in text) == (False, False)


@pytest.mark.parametrize("content", [b"", b"[", b"\xff", b"on: [push]\njobs: 3", b"on: {push: {branches: {}}}"])
def test_nothing_is_claimed_of_a_workflow_that_cannot_be_understood(content):
    said()
    APPLY.write_bytes(content)
    text = said()
    assert (f"Kept {APPLY}" in text, "push to" in text, APPLY.read_bytes()) == (True, False, content)
