"""What the ssh cloud decides without a host."""

import os
import shlex
import subprocess

import pytest

from skystack.clouds import registry
from skystack.clouds.machines import Machines
from skystack.clouds.model import ClusterRef, Node, NodeState, Placement, Scope
from skystack.clouds.ssh import claims, host_selection, pools, transport
from skystack.clouds.ssh.pools import Host
from skystack.clouds.ssh.transport import NodeTransport
from skystack.clusters import health
from skystack.clusters.record import Record
from skystack.errors import CloudError, EngineError, InputError
from skystack.provisioning.task_input import read_task
from skystack.system import home
from support.engine_errors import through_engine

GB = 2**30
LAB = Placement("lab", None)


def configure(pool):
    (home.folder() / "config.yaml").write_text(f"ssh:\n  pools:\n    lab: {pool}\n")


def seen(cpus=4, gpus=(), holder=None, nodes=()):
    size = {"cpus": cpus, "memory": 16 * GB, "disk": 100 * GB, "gpus": [["0", *gpu] for gpu in gpus]}
    places = {"address": None, "inner": None}
    return {"mark": "m", "size": size, "holder": holder, "nodes": dict.fromkeys(nodes, "running"), **places}


@pytest.fixture
def hosts(monkeypatch):
    """What each host answers. One that is not listed is dead."""
    answers = {}

    def call(host, request, **arguments):
        if host.name not in answers:
            raise CloudError(f"Host {host.name} does not answer.")
        return answers[host.name]

    monkeypatch.setattr(transport, "call", call)
    return answers


def machines(**fields):
    (resources,) = read_task(None, "true", {"infra": "ssh/lab", **fields}, None, None).resources
    (offer,) = registry.load("ssh").offers(resources)
    return Machines.of(offer, 1)


def test_a_host_takes_what_it_does_not_give_from_its_pool():
    configure("{user: a, port: 2, hosts: [one, {ip: two, user: b, port: 22}]}")
    assert [(host.name, host.user) for host in pools.hosts_at(LAB)] == [("one:2", "a"), ("two", "b")]


@pytest.mark.parametrize(
    ("pool", "problem"),
    [
        (
            "{hosts: [{ip: a, password: hush}]}",
            r"config.yaml:3: ssh.pools.lab.hosts\[0\].password: .* Log in with a key",
        ),
        ("{hosts: [-oProxyCommand=x]}", "cannot start with -"),
        ("{user: 'a b', hosts: [a]}", "may have only letters"),
        ("{hosts: [a, a]}", "twice"),
        ("{hosts: []}", "has no hosts"),
    ],
)
def test_a_bad_pool_is_refused_with_its_place(pool, problem):
    configure(pool)
    with pytest.raises(InputError, match=problem):
        pools.current()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ["small", "big", "gpu"]),
        ({"cpus": "8"}, ["big"]),
        ({"cpus": "2", "memory": "16x"}, []),
        ({"accelerators": "l4"}, ["gpu"]),
        ({"accelerators": "nvidia:24GB+"}, ["gpu"]),
        ({"accelerators": "L4:2"}, []),
    ],
)
def test_only_free_hosts_that_fit_are_candidates_and_gpus_are_spared(hosts, fields, expected):
    configure("{hosts: [dead, gpu, held, small, big]}")
    hosts |= {"gpu": seen(gpus=[("L4", 23034)]), "held": seen(64, holder="x"), "small": seen(), "big": seen(8)}
    search = host_selection.HostSearch(LAB, host_selection.required_resources(machines(**fields)))
    assert [host.name for host, _ in search.candidates()] == expected


def test_a_full_pool_lets_failover_go_on_and_says_why_for_each_host(hosts):
    configure("{hosts: [dead, held, small]}")
    hosts |= {"held": seen(64, holder="cluster x"), "small": seen()}
    cloud = registry.load("ssh")
    setback = cloud.preflight(machines(cpus="8"))
    search = host_selection.HostSearch(machines().placement, host_selection.required_resources(machines(cpus="8")))
    late = cloud.classify(through_engine(search.failure()))
    assert (late.scope, sorted(late.cause.split())) == (setback.scope, sorted(setback.cause.split()))
    assert cloud.classify(EngineError(setback.cause)).scope is Scope.EVERYTHING
    assert all(text in setback.cause for text in ("dead does not answer", "held by cluster x", "needs 8+ CPUs"))
    assert (setback.scope, cloud.preflight(machines(infra="ssh/lab/held")).scope) == (Scope.REGION, Scope.ZONE)
    assert cloud.classify(through_engine(CloudError("Host held does not answer"))).scope is Scope.EVERYTHING


def test_a_dead_host_makes_a_cluster_unknown_only_if_it_may_hold_it(hosts):
    configure("{hosts: [dead, alive]}")
    hosts["alive"] = seen(nodes=["other-1-m"])
    cloud = registry.load("ssh")
    mine = cloud.observer(ClusterRef("a", "mine", "ssh", cloud.account(LAB), (LAB,)))
    theirs = cloud.observer(ClusterRef("b", "theirs", "ssh", "a teammate's", (LAB,)))
    assert mine.nodes() == []
    claims.add(claims.HostClaim("mine-1-m@dead", "lab"))
    for observer in mine, theirs:
        with pytest.raises(CloudError, match="dead does not answer"):
            observer.nodes()

    hosts["alive"] = seen(nodes=["theirs-1-m"])
    assert [(node.id, node.state) for node in theirs.nodes()] == [("theirs-1-m@alive", NodeState.RUNNING)]
    hosts["alive"] = seen()
    assert (theirs.nodes(), [item.id for item in theirs.leftovers()]) == ([], ["theirs-1-m@alive"])


def test_a_node_on_a_host_that_this_pool_lacks_is_unknown_and_not_gone(hosts):
    configure("{hosts: [alive]}")
    hosts["alive"] = seen()
    cluster = ClusterRef("b", "theirs", "ssh", "a teammate's", (LAB,))
    record = Record(cluster=cluster, backend="", is_declared=False, nodes=(Node("theirs-1-m@far", NodeState.RUNNING),))
    now = health.refreshed(record, thorough=False)
    assert (now.nodes[0].state, "far" in now.reason) == (NodeState.UNKNOWN, True)


def test_a_command_reaches_the_nodes_shell_as_it_was_typed(tmp_path):
    node = tmp_path / "a b/.skystack-pool/id/home"
    node.mkdir(parents=True)
    (node / ".bashrc").write_text("A=rc")
    text = 'it\'s $(x) `y` \\ "z"'
    line = NodeTransport(Host("box"), "id").shell(f"echo $# $A ~ {shlex.quote(text)}")[-1]
    login = {"HOME": str(tmp_path / "a b"), "PATH": os.defpath}
    assert subprocess.check_output(["sh", "-c", line], env=login, text=True) == f"0 rc {node} {text}\n"
