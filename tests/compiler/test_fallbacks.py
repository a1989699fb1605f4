"""The fallbacks that `compile` writes, and what a plan against a ref says of them."""

import json
from pathlib import Path

import click
import pytest
import yaml

import skystack
from skystack.calls.commands import stack_as_json
from skystack.compiler import fallbacks
from skystack.compiler.stackfile import StackFile
from skystack.errors import InputError
from skystack.review import plan_markdown, plan_text
from skystack.system import home
from support.aws_tasks import CATALOG
from support.bucket_nodes import Listener
from support.repositories import commit, git

FILE = Path("stacks/Pulumi.dev.yaml")
OFFERS = f"""{CATALOG}\
aws,g6.16xlarge,64,256,x86_64,L4,1,24,us-east-1,use1-az1,4.0,
aws,g5.xlarge,4,16,x86_64,A10G,1,24,us-west-2,usw2-az1 usw2-az2,2.0,
gcp,g2-standard-4,4,16,x86_64,L4,1,24,us-central1,us-central1-a,1.25,
"""
L4, EITHER = {"infra": "aws", "accelerators": "L4"}, {"infra": "aws", "accelerators": {"L4": 1, "A10G": 1}}


@pytest.fixture(autouse=True)
def catalog(monkeypatch, tmp_path):
    (file := tmp_path / "offers.csv").write_text(OFFERS)
    monkeypatch.setenv("SKYSTACK_CATALOG", str(file))
    git(".", "init", "-q", "-b", "main")
    skystack.init()
    commit()
    return file


def declare(resources, compiles=True, **flags):
    Path("stacks/dev.yaml").write_text(yaml.safe_dump({"resources": resources, "run": "true"}, sort_keys=False))
    return skystack.compile("stacks/dev.yaml", **flags)[0] if compiles else None


def lines():
    return list(StackFile(FILE).spec.fallbacks.offers)


def places():
    return [" ".join(line.split()[:2]) for line in lines()]


def planned():
    return skystack.plan("dev", base="HEAD").stacks[0]


def alerts():
    return {alert.text: alert.subject for alert in planned().alerts}


def test_the_stack_file_lists_them_in_order_with_what_differs_and_the_highest_price():
    alone = declare(EITHER, fallbacks=0).config_hash
    assert (lines(), declare(EITHER, fallbacks=4).config_hash) == ([], alone)
    assert lines() == [
        "aws/us-east-1 g6.xlarge accelerator=L4:1 price=1 zones=use1-az2,use1-az4",
        "aws/us-east-2 g6.xlarge accelerator=L4:1 price=1.1 zones=use2-az1",
        "aws/us-west-2 g6.xlarge accelerator=L4:1 price=1.2 zones=usw2-az1",
        "aws/us-east-1 g6.2xlarge accelerator=L4:1 price=1.3 cpus=8 memory=32 zones=use1-az1",
        "aws/us-west-2 g5.xlarge accelerator=A10G:1 price=2 zones=usw2-az1,usw2-az2",
    ]
    assert StackFile(FILE).spec.fallbacks.highest_price == 2
    declare(EITHER, fallbacks=1)
    assert places() == ["aws/us-east-1 g6.xlarge", "aws/us-west-2 g5.xlarge"]


def test_each_is_the_spec_that_a_task_pinned_there_compiles_to():
    images = {"us-east-1": "ami-0123456789abcdef1", "us-west-2": "ami-0123456789abcdef2"}
    others = [{"infra": "gcp", "accelerators": "L4", "autostop": 5}, L4 | {"use_spot": True, "image_id": images}]
    shared = {"ports": 80, "labels": {"team": "ml"}}
    declare({"ordered": [L4 | {"image_id": images}, *others], **shared})
    options = fallbacks.options(StackFile(FILE).spec)
    assert {(one.machines.cloud, one.machines.use_spot) for one in options} == {
        ("aws", False),
        ("aws", True),
        ("gcp", False),
    }
    for option in options:
        machines = option.machines
        pinned = {"infra": machines.placement.within(machines.cloud), "instance_type": machines.instance_type}
        asked = others[0] if machines.cloud == "gcp" else L4 | {"image_id": images, "use_spot": machines.use_spot}
        assert declare(asked | pinned | shared, repin=True).config_hash == option.hashes.config
        assert StackFile(FILE).spec.autostop == option.autostop


def test_they_are_bounded_and_every_alternative_gets_its_turn(catalog):
    rows = (
        f"aws,t{gpu}.x,4,16,x86_64,G{gpu},1,24,r{n},r{n}a,{gpu + 1 + n / 100}," for gpu in range(10) for n in range(30)
    )
    catalog.write_text(OFFERS + "\n".join(rows))
    declare({"infra": "aws", "accelerators": {f"G{gpu}": 1 for gpu in range(10)}})
    assert (len(lines()), len({line.split()[1] for line in lines()})) == (fallbacks.MAX_LINES, 10)


def test_they_stay_when_prices_move_and_when_other_fields_change(catalog):
    declare(EITHER)
    before = lines()
    catalog.write_text(OFFERS.replace("1.1,", "0.2,").replace("2.0,", "9.0,"))
    assert skystack.compile(check=True)[0].changes == ()
    declare(EITHER | {"ports": 80, "disk_size": 300})
    assert lines() == before
    declare(EITHER, repin=True)
    assert StackFile(FILE).spec.fallbacks.highest_price == 9


def test_a_new_alternative_makes_the_stack_stale_and_its_price_is_an_alert():
    declare(L4)
    commit()
    before = lines()
    declare(EITHER, compiles=False)
    assert (planned().action, "fallbacks" in planned().refusal) == ("stale", True)
    declare(EITHER)
    assert lines()[:-1] == before
    assert alerts() == {
        "gains fallbacks": "g5.xlarge in us-west-2",
        "may cost more on a fallback": "$2.04 an hour, not $1.34",
    }
    plan = skystack.plan(base="HEAD")
    text, markdown = click.unstyle(plan_text.render(plan)), plan_markdown.render(plan)
    assert "highest cost: $2.04 an hour" in text
    assert "- aws/us-west-2 g5.xlarge A10G:1 in 2 zones: $2.04" in text
    assert ", up to <span>$</span>2.04 |" in markdown
    assert "  - `aws/us-west-2 g5.xlarge A10G:1` in 2 zones: <span>$</span>2.04" in markdown
    shown = json.loads(json.dumps(stack_as_json(planned())))
    assert shown["cost_highest"]["hourly"] == shown["fallbacks"][-1]["hourly"] > shown["cost_after"]["hourly"]
    commit()
    assert not planned().is_change
    declare(L4)
    assert alerts() == {"loses fallbacks, and a cluster on one needs new nodes": "g5.xlarge in us-west-2"}


def test_what_only_a_fallback_gets_is_reviewed():
    declare({"ordered": [L4, {"infra": "gcp", "accelerators": "L4"}]})
    commit()
    Path("skystack.config.yaml").write_text("gcp: {remote_identity: LOCAL_CREDENTIALS}")
    assert planned().action == "stale"
    skystack.compile()
    assert "gets the cloud credentials of whoever applies it" in alerts()


def test_the_policy_keeps_them_out_and_marks_those_that_are_listed_already():
    declare(EITHER)
    (home.folder() / "config.yaml").write_text("policy: {allowed_gpus: L4, max_hourly_cost: 1.15}")
    assert [one.is_barred for one in planned().fallbacks] == [False, False, True, True, True]
    declare(EITHER, repin=True)
    assert places() == ["aws/us-east-1 g6.xlarge", "aws/us-east-2 g6.xlarge"]


def test_a_stack_file_without_any_is_up_to_date_and_gets_them_when_asked():
    declare(EITHER)
    file = StackFile(FILE)
    del file.config["skystack:spec"]["fallbacks"]
    file.save()
    assert (skystack.compile()[0].changes, planned().action) == ((), "create")
    skystack.compile(fallbacks=4)
    assert len(lines()) == 5


@pytest.mark.parametrize(
    ("old", "new", "action"),
    [
        ('highest_price: "2"', 'highest_price: "1"', "stale"),
        ("price=2 ", "price=2 ports='[\"22\"]' ", "stale"),
        ("accelerator=A10G:1", "accelerator=H100:8", "stale"),
        ("price=2 ", "price=nan ", "unknown"),
        ("price=2 ", "", "unknown"),
        ("price=2 ", "price=2 labels=[ ", "unknown"),
        ("aws/us-west-2 g5", "nowhere g5", "unknown"),
    ],
)
def test_a_line_that_was_edited_by_hand_is_not_deployed(old, new, action):
    declare(EITHER)
    FILE.write_text(FILE.read_text().replace(old, new))
    assert planned().action == action


def test_a_limit_out_of_range_is_refused():
    with pytest.raises(InputError, match="from 0 to 16"):
        declare(EITHER, fallbacks=17)


@pytest.mark.parametrize(
    "setting",
    [
        "vpc_name: vpc-0123456789abcdef0",
        "subnet_names: [subnet-0123abcd, subnet-4567abcd]",
        "security_group_name: sg-0123abcd",
    ],
)
def test_an_id_keeps_them_in_its_region(setting):
    settings = Path("skystack.config.yaml")
    settings.write_text("aws: {vpc_name: vpc-research}")
    declare(L4)
    everywhere = lines()
    settings.write_text(f"aws: {{{setting}}}")
    declare(L4, reporter=(heard := Listener()))
    assert (places(), planned().action) == (["aws/us-east-1 g6.xlarge", "aws/us-east-1 g6.2xlarge"], "create")
    assert "exists in one region only" in heard.warnings[0]
    settings.unlink()
    declare(L4)
    assert (lines(), len(everywhere)) == (everywhere, 4)


def test_a_dropped_override_names_repin_which_chooses_all_afresh():
    declare(EITHER)
    fresh = lines()
    declare(EITHER, overrides={"accelerators": "A10G:1"})
    declare(EITHER, unset=["accelerators"], reporter=(heard := Listener()))
    assert "`skystack compile -c dev --repin` chooses afresh" in heard.warnings[0]
    declare(EITHER, repin=True)
    assert lines() == fresh


def test_repin_with_consent_moves_the_cluster_off_its_machines():
    declare(L4 | {"instance_type": "g6.2xlarge"})
    declare(L4)
    declare(L4, repin=True, replace=True)
    assert "aws/us-east-1 g6.2xlarge" not in places()
    assert StackFile(FILE).consent.after == StackFile(FILE).spec.hashes.machines


def test_the_total_names_the_dearest():
    declare(EITHER | {"ttl": "2h"})
    assert plan_text.total_cost(skystack.plan(base="HEAD"), "->") == (
        "$0.00 -> $1.04 an hour, at most $2.07 in all; on the dearest fallbacks, $2.04 an hour, at most $4.07 in all"
    )
