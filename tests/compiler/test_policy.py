import sys
from pathlib import Path

import pytest
import yaml

import skystack
from skystack import PolicyError
from skystack.compiler import recompile
from skystack.compiler.policy import current
from skystack.compiler.project import Project
from skystack.compiler.stackfile import StackFile
from skystack.provisioning.ensure_cluster import Launcher
from skystack.provisioning.task_input import read_task
from skystack.system import home
from skystack.system.reporting import SILENT
from support.aws_tasks import CATALOG

TASK = "stacks/dev.yaml"
L4 = {"infra": "aws", "accelerators": "L4"}


@pytest.fixture(autouse=True)
def _project(monkeypatch, tmp_path):
    (tmp_path / "offers.csv").write_text(CATALOG)
    monkeypatch.setenv("SKYSTACK_CATALOG", str(tmp_path / "offers.csv"))
    skystack.init()


def set_policy(**policy):
    (home.folder() / "config.yaml").write_text(yaml.safe_dump({"policy": policy} if policy else {}))


def set_callable(body):
    (home.folder() / "rules.py").write_text(f"import skystack\ndef check(request):\n    {body}\n")
    set_policy(python="rules.py:check")


def task(resources, **fields):
    Path(TASK).write_text(yaml.safe_dump({"resources": resources, **fields}))


def compiled(**options):
    return StackFile(skystack.compile(TASK, **options)[0].stack_file).spec


def launching():
    return Launcher("dev", read_task(TASK, None, None, None, None), SILENT)


@pytest.mark.parametrize(
    ("policy", "more", "cause"),
    [
        ({"max_hourly_cost": 0.5}, {}, "g6.xlarge on aws costs $1 an hour, and max_hourly_cost is $0.5."),
        ({"max_hourly_cost": 0.5}, {"max_hourly_cost": 9}, "max_hourly_cost is $0.5"),
        ({"allowed_clouds": "GCP"}, {}, "The cloud aws is not among the allowed_clouds: gcp."),
        ({"allowed_regions": ["eu-*", "gcp/us-*"]}, {}, "The region us-east-1 is not among the allowed_regions"),
        ({"allowed_gpus": []}, {}, "The GPU L4 is not among the allowed_gpus: none."),
        ({"allowed_gpus": ["L40S"]}, {"accelerators": None, "instance_type": "g6.xlarge"}, "The GPU L4"),
        ({"allow_ports": False}, {"ports": [80]}, "the task opens 80."),
        ({"required_labels": ["team", "app"]}, {"labels": {"team": " ", "app": "a"}}, "needs a value for team."),
        ({"require_ttl": True}, {}, "A lifetime is required."),
        ({"max_ttl": "2h"}, {}, "A lifetime of at most 2h is required."),
        ({"max_ttl": "2h"}, {"ttl": "121m"}, "The lifetime is 2h1m. Give one of at most 2h"),
    ],
)
def test_a_refusal_binds_the_dry_run_launch_and_compile(policy, more, cause):
    set_policy(**policy)
    task(L4 | more)
    for verb in lambda: skystack.offers(TASK), lambda: skystack.launch(TASK, "dev"), compiled:
        with pytest.raises(PolicyError, match=r"config\.yaml:1 refuses") as refused:
            verb()
        assert cause in str(refused.value)
    assert not Path("stacks/Pulumi.dev.yaml").exists()


def test_run_is_refused_for_too_long_a_lifetime():
    set_policy(max_ttl="1h")
    task({"infra": "local"})
    with pytest.raises(PolicyError, match=r"The lifetime is 6h\. Give one of at most 1h"):
        skystack.run(TASK, overrides={"ttl": "6h"})


def test_only_allowed_offers_are_chosen_or_failed_over_to():
    set_policy(allowed_regions=["aws/us-east-2", "US-WEST-*"], max_hourly_cost=1.1, allowed_gpus="l4")
    task(L4)
    assert {offer.region for offer in skystack.offers(TASK)} == {"us-east-2"}
    assert {candidate.offer.region for candidate in launching().specs.candidates} == {"us-east-2"}
    assert compiled().machines.region == "us-east-2"


def test_a_pinned_placement_is_refused_and_never_moved_unasked():
    task(L4)
    assert compiled().machines.region == "us-east-1"
    set_policy(allowed_regions="us-west-2")
    with pytest.raises(PolicyError, match="--repin"):
        compiled()
    assert compiled(repin=True).machines.region == "us-west-2"


def test_defaults_are_recorded_so_that_a_machine_without_the_policy_gets_the_same_spec():
    set_policy(default_ttl="4h", max_ttl="8h", default_labels={"team": "ml", "app": "x"}, required_labels="team")
    task(L4 | {"labels": {"app": "mine"}})
    spec = compiled()
    assert (spec.machines.ttl, spec.machines.labels) == (4 * 3600, ("app=mine", "team=ml"))
    assert launching().proposal(None).spec.machines == spec.machines
    set_policy()
    assert compiled() == spec
    task(L4 | {"ttl": "1h"})
    assert (compiled().machines.ttl, compiled().source.defaults) == (3600, ("labels.team=ml",))
    assert compiled(repin=True).machines.labels == ()


def test_a_callable_amends_without_seeing_secrets(capsys):
    set_callable(
        "print('noise'); return {'use_spot': True, 'labels.for': request.cluster or '', 'disk_size': 99,"
        " 'envs.SEEN': str(request.task.secrets)}"
    )
    task(L4 | {"use_spot": False}, secrets={"TOKEN": "hunter2"})
    assert {offer.price for offer in skystack.offers(TASK)} == {0.3}
    spec = compiled()
    assert (spec.machines.use_spot, spec.machines.labels, spec.machines.disk_size) == (True, ("for=dev",), 99)
    assert spec.runtime.envs == ("SEEN={'TOKEN': None}",)
    assert launching().proposal(None).spec.hashes == spec.hashes
    assert capsys.readouterr().out == ""
    set_policy()
    assert compiled() == spec


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("raise skystack.PolicyError('Not on Fridays.')", "refuses this:\n  Not on Fridays."),
        ("1 / 0", "failed: ZeroDivisionError"),
        ("raise SystemExit(0)", "failed: SystemExit"),
        ("return False", "must return None or a map of amendments, not bool"),
        ("return {'use_spto': True}", "Did you mean use_spot?"),
        ("return {'ttl': 'soon'}", "the policy: ttl: "),
        ("return {'ports': None}", "ports: an amendment is"),
        ("return (", "failed: SyntaxError"),
    ],
)
def test_a_callable_that_refuses_or_breaks_stops_the_task(body, cause):
    set_callable(body)
    task(L4)
    with pytest.raises(PolicyError) as refused:
        compiled()
    assert cause in str(refused.value)


def test_a_callable_may_be_a_module(monkeypatch, tmp_path):
    (tmp_path / "company_rules.py").write_text("def check(request):\n    return {'ttl': '1h'}\n")
    monkeypatch.syspath_prepend(tmp_path)
    set_policy(python="company_rules:check")
    task(L4)
    assert compiled().machines.ttl == 3600
    del sys.modules["company_rules"]


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ({"alowed_gpus": "L4"}, "Did you mean allowed_gpus?"),
        ({"allowed_gpus": None}, "policy.allowed_gpus: has no value"),
        ({"allowed_gpus": "L4, A100"}, "Write several as a list"),
        ({"allowed_gpus": "L4:1"}, "without a count"),
        ({"allowed_clouds": ["asw"]}, "Did you mean aws?"),
        ({"max_hourly_cost": "$5"}, "expected a number"),
        ({"max_ttl": "1h", "default_ttl": "2h"}, "is longer than max_ttl"),
        ({"python": "nowhere.py:check"}, "FileNotFoundError"),
        ({"python": "rules"}, "expected MODULE:FUNCTION"),
    ],
)
def test_a_broken_policy_fails_closed_and_spares_status_and_down(policy, cause):
    set_policy(**policy)
    task({"infra": "local"})
    with pytest.raises(PolicyError, match="until the policy is fixed") as refused:
        skystack.launch(TASK, "dev")
    assert cause in str(refused.value)
    assert (skystack.status(), skystack.down("dev").result) == ([], "absent")


@pytest.mark.parametrize(
    ("policy", "cause"), [({"max_hourly_cost": 0.5}, "costs $1 an hour"), ({"allowed_gpus": []}, "The GPU L4")]
)
def test_an_edited_stack_file_is_judged_by_the_catalog(policy, cause):
    task({"infra": "aws/us-east-1", "cpus": 2})
    compiled()
    file = Path("stacks/Pulumi.dev.yaml")
    file.write_text(file.read_text().replace("m6i.large", "g6.xlarge"))
    spec = compiled()
    assert (spec.machines.instance_type, spec.machines.accelerator, spec.price) == ("g6.xlarge", None, 0.1)
    set_policy(**policy)
    with pytest.raises(PolicyError) as refused:
        recompile.check_up_to_date(Project.around(Path.cwd()), "dev", spec, current())
    assert cause in str(refused.value)
