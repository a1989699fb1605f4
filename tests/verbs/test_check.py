"""What `check` shows and refuses without a cluster, and what a live check's report leaves out."""

import os
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

import skystack
from skystack.cli.root import root
from skystack.clouds import registry
from skystack.clouds.local.cloud import LocalCloud
from skystack.clouds.machines import Offer
from skystack.system.reporting import SILENT
from skystack.verbs.live_check import steps
from skystack.verbs.live_check.cluster import NotApplicableError, TrialCluster, task_folder
from skystack.verbs.live_check.redaction import Redactor
from support.aws_api import Refusal, ScriptedAws
from support.aws_tasks import CATALOG

# Each error, as its cloud words it, with the parts in braces that must go.
ERRORS = [
    "User: {arn:aws:sts::123456789012:assumed-role/AWSReservedSSO_Dev/ada@acme.io} is not authorized to perform: "
    "ec2:RunInstances on resource: {arn:aws:ec2:us-east-1:123456789012:instance/*}.",
    "Encoded authorization failure message: {4GIOHlTkIaWHQD0Q0m6XSnuUMCm-tYWjVu5y_Zx9Kq3LmN0p}, status code: 403",
    "The key {AKIAIOSFODNN7EXAMPLE} of account {123456789012} cannot see subnet-{0a1b2c3d4e5f60718} (us-east-1).",
    "Account {1234-5678-9012} is denied by {o-a1b2c3d4e5} on {ou-ab12-cd34ef56}, 2026-01-02 (no-permissions).",
    "Required 'compute.instances.create' permission for 'projects/{acme-ml-4}/zones/us-central1-a/instances/n'",
    "compute.googleapis.com has not been used in project {401234567890} before. "
    "Visit https://{console.developers.google.com/apis/api?project=401234567890} then retry.",
    "{trainer@acme-ml-4.iam.gserviceaccount.com} sent Bearer {ya29.a0AfH6SMBx-abc}",
    "The client '{ada@acme.onmicrosoft.com}' with object id '{0b1f6471-1bf0-4dda-aec3-cb9272f09590}' may not "
    "'Microsoft.Compute/virtualMachines/write' over '/subscriptions/{5b000000-0000-4000-8000-000000000001}"
    "/resourceGroups/{acme-ml}/providers/Microsoft.Compute'",
    "no stack named '{acme}/skystack/sky-check-0a1b2c3d' found",
    "AccountName=x;AccountKey={Eby8vdM02xNOcqFl/UVErCz4I6tq==};",
    'pods is forbidden: User "{ada}" cannot create resource "pods" in the namespace "{research}"',
    "{system:serviceaccount:research:ci} lacks nvidia.com/gpu on {ip-10-0-3-7}.{ec2.internal}",
    "ssh: connect to host {203.0.113.9} port 22, [{2001:db8::7}]:22 or {gpu1.lab.acme.com}: timed out at 10:30:15",
    'File "{/Users/ada}/src/x.py" and {/home/ada}/.aws/config, in urn:pulumi:dev::skystack::aws:ec2/instance:Instance',
    "{-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXk\n-----END OPENSSH PRIVATE KEY-----} on Pulumi 3.125.0",
]


@pytest.mark.parametrize("error", ERRORS)
def test_a_report_loses_what_is_private_and_keeps_the_rest(error):
    parts = error.replace("}", "{").split("{")
    cleaned = Redactor().clean("".join(parts))
    assert [part for part in parts[1::2] if part in cleaned] == []
    assert [part for part in parts[::2] if part not in cleaned] == []


def test_names_without_a_shape_go_because_the_run_knows_them(monkeypatch):
    Path("config.yaml").write_text("owner: vision\nssh: {pools: {attic: {user: grace, hosts: [bertha]}}}")
    monkeypatch.setenv("SKYSTACK_CONFIG", "config.yaml")
    monkeypatch.setenv("LOGNAME", "ada")
    monkeypatch.setenv("AWS_PROFILE", "acme-prod")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    offers = [Offer("ssh", region, None, "", False, 0) for region in ("attic", "gke_acme-ml_us-east1_gpus")]
    redactor = Redactor.for_cloud(registry.load("ssh"), offers)
    text = f"Ada of vision adapts acme-prod and acme-ml in us-east-1: ssh/attic, grace on bertha, {Path.home()}/.ssh"
    assert redactor.clean(text) == (
        "<user> of <user> adapts <setting> and <name> in us-east-1: ssh/<name>, <setting> on <setting>, ~/.ssh"
    )


@pytest.mark.parametrize(
    ("infra", "more", "cause"),
    [
        ("locl", {}, "^--live: .*Did you mean local"),
        ("local", {"gpus": "L4:x"}, "^--gpus: expected a number"),
        ("local", {"gpus": "Z900"}, "^--gpus: "),
        ("*", {}, "names no cloud"),
        ("local", {"gpus": "H100"}, "no GPU"),
        ("local", {"report": "missing/report.md"}, "not a file that can be written"),
    ],
)
def test_bad_input_is_refused_before_the_question(infra, more, cause):
    class Unasked(skystack.Reporter):
        def confirm(self, question):
            pytest.fail(question)

    before = dict(os.environ)
    with pytest.raises(skystack.InputError, match=cause):
        skystack.check_live(infra, reporter=Unasked(), **more)
    assert dict(os.environ) == before


@pytest.fixture
def aws(monkeypatch):
    Path("offers.csv").write_text(CATALOG)
    monkeypatch.setenv("SKYSTACK_CATALOG", str(Path("offers.csv").resolve()))
    aws = ScriptedAws(monkeypatch)
    aws.answers |= {
        "DescribeVpcs": {"Vpcs": []},
        "DescribeInstances": {"Reservations": []},
        "GetParameter": {"Parameter": {"Value": "ami-0123456789abcdef0"}},
        "RunInstances": Refusal("DryRunOperation"),
        **dict.fromkeys(["SimulatePrincipalPolicy", "ListInstanceProfiles", "ListRoles"], Refusal("AccessDenied")),
    }
    return aws


def question(infra, **more):
    class Declining(skystack.Reporter):
        def confirm(self, question):
            raise EOFError(question)

    with pytest.raises(EOFError) as asked:
        skystack.check_live(infra, reporter=Declining(), **more)
    return str(asked.value)


def test_the_bucket_is_skipped_where_the_node_gets_no_identity(aws, monkeypatch):
    monkeypatch.setattr(TrialCluster, "launch", lambda *_, **__: pytest.fail("It has tried the bucket."))
    with task_folder() as folder:
        trial = TrialCluster("aws", None, folder, SILENT)
        trial.plan()
        with pytest.raises(NotApplicableError, match="With your role the node gets no identity"):
            steps.use_a_bucket(trial)


@pytest.mark.parametrize(
    ("may_make_roles", "identity", "has_bucket"),
    [(False, None, False), (True, None, True), (False, "trainer", True), (False, "LOCAL_CREDENTIALS", True)],
)
def test_the_question_names_a_bucket_only_if_one_will_be_made(aws, monkeypatch, may_make_roles, identity, has_bucket):
    if may_make_roles:
        aws.answers |= {"ListInstanceProfiles": {}, "ListRoles": {}}
    if identity:
        Path("config.yaml").write_text(f"aws: {{remote_identity: {identity}}}")
        monkeypatch.setenv("SKYSTACK_CONFIG", "config.yaml")
    assert ("makes a bucket" in question("aws")) == has_bucket


def test_the_question_says_that_a_lifetime_may_only_stop_the_node(aws):
    assert "its disk bills until `skystack down sky-check-" in question("aws")
    assert "its disk bills" not in question("local")


def test_a_gpu_that_the_catalog_lacks_is_blamed_on_the_flag_that_named_it(aws):
    with pytest.raises(skystack.InputError, match='--gpus: no cloud offers "Z900"'):
        skystack.check_live("aws", gpus="Z900")


@pytest.mark.parametrize("words", ["--live", "--live aws gcp", "local --gpus L4"])
def test_live_takes_one_cloud_and_its_flags_need_it(words):
    done = CliRunner().invoke(root, ["check", *words.split()])
    assert (done.exit_code, "--live" in done.output.splitlines()[-1]) == (2, True)


def test_a_clouds_long_answer_is_wrapped_only_on_a_terminal_and_never_within_a_command(monkeypatch, capsys):
    command = "admin grant " + "--to somebody " * 4 + "now"
    advice = f"You cannot let an idle node delete itself. Run `{command}`, or else:"
    monkeypatch.setattr(LocalCloud, "check", lambda _: f"ready\n{advice}\n  {command}")
    monkeypatch.setenv("COLUMNS", "50")

    def shown():
        root.main(["check", "local"], standalone_mode=False)
        _, first, *more = click.unstyle(capsys.readouterr().out).splitlines()
        assert first == "local  yes     ready"
        return [line.removeprefix(" " * 15) for line in more]

    assert shown() == [advice, f"  {command}"]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert shown() == ["You cannot let an idle node delete", "itself. Run", f"`{command}`,", "or else:", f"  {command}"]
