"""`network_tier: best`: what it changes, what it prefers, and what the user is told."""

from dataclasses import replace
from pathlib import Path

import pytest

import skystack
from skystack.catalog import network_tier
from skystack.clouds import registry
from skystack.clouds.aws import fast_network as efa
from skystack.clouds.features import Access, FastNetwork
from skystack.clouds.kubernetes import fast_network, manifests
from skystack.clouds.kubernetes.hosts import Host
from skystack.clouds.machines import Machines
from skystack.clouds.model import Speed
from skystack.compiler import replacement
from skystack.compiler.compile import load_task
from skystack.compiler.placement import Pin, Placer
from skystack.compiler.spec import RuntimeSpec
from skystack.provisioning.task_input import SpecBuilder
from skystack.system.reporting import Reporter
from skystack.task.model import Overrides

CATALOG = """\
cloud,instance_type,vcpus,memory_gib,arch,accelerator,accelerator_count,accelerator_memory_gib,region,zones,price,spot_price
aws,g6.xlarge,4,16,x86_64,L4,1,24,us-east-1,use1-az1 use1-az2,0.8,
aws,g6.4xlarge,16,64,x86_64,L4,1,24,us-east-1,use1-az1,1.4,
aws,g6.8xlarge,32,128,x86_64,L4,1,24,us-east-1,use1-az1,2,
aws,g5.xlarge,4,16,x86_64,A10G,1,24,us-east-1,use1-az1,1,
aws,g5.4xlarge,16,64,x86_64,A10G,1,24,us-east-1,use1-az1,1.7,
aws,g5.8xlarge,32,128,x86_64,A10G,1,24,us-east-1,use1-az1,2.4,
gcp,g2-standard-4,4,16,x86_64,L4,1,24,us-central1,us-central1-a,0.9,
"""
L4 = "infra: aws, accelerators: L4"
SMALL = f"{L4}, network_tier: best"
BEST = f"{SMALL}, cpus: 16+"
POD = Machines(cloud="kubernetes", region="lab", instance_type="p", accelerator="H100:8", cpus=32, count=2)


@pytest.fixture(autouse=True)
def _catalog(tmp_path, monkeypatch):
    (tmp_path / "offers.csv").write_text(CATALOG)
    monkeypatch.setenv("SKYSTACK_CATALOG", str(tmp_path / "offers.csv"))


class Listener(Reporter):
    def __init__(self):
        self.notes, self.warnings = [], []
        self.note, self.warn = self.notes.append, self.warnings.append


def task(resources, count=2):
    Path("t.yaml").write_text(f"num_nodes: {count}\nresources: {{{resources}}}\n")
    return load_task(Path("t.yaml"), None, Overrides())


def options(resources, count=2, reporter=None):
    return SpecBuilder("dev", task(resources, count), RuntimeSpec(), reporter or Reporter())


def placed(resources, count=2, pin=None):
    placer = Placer(task(resources, count), lambda: options(resources, count).candidates, lambda cloud: {})
    return placer.choose(pin).machines


def test_faster_offers_come_first_among_those_of_about_their_price_and_the_user_hears_what_that_costs():
    said = Listener()
    both = "any_of: [{infra: aws}, {infra: gcp}], accelerators: L4, network_tier: best"
    kinds = [candidate.offer.instance_type for candidate in options(both, reporter=said).candidates]
    assert kinds == ["g2-standard-4", "g6.xlarge", "g6.xlarge", "g6.8xlarge", "g6.4xlarge"]
    assert "puts gcp g2-standard-4 ($0.90 an hour a node) ahead of aws g6.xlarge ($0.80" in said.notes[0]
    assert options(both.replace("any_of", "ordered")).candidates[-1].offer.instance_type == "g2-standard-4"
    assert placed(f"{BEST}, max_hourly_cost: 1.5").instance_type == "g6.4xlarge"


@pytest.mark.parametrize(("resources", "kind", "tier"), [(BEST, "g5.8xlarge", "best"), (SMALL, "g5.xlarge", None)])
def test_a_change_of_gpu_keeps_the_fast_network_but_buys_no_far_larger_machine_for_it(resources, kind, tier):
    moved = placed(resources.replace("L4", "A10G"), pin=Pin(placed(resources), 2))
    assert (moved.instance_type, moved.network_tier) == (kind, tier)


@pytest.mark.parametrize(("resources", "count"), [(L4, 1), ("infra: local", 1), (L4, 2)])
def test_where_it_would_change_nothing_the_machines_are_those_of_a_task_without_it(resources, count):
    assert placed(f"{resources}, network_tier: best", count) == placed(resources, count)


def test_a_launch_warns_once_of_machines_without_it_and_never_of_one_node():
    said = Listener()
    launch = options(f"{SMALL}, cpus: 4", reporter=said)
    for candidate in launch.candidates:
        launch.for_candidate(candidate)
    options(BEST, 1, said).for_record(None)
    options(BEST, 2, said).for_record(None)
    assert said.warnings == [
        "network_tier: best: skystack knows of no EFA on g6.xlarge, so the nodes get the usual network."
    ]


@pytest.mark.parametrize(
    ("resources", "told"), [(SMALL, "no EFA on g6.xlarge"), (f"{BEST}, image_id: 'docker:torch'", "only if torch has")]
)
def test_compile_and_a_dry_run_warn_too(resources, told):
    said = Listener()
    skystack.init()
    task(resources)
    skystack.offers("t.yaml", reporter=said)
    skystack.compile("t.yaml", reporter=said)
    assert [warning.count(told) for warning in said.warnings] == [1, 1]


@pytest.mark.parametrize(
    ("resources", "count", "is_declared", "tier"),
    [
        (BEST, 1, True, "best"),
        (L4, 2, False, "best"),
        (L4, 2, True, None),
        (f"{L4}, network_tier: standard", 2, False, None),
    ],
)
def test_a_cluster_keeps_its_tier_unless_the_task_takes_it_away(resources, count, is_declared, tier):
    assert placed(resources, count, Pin(placed(BEST), 2, is_declared)).network_tier == tier


@pytest.mark.parametrize("cloud", ["aws", "gcp", "azure", "kubernetes"])
def test_another_tier_replaces_the_nodes(cloud):
    before = Machines(cloud=cloud, instance_type="x", count=2)
    after = replace(before, network_tier=network_tier.BEST)
    assert replacement.destructive_changes(before, after) == ["network_tier (none) -> best"]


@pytest.mark.parametrize(
    ("cloud", "kind", "fields", "speed", "told"),
    [
        ("aws", "p5.48xlarge", {"accelerator": "H100:8"}, Speed.RDMA, None),
        ("aws", "p5.48xlarge", {"accelerator": "H100:8", "image": "ami-1"}, Speed.RDMA, "only if ami-1 has"),
        ("aws", "p5.48xlarge", {"accelerator": "H100:8", "container": "torch"}, Speed.RDMA, "only if torch has"),
        ("aws", "p5.48xlarge", {"accelerator": "H100:8", "disk_from": "r/i"}, Speed.RDMA, "if the cloned disk has"),
        ("aws", "c6i.32xlarge", {}, Speed.RDMA, "the default image lacks"),
        ("gcp", "a3-highgpu-8g", {"accelerator": "H100:8"}, Speed.FASTER, "does not set up GPUDirect"),
        ("gcp", "n1-standard-8", {"accelerator": "T4:1"}, Speed.FASTER, "gets gVNIC, and no RDMA."),
        ("gcp", "n2-standard-32", {"cpus": 32}, Speed.FASTER, "bills Tier_1 on top"),
        ("gcp", "n2d-standard-32", {"cpus": 32}, Speed.USUAL, "gets compact placement, and no RDMA."),
        ("gcp", "e2-standard-32", {"cpus": 32}, Speed.USUAL, "no faster network"),
        ("azure", "Standard_ND96isr_H100_v5", {"accelerator": "H100:8"}, Speed.RDMA, None),
        ("azure", "Standard_ND96isr_H100_v5", {"use_spot": True}, Speed.FASTER, "as spot they share no InfiniBand"),
        ("azure", "Standard_HB120rs_v3", {}, Speed.RDMA, "the default image lacks"),
        ("azure", "Standard_NC24ads_A100_v4", {"cpus": 24}, Speed.FASTER, "has no InfiniBand"),
        ("azure", "Standard_ND96isr_H100_v5", {"accelerator": "H100:8", "container": "torch"}, Speed.RDMA, "if torch"),
        ("azure", "Standard_DC4s_v2", {"cpus": 4}, Speed.USUAL, "no faster network"),
        ("azure", "Standard_B2s", {"cpus": 2}, Speed.USUAL, "no faster network"),
        ("ssh", "host", {}, Speed.RDMA, "sets up no network"),
        ("local", "local", {}, Speed.USUAL, "local has no faster network"),
    ],
)
def test_all_that_falls_short_is_told(cloud, kind, fields, speed, told):
    found = (
        registry.load(cloud).feature(FastNetwork).fabric(Machines(cloud=cloud, instance_type=kind, count=2, **fields))
    )
    assert found.speed is speed
    assert told in found.caveat if told else found.caveat is None


def test_only_several_interfaces_in_a_public_subnet_need_elastic_addresses():
    many = Machines(cloud="aws", instance_type="p6-b300.48xlarge", count=2)
    assert efa.interfaces(many.instance_type)[:2] == [(0, 0, "interface"), (1, 1, "efa-only")]
    cases = many, replace(many, settings=("use_internal_ips=true",)), replace(many, instance_type="g6.8xlarge")
    assert list(map(efa.needs_elastic_addresses, cases)) == [True, False, False]


def host(devices, **labels):
    allocatable = {"cpu": "96", "memory": "900Gi", "nvidia.com/gpu": "8", **devices}
    labels = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3", **labels}
    return Host.of({"metadata": {"name": "h", "labels": labels}, "status": {"allocatable": allocatable}})


@pytest.mark.parametrize(
    ("advertised", "gpus", "asked"),
    [
        ([{fast_network.EFA: "32"}] * 2, 8, {fast_network.EFA: "32"}),
        ([{fast_network.EFA: "32"}], 2, {fast_network.EFA: "8"}),
        ([{"rdma/ib": "1k"}, {"rdma/ib": "64"}, {}], 8, {"rdma/ib": "1"}),
        ([{"nvidia.com/mlnxnics": "8", "example.com/fpga": "1"}] * 2, 8, {"nvidia.com/mlnxnics": "8"}),
        ([{fast_network.EFA: "1"}], 2, None),
        ([{fast_network.EFA: "32"}, {fast_network.EFA: "0"}], 8, None),
        ([{fast_network.EFA: "32"}, {"rdma/ib": "64"}], 8, None),
    ],
)
def test_a_pod_asks_for_its_share_of_what_enough_hosts_advertise(advertised, gpus, asked):
    listed, machines = [host(devices) for devices in advertised], replace(POD, accelerator=f"H100:{gpus}")
    layer, told = fast_network.pod_layer(listed, machines), fast_network.fabric_on(listed, machines).caveat
    assert (layer["spec"]["containers"][0]["resources"]["limits"] if layer else None) == asked
    assert told is None if asked else "do not advertise RDMA or EFA for 2 such pods" in told


def test_the_users_pod_config_lies_over_the_devices():
    own = '{"spec": {"containers": [{"env": [{"name": "NCCL_IB_HCA", "value": "mine"}]}]}}'
    machines = replace(POD, network_tier="best", settings=(f"pod_config={own}",))
    layer = fast_network.pod_layer([host({"rdma/ib": "64"}, **{"ib.coreweave.cloud/fabric": "a"})] * 2, machines)
    marks = {"skystack-id": "a", "skystack-cluster": "dev", "skystack-deadline": "never"}
    (container,) = manifests.pod(machines, marks, 0, manifests.PodPlan("p", fabric=layer), None)["spec"]["containers"]
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "8", "rdma/ib": "1"}
    assert container["securityContext"] == {"capabilities": {"add": ["IPC_LOCK"]}}
    variables = {item["name"]: item["value"] for item in container["env"]}
    assert (variables["NCCL_IB_HCA"], variables["NCCL_SOCKET_IFNAME"]) == ("mine", "eth0")
    assert registry.load("kubernetes").feature(Access).host_access(machines) == {"capability IPC_LOCK"}


def test_hosts_that_cannot_be_seen_are_no_promise():
    assert "cannot be listed now" in registry.load("kubernetes").feature(FastNetwork).fabric(POD).caveat
    assert "needs the right to list nodes" in fast_network.fabric_on(None, POD).caveat
