"""A stack's outputs under plain `pulumi`. Those of a cloud are tested on its rig."""

from dataclasses import replace

import pytest

from skystack.clouds.local.observer import LocalObserver
from skystack.clouds.model import ClusterRef, Node, NodeState
from skystack.errors import CloudError
from skystack.provider import addresses
from skystack.system.reporting import SILENT
from support.user import count

UP = ("up", "--yes", "--skip-preview")
HEAD = Node("head", NodeState.RUNNING, "10.0.0.1", public_address="203.0.113.1")
WORKER = Node("worker", NodeState.RUNNING, "10.0.0.2")


@pytest.mark.engine
def test_a_stack_exports_its_outputs_and_keeps_its_addresses_while_it_is_stopped(user):
    user.sky("init")
    user.task("stacks/dev.yaml", resources={"infra": "local", "ports": "8080-8081"}, setup=count(), run="true")
    user.sky("compile", "stacks/dev.yaml")
    user.pulumi("stack", "init", "dev")
    user.pulumi(*UP)
    outputs, cluster = user.stack_outputs(), user.status()
    ip = user.sky("status", "dev", "--ip").stdout.strip()
    assert outputs == {
        **dict.fromkeys(["cluster_id", "clusterId"], cluster["id"]),
        **dict.fromkeys(["config_hash", "configHash"], cluster["config_hash"]),
        **dict.fromkeys(["job_id", "jobId"], 1),
        "name": "dev",
        "nodes": [user.node_folders()[0].name],
        "head_ip": ip,
        "ips": [ip],
        "endpoints": {"8080": f"{ip}:8080", "8081": f"{ip}:8081"},
        "ssh_command": "skystack ssh dev",
        "hourly_cost": 0,
    }
    assert "Outputs:" not in user.pulumi("preview", "--expect-no-changes").text

    user.sky("stop", "dev", "-y")
    user.pulumi(*UP)
    assert (user.stack_outputs(), user.setups()) == (outputs, ["setup"])


def looked_up(monkeypatch, nodes, endpoints=None):
    monkeypatch.setattr(LocalObserver, "nodes", nodes)
    if endpoints:
        monkeypatch.setattr(LocalObserver, "endpoints", endpoints)
    cluster = ClusterRef("dev", "id", "local", "me", ()).to_json()
    return addresses.look_up(
        {"cluster": cluster, "nodes": ["head", "worker"], "ports": ["80"], "mayWait": False}, SILENT
    )


def no_answer(*_):
    raise CloudError("No answer.")


def test_only_what_the_cloud_says_of_running_nodes_is_an_address(monkeypatch):
    ips = ["203.0.113.1", "10.0.0.2"]
    assert looked_up(monkeypatch, lambda _: [WORKER, HEAD]) == {"ips": ips, "endpoints": {"80": "203.0.113.1:80"}}
    assert looked_up(monkeypatch, lambda _: [HEAD, replace(WORKER, state=NodeState.STOPPED)]) == {}
    assert looked_up(monkeypatch, no_answer) == {}
    assert looked_up(monkeypatch, lambda _: [HEAD, WORKER], no_answer) == {"ips": ips}
