"""What each cloud checks before it makes several nodes, and how one node's failure ends the attempt."""

import json
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from skystack.clouds import registry
from skystack.clouds.aws import lookups, self_stop
from skystack.clouds.features import Prices
from skystack.clouds.gcp import compute
from skystack.clouds.gcp import lookups as gcp_lookups
from skystack.clouds.kubernetes import hosts, preflight, volumes
from skystack.clouds.kubernetes.hosts import Host
from skystack.clouds.machines import Machines, Offer
from skystack.clouds.model import ClusterRef, Placement, Scope
from skystack.clouds.ssh import claims, transport
from skystack.engine import events
from skystack.errors import EngineError, InputError
from skystack.system import home
from skystack.system.reporting import SILENT
from skystack.task.model import Resources
from support.aws_api import Refusal, ScriptedAws

PODS = Machines(cloud="kubernetes", region="lab", instance_type="4CPU", cpus=4, count=3)
LAB = Placement("lab", None)


def configure(text):
    (home.folder() / "config.yaml").write_text(text)


def test_an_aws_reservation_counts_only_with_room_for_all_nodes(monkeypatch):
    held = {"CapacityReservationId": "cr-1", "InstanceType": "big", "AvailabilityZoneId": "az1"}
    held |= {"InstancePlatform": "Linux/UNIX", "AvailableInstanceCount": 2, "TotalInstanceCount": 4}
    ScriptedAws(monkeypatch).answers["DescribeCapacityReservations"] = {"CapacityReservations": [held]}
    configure("aws: {specific_reservations: [cr-1]}")
    offer = Offer("aws", "us-east-1", "az1", "big", False, 1)
    assert [len(registry.load("aws").feature(Prices).reserved([offer], count)) for count in (2, 3)] == [1, 0]

    site = {"region": "us-east-1", "instanceType": "big", "isSpot": False, "reservations": ["cr-1"], "count": 3.0}
    said = Mock()
    assert lookups._reservation(site, "az1", "", said) == {}
    said.warn.assert_called_once_with("The reservation cr-1 has room for 2 of 3 nodes, so it is not asked for.")
    assert lookups._reservation(site, "az1", "cr-1", said) == held


def test_a_gcp_reservation_counts_only_with_room_for_all_nodes(monkeypatch):
    sizes = {"count": "4", "inUseCount": "2", "instanceProperties": {"machineType": "a2-x"}}
    held = {"name": "paid", "status": "READY", "zone": "zones/a", "specificReservation": sizes}
    monkeypatch.setattr(compute, "everywhere", lambda *_: [held])
    configure("gcp: {project_id: mine, specific_reservations: [paid]}")
    monkeypatch.setenv("GOOGLE_OAUTH_ACCESS_TOKEN", "not-a-secret")
    offer = Offer("gcp", "r", "a", "a2-x", False, 1)
    assert [len(registry.load("gcp").feature(Prices).reserved([offer], count)) for count in (2, 3)] == [1, 0]

    site = {"project": "mine", "region": "r", "instanceType": "a2-x", "gpu": "", "gpuCount": 0, "isSpot": False}
    site |= {"reservations": ["paid"], "count": 3.0}
    said = Mock()
    assert gcp_lookups._reservation(site, "a", "", said) == {}
    said.warn.assert_called_once_with("The reservation paid has room for 2 of 3 nodes, so it is not asked for.")
    assert gcp_lookups._reservation(site, "a", "paid", said)["target"] == "paid"


def test_a_right_that_was_taken_back_for_another_node_is_no_failure(monkeypatch):
    aws = ScriptedAws(monkeypatch)
    aws.answers["ListRoles"] = {"Roles": [{"RoleName": "role", "Path": "/skystack/id/"}]}
    aws.answers["ListRolePolicies"] = {"PolicyNames": [self_stop.POLICY]}
    aws.answers["DeleteRolePolicy"] = Refusal("NoSuchEntity")
    instance = {"InstanceId": "i-1", "InstanceLifecycle": "spot", "IamInstanceProfile": {"Arn": "/skystack/id/p"}}
    switch = self_stop.prepare(ClusterRef("dev", "id", "aws", "", (), deadline=9), "us-east-1", instance, "down")
    assert (aws.calls[-1].action, switch.argument["instance"]) == ("DeleteRolePolicy", "i-1")


def with_cpus(*sizes):
    return [Host("h", {}, cpus, 64, 100, 0, True) for cpus in sizes]


def test_the_hosts_together_must_hold_all_pods():
    assert hosts.shortfall(with_cpus(9, 4), PODS, None) is None
    assert hosts.shortfall(with_cpus(0.3), replace(PODS, cpus=0.1), None) is None
    assert "needs 3 pods of 4CPU, and all hosts hold 2." in hosts.shortfall(with_cpus(7, 7, 3), PODS, None)
    assert hosts.shortfall(with_cpus(7), PODS, "gke") is None


@pytest.mark.parametrize(
    ("key", "hard", "used", "spec", "room"),
    [
        ("requests.nvidia.com/gpu", "32", "8", {}, None),
        ("requests.nvidia.com/gpu", "32", "9", {}, 2),
        ("cpu", "2", "1500m", {}, 1),
        ("pods", "2", "0", {}, 2),
        ("pods", "2", "0", {"scopes": ["BestEffort"]}, None),
        ("services", "0", "0", {}, None),
    ],
)
def test_a_quota_must_have_room_for_all_pods(key, hard, used, spec, room):
    pod = {"spec": {"containers": [{"resources": {"requests": {"cpu": "500m"}, "limits": {"nvidia.com/gpu": 8}}}]}}
    quota = {"metadata": {"name": "team"}, "spec": spec, "status": {"hard": {key: hard}, "used": {key: used}}}
    said = room and f"the quota team has room for {room} of 3 pods ({key}: {used} of {hard} in use)."
    assert preflight.quota_shortfall([quota], pod, 3) == said


@pytest.mark.parametrize(
    ("mode", "sizes", "serves"),
    [
        ("ReadWriteMany", (4, 4, 4), True),
        ("ReadWriteOnce", (4, 4, 4), False),
        ("ReadWriteOnce", (12,), True),
        ("ReadWriteOncePod", (12,), False),
    ],
)
def test_a_claim_must_be_one_that_all_pods_can_mount(mode, sizes, serves):
    assert volumes.can_be_shared({"spec": {"accessModes": [mode]}}, with_cpus(*sizes), PODS) is serves


def test_a_pool_needs_a_free_machine_for_each_node(monkeypatch):
    configure("ssh: {pools: {lab: {hosts: [a, alias-of-a, b, held]}}}")
    size = {"cpus": 4, "memory": 2**34, "disk": 2**37, "gpus": []}

    def look(host, request, **_):
        return {"mark": host.name[-1], "size": size, "holder": "cluster x" * (host.name == "held")}

    monkeypatch.setattr(transport, "call", look)
    cloud, two = registry.load("ssh"), Machines(cloud="ssh", region="lab", instance_type="host", count=2)
    assert cloud.preflight(two) is None
    cause = "No host is free and fits in ssh/lab for node 3 of 3. Host held: held by cluster x."
    assert cloud.preflight(replace(two, count=3))[:3] == (Scope.REGION, cause, False)
    assert cloud.preflight(replace(two, count=5)).is_final
    assert cloud.preflight(replace(two, cpus=8)).is_final
    with pytest.raises(InputError, match="a host holds one node, and the task has 2"):
        cloud.shape(replace(two, zone="a"), Resources())


def test_a_hosts_internal_ip_is_where_the_other_nodes_reach_it(monkeypatch):
    configure("ssh: {pools: {lab: {hosts: [{ip: a, internal_ip: 10.9.0.1}]}}}")
    seen = {"nodes": {"id-1-m": "running"}, "address": "192.0.2.1", "inner": "192.0.2.1"}
    monkeypatch.setattr(transport, "call", lambda *_, **__: seen)
    claims.add(claims.HostClaim("id-1-m@a", "lab"))
    (node,) = registry.load("ssh").observer(ClusterRef("dev", "id", "ssh", "", (LAB,))).nodes()
    assert (node.address, node.outer_address) == ("10.9.0.1", "192.0.2.1")


@pytest.mark.parametrize(
    ("name", "is_new", "gives_up"), [("node-1", True, True), ("node-1", False, False), ("runtime", True, False)]
)
def test_a_new_cluster_does_not_wait_out_its_other_nodes_once_one_has_failed(monkeypatch, name, is_new, gives_up):
    clock = SimpleNamespace(now=1.0)
    monkeypatch.setattr(events, "time", SimpleNamespace(monotonic=lambda: clock.now))
    reader = events.EventReader(SILENT, step_timeout=1500)
    reader.is_all_or_nothing = is_new

    def say(severity, message):
        reader.read(json.dumps({"diagnosticEvent": {"severity": severity, "message": message}}).encode())

    say("error", "no room")
    reader.read(json.dumps({"resOpFailedEvent": {"metadata": {"urn": f"urn::{name}"}}}).encode())
    reader.check_timeouts()
    clock.now += events.OTHER_NODES_TIMEOUT + 1
    causes = []
    for go_on in reader.check_timeouts, lambda: say("info", "> Waiting for the pod"):
        try:
            go_on()
        except EngineError as error:
            causes.append(str(error))
    assert causes == ["no room"] * 2 * gives_up
