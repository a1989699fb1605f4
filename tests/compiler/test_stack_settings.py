"""A stack's machines get their settings from the project file and the task, and a launch's from the user's too."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

import skystack
from skystack.clouds import config
from skystack.compiler import recompile
from skystack.compiler.compile import load_task
from skystack.compiler.policy import Policy
from skystack.compiler.project import SETTINGS_FILE, Project
from skystack.compiler.stack_settings import StackSettings
from skystack.compiler.stackfile import SPEC, StackFile
from skystack.errors import InputError
from skystack.system import home
from skystack.system.reporting import Reporter
from skystack.task.model import Overrides, Task
from support.aws_tasks import CATALOG

STACK = Path("stacks/Pulumi.dev.yaml")


class Heard(Reporter):
    def __init__(self):
        self.lines = []
        self.note = self.warn = self.lines.append


@pytest.fixture(autouse=True)
def _project(monkeypatch):
    Path("offers.csv").write_text(CATALOG)
    monkeypatch.setenv("SKYSTACK_CATALOG", "offers.csv")
    skystack.init()


def task(aws="{}"):
    Path("stacks/dev.yaml").write_text(f"resources: {{infra: aws, cpus: 2}}\nconfig:\n  aws: {aws}\n")
    return load_task(Path("stacks/dev.yaml"), None, Overrides())


def compiled(project="", aws="{}", **options):
    Path(SETTINGS_FILE).write_text(project)
    task(aws)
    skystack.compile("stacks/dev.yaml", **options)
    return StackFile(STACK).spec


def personal(text):
    (home.folder() / "config.yaml").write_text(text)


def test_a_personal_setting_is_named_and_ignored_and_one_that_shapes_nothing_is_not_named():
    personal("aws: {vpc_name: mine, ssh_ranges: 10.0.0.0/8, ssh_proxy_command: nc %h %p}")
    spec = compiled("aws: {ssh_ranges: 10.0.0.0/8}", reporter=(heard := Heard()))
    assert spec.machines.settings == ("ssh_ranges=10.0.0.0/8",)
    assert [line.partition(" from ")[0] for line in heard.lines] == ["dev ignores aws.vpc_name"]


def test_the_task_lies_over_the_project_file_and_a_programs_settings_over_both():
    shared = "aws: {vpc_name: lab, use_internal_ips: true, remote_identity: [{'prod*': trainer}]}"
    assert compiled(shared, "{vpc_name: own, use_internal_ips: false}").machines.settings == ("vpc_name=own",)
    found = StackSettings.read(Path(), "prod", task("{vpc_name: own}"), {"aws": {"vpc_name": "vpc-1"}}).of("aws")
    assert found == {"vpc_name": "vpc-1", "use_internal_ips": "true", "remote_identity": "trainer"}


def test_an_edit_of_the_project_file_makes_the_stack_stale_and_a_deleted_line_is_a_change():
    first = compiled("aws: {vpc_name: lab}")
    Path(SETTINGS_FILE).unlink()
    with pytest.raises(recompile.StaleError, match=f"{SETTINGS_FILE} no longer matches"):
        recompile.check_up_to_date(Project.around(Path.cwd()), "dev", first, Policy())
    assert compiled().machines.settings == ()


def test_a_stack_file_of_the_release_keeps_its_settings_until_a_committed_file_names_them():
    spec, file = compiled("aws: {vpc_name: lab, ssh_ranges: 10.0.0.0/8}"), StackFile(STACK)
    file.set(SPEC, released := replace(spec, source=replace(spec.source, settings=())))
    file.save()
    personal("aws: {vpc_name: mine}")
    assert compiled(reporter=(heard := Heard())) == compiled(repin=True) == released
    assert "dev keeps aws.ssh_ranges, aws.vpc_name, which only its stack file has." in heard.lines[1]
    assert compiled("aws: {vpc_name: lab}").hashes == released.hashes
    assert compiled("aws: {vpc_name: lab, ssh_ranges: null}").machines.settings == ("vpc_name=lab",)


@pytest.mark.parametrize(
    ("project", "aws", "message"),
    [
        ("aws:\n  vpc_nme: a", "{}", f"{SETTINGS_FILE}:2: aws.vpc_nme: unknown field. Did you mean vpc_name?"),
        ("gcp: {ssh_proxy_command: nc}", "{}", "gcp.ssh_proxy_command: does not shape a cluster's machines"),
        ("policy: {allow_ports: true}", "{}", f"{SETTINGS_FILE}:1: policy: does not shape"),
        ("version: 2", "{}", "has a newer format"),
        ("aws: {ssh_ranges: nowhere}", "{}", f"{SETTINGS_FILE}:1: aws.ssh_ranges: expected an IPv4"),
        ("", "{vpc_nme: a}", "dev.yaml:3: config.aws.vpc_nme: unknown field. Did you mean vpc_name?"),
        ("", "{ssh_proxy_command: nc}", "dev.yaml:3: config.aws.ssh_proxy_command: does not shape"),
        ("", "{remote_identity: [{'*': local-credentials}]}", "a task cannot ask for your credentials"),
    ],
)
def test_a_key_that_does_not_belong_is_refused_at_its_line(project, aws, message):
    with pytest.raises(InputError, match=re.escape(message)):
        compiled(project, aws)


def test_the_clouds_rank_their_offers_with_the_stacks_settings_and_the_users_own_keys():
    personal("kubernetes: {namespace: mine, ports: NodePort}")
    with StackSettings.read(Path(), "dev", Task(), {"kubernetes": {"autoscaler": "gke"}}).in_effect():
        assert config.section("kubernetes").plain() == {"namespace": "mine", "autoscaler": "gke"}
    assert config.section("kubernetes").plain() == {"namespace": "mine", "ports": "NodePort"}


def test_a_launch_lays_the_task_over_the_users_file_and_a_later_command_leaves_that_in_place(monkeypatch):
    personal("aws: {vpc_name: mine, ssh_ranges: 0.0.0.0/0}")
    first = config.launch_settings("aws", "dev", task("{ssh_ranges: 10.0.0.0/8}"), None)
    assert (first["vpc_name"], first["ssh_ranges"]) == ("mine", "10.0.0.0/8")
    machines = replace(compiled().machines, settings=tuple(f"{key}={text}" for key, text in first.items()))
    assert config.launch_settings("aws", "dev", Task(), machines) == first
    monkeypatch.setenv(config.FLAGS, config.encode_flags(["aws.ssh_ranges=10.1.0.0/16"]))
    assert config.launch_settings("aws", "dev", Task(), machines)["ssh_ranges"] == "10.1.0.0/16"
