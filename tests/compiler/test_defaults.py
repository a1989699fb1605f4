"""What a task gets for the sizes that it leaves out, and for fields that a flag clears."""

from pathlib import Path

import pytest

import skystack
from skystack.compiler.compile import load_task
from skystack.compiler.stackfile import StackFile
from skystack.errors import InputError
from skystack.task.model import Overrides

HEADER = "cloud,instance_type,vcpus,memory_gib,accelerator,accelerator_count,region,price\n"
CATALOG = f"""{HEADER}\
aws,t3.nano,2,0.5,,,r,0.005
aws,t3a.large,2,8,,,r,0.07
aws,c6i.large,2,4,,,r,0.08
aws,m6i.large,2,8,,,r,0.09
aws,c5.18xlarge,72,144,,,r,3
aws,g5g.xlarge,4,8,T4,1,r,0.4
azure,Standard_B2ms,2,8,,,r,0.08
azure,Standard_D2s_v5,2,8,,,r,0.09
gcp,e2-medium,2,4,,,r,0.03
gcp,n2-standard-2,2,8,,,r,0.09
gcp,n1-standard-1,1,3.75,V100,1,r,2.51
gcp,n1-highcpu-8,8,7.2,V100,1,r,2.7
gcp,n1-standard-8,8,30,V100,1,r,2.8
"""
FULL = """
resources:
  infra: aws/us-east-1/us-east-1a
  accelerators: [T4, L4]
  instance_type: g4dn.xlarge
  cpus: 4
  memory: 16
  ports: 8080
  image_id: ami-1
  disk_tier: high
  network_tier: best
  local_disk: nvme:100+
  ttl: 1h
"""


@pytest.fixture
def catalog(tmp_path, monkeypatch):
    (file := tmp_path / "offers.csv").write_text(CATALOG)
    monkeypatch.setenv("SKYSTACK_CATALOG", str(file))
    return file


@pytest.mark.parametrize(
    ("flags", "chosen"),
    [
        ("infra=aws cpus=2+", "m6i.large"),
        ("infra=aws cpus=2", "m6i.large"),
        ("infra=aws cpus=2+ memory=4+", "c6i.large"),
        ("infra=aws memory=0.5+", "c6i.large"),
        ("infra=aws instance_type=t3.nano cpus=2", "t3.nano"),
        ("infra=aws gpus=T4 cpus=4", "g5g.xlarge"),
        ("infra=azure cpus=2+", "Standard_D2s_v5"),
        ("infra=gcp memory=4+", "n2-standard-2"),
        ("infra=gcp gpus=V100", "n1-standard-8"),
        ("infra=gcp gpus=V100 cpus=8", "n1-standard-8"),
        ("infra=gcp gpus=V100 cpus=1", "n1-standard-1"),
        ("infra=gcp gpus=V100 memory=7+", "n1-highcpu-8"),
    ],
)
def test_a_size_that_is_left_out_gets_a_usable_default(catalog, flags, chosen):
    assert skystack.offers(overrides=dict(pair.split("=") for pair in flags.split()))[0].instance_type == chosen


def test_a_miss_of_the_default_memory_says_how_to_do_without(catalog):
    with pytest.raises(InputError, match=r"--cpus: aws has no machine with 72 vCPUs and 4\+ GB for each.*give memory"):
        skystack.offers(overrides={"infra": "aws", "cpus": "72"})


def test_a_stack_that_is_pinned_below_the_defaults_stays_there(catalog):
    skystack.init(".")
    Path("t.yaml").write_text("resources: {infra: aws, cpus: 2+, instance_type: t3.nano}\n")
    (pinned,) = skystack.compile("t.yaml")
    Path("t.yaml").write_text("resources: {infra: aws, cpus: 2+}\n")
    assert [stack.config_hash for stack in skystack.compile(check=True)] == [pinned.config_hash]
    skystack.compile(repin=True)
    assert StackFile(pinned.stack_file).spec.machines.instance_type == "m6i.large"


@pytest.mark.parametrize(
    ("flag", "fields"),
    [
        *((name, name) for name in ("cloud", "region", "zone", "instance_type", "cpus", "memory", "ports", "ttl")),
        *((name, name) for name in ("image_id", "disk_tier", "network_tier", "local_disk")),
        ("gpus", "accelerator"),
        ("accelerators", "accelerator"),
        ("infra", "cloud region zone"),
    ],
)
def test_none_clears_its_field_and_no_other(flag, fields):
    (file := Path("t.yaml")).write_text(FULL)
    before = load_task(file, None, Overrides()).resources[0]
    after = load_task(file, None, Overrides({flag: "None"})).resources[0]
    assert {**vars(after), "places": None} == {**vars(before), **dict.fromkeys(["places", *fields.split()])}


def test_none_is_a_strategy_of_recovery_and_a_name():
    task = load_task(None, "true", Overrides({"job_recovery": "none", "name": "none"}))
    assert (task.resources[0].job_recovery.strategy, task.name) == ("none", "none")


def test_a_stack_file_keeps_a_flag_of_none(catalog):
    skystack.init(".")
    Path("t.yaml").write_text("resources: {infra: aws, accelerators: T4, cpus: 2+, ports: 80}\n")
    (stack,) = skystack.compile("t.yaml", overrides={"gpus": "none", "ports": "none"})
    assert [again.changes for again in skystack.compile()] == [()]
    machines = StackFile(stack.stack_file).spec.machines
    assert (machines.instance_type, machines.accelerator, machines.ports) == ("m6i.large", None, ())
