from pathlib import Path

import pytest

import skystack
from skystack.clouds import config
from skystack.clouds.aws import hardware
from skystack.clouds.aws.hardware import Disk
from skystack.clouds.machines import Machines
from skystack.clouds.model import ClusterRef
from skystack.compiler.codec import encode
from skystack.compiler.compile import compile_source
from skystack.compiler.project import Project
from skystack.compiler.replacement import consent_for
from skystack.compiler.spec import Source
from skystack.engine.stack import Stack
from skystack.engine.state import State
from skystack.errors import InputError
from skystack.program import settings
from support.aws_tasks import CATALOG

AMI = "ami-0123456789abcdef0"


@pytest.fixture(autouse=True)
def _project(monkeypatch):
    Path("offers.csv").write_text(CATALOG)
    monkeypatch.setenv("SKYSTACK_CATALOG", "offers.csv")
    skystack.init()


def compiled(resources, previous=None):
    Path("task.yaml").write_text(f"resources: {{infra: aws, {resources}}}")
    return compile_source(Project.around(Path.cwd()), "dev", Source(task="task.yaml"), previous).spec


def configure(text):
    config.path().parent.mkdir(exist_ok=True)
    config.path().write_text(text)


def disk(size, tier):
    return Disk.of(Machines(cloud="aws", instance_type="x", count=1, disk_size=size, disk_tier=tier))


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ("image_id: 'skypilot:gpu-ubuntu-2004'", "image_id: .* is no AMI id"),
        (f"image_id: {AMI}", "image_id: an AMI is in one region"),
        ("disk_size: 16385", "disk_size: .* at most 16384 GB"),
        ("labels: {'AWS:x': a}", "labels: the key AWS:x is reserved"),
        ("labels: {skystack-id: a}", "labels: the key skystack-id is reserved"),
        (f"labels: {{a: {'x' * 257}}}", "labels: a is too long"),
        (f"labels: {dict.fromkeys(map(str, range(41)), 'a')}", "labels: aws takes at most 40"),
    ],
)
def test_what_aws_would_refuse_is_refused_at_its_line(resources, message):
    with pytest.raises(InputError, match=f"task.yaml:1: resources.{message}"):
        compiled(f"cpus: 2, {resources}")


def test_an_image_by_region_takes_the_cluster_there():
    machines = compiled(f"accelerators: L4, image_id: {{us-west-2: {AMI}}}").machines
    assert (machines.region, machines.image) == ("us-west-2", AMI)


def test_a_disk_has_a_default_size_and_keeps_the_one_that_it_has():
    assert compiled("cpus: 2").machines.disk_size == 256
    assert compiled("cpus: 2", compiled("cpus: 2, disk_size: 512")).machines.disk_size == 512


@pytest.mark.parametrize("tier", hardware.DISK_TIERS)
@pytest.mark.parametrize("size", [1, 7, 8, 20, 256, hardware.MAX_DISK_SIZE])
def test_every_disk_is_within_the_limits_of_gp3(size, tier):
    found = disk(size, tier)
    assert 3000 <= found.iops <= max(500 * size, 3000)
    assert 125 <= found.throughput <= found.iops / 4


@pytest.mark.parametrize(("tier", "monthly"), [("low", 8), (None, 8 + 2.5 + 3.72), ("best", 8 + 65 + 35)])
def test_a_disk_costs_its_size_and_the_speed_beyond_the_free(tier, monthly):
    assert disk(100, tier).price * 730 == pytest.approx(monthly)


@pytest.mark.parametrize(
    ("before", "after", "machine"),
    [
        ("accelerators: L4", "cpus: 2", ("m6i.large", False)),
        ("cpus: 2, use_spot: true", "cpus: 2", ("m6i.large", False)),
        ("accelerators: L4, use_spot: true", "accelerators: L4, use_spot: true, cpus: 2+", ("g6.xlarge", True)),
        ("accelerators: L4, cpus: 8", "accelerators: L4", ("g6.2xlarge", False)),
    ],
)
def test_gpus_and_spot_go_from_a_stack_with_the_task_and_spare_cpus_stay(before, after, machine):
    machines = compiled(after, compiled(before)).machines
    assert (machines.instance_type, machines.use_spot) == machine


def test_a_task_that_names_a_gpu_type_keeps_its_pin_without_a_catalog():
    first = compiled("instance_type: g6.xlarge")
    Path("offers.csv").unlink()
    assert compiled("instance_type: g6.xlarge", first) == first


@pytest.mark.parametrize(
    ("deployed", "revision", "is_used_up"), [("cpus: 2", 2, False), ("cpus: 8", 1, False), ("cpus: 8", 2, True)]
)
def test_consent_to_replace_lasts_until_the_new_nodes_are_handed_over(monkeypatch, deployed, revision, is_used_up):
    cluster = ClusterRef("dev", "abc", "aws", "1", ())
    outputs = {
        "Claim": {"version": 1, "cluster": cluster.to_json(), "declared": True},
        "Guard": {"revision": 2, "machines": encode(compiled(deployed).machines)},
        "Runtime": {"revision": revision, "nodes": []},
    }
    state = State({"resources": [{"type": f"skystack:index:{k}", "urn": k, "outputs": v} for k, v in outputs.items()]})
    monkeypatch.setattr(Stack, "state", lambda _: state)
    spec = compiled("cpus: 8")
    consent = consent_for(compiled("cpus: 2").machines, spec.machines)
    assert settings.active_consent(consent, "dev", spec) == (None if is_used_up else consent)
