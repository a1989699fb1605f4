"""`launch --replace` keeps a cluster when its successor is sure to be refused, and only then."""

from unittest.mock import Mock

import pytest

from skystack.clouds.kubernetes import preflight
from skystack.clouds.kubernetes.api import ApiError
from skystack.clouds.ssh import transport
from skystack.compiler.spec import RuntimeSpec
from skystack.errors import NoCapacityError
from skystack.provisioning.failover import Failover
from skystack.provisioning.task_input import SpecBuilder, read_task
from skystack.system import home
from skystack.system.reporting import SILENT

FORBIDDEN = 'Error from server (Forbidden): pods "p" is forbidden:'


def refusal(text):
    (file := home.folder() / "task.yaml").write_text(text)
    options = SpecBuilder("dev", read_task(file, None, None, None, None), RuntimeSpec(), SILENT)
    failover = Failover(options, make=None, clear=None, until_up=False)
    try:
        failover.refuse_if_hopeless(options.for_record(None))
    except NoCapacityError as error:
        return str(error)
    return None


@pytest.fixture
def server(monkeypatch):
    """One host of 8 CPUs, and a quota of 4 that the old pod fills."""
    host = {"metadata": {"name": "h"}, "status": {"allocatable": {"cpu": "8", "memory": "64Gi"}}}
    figures = {"hard": {"requests.cpu": "4"}, "used": {"requests.cpu": "4"}}
    listings = {"nodes": [host], "resourcequotas": [{"metadata": {"name": "small"}, "spec": {}, "status": figures}]}
    server = Mock()
    server.listing = lambda kind, *_, **__: listings.get(kind, [])
    server.find = lambda address: None if "claims" in address else {"metadata": {"uid": "u"}}
    server.create.side_effect = ApiError("lab", f"{FORBIDDEN} exceeded quota: small")
    monkeypatch.setattr(preflight, "Api", lambda _: server)
    return server


@pytest.mark.parametrize(
    ("task", "answer", "cause"),
    [
        ("volumes: {/data: none}", None, "there is no persistent volume claim none"),
        ("num_nodes: 9", None, "all hosts hold 4"),
        ("num_nodes: 3", None, "the quota small has room for 2 of 3 pods (requests.cpu: 4 in all)"),
        ("", 'Error from server (BadRequest): unknown field "spec.nodeSelecter"', "nodeSelecter"),
        ("", f"{FORBIDDEN} failed quota: small: must specify limits.cpu", "must specify limits.cpu"),
    ],
)
def test_a_pod_stays_when_its_successor_cannot_be_made(server, task, answer, cause):
    if answer:
        server.create.side_effect = ApiError("lab", answer)
    assert cause in refusal(f"resources: {{infra: k8s/lab, cpus: 2}}\n{task}")


def test_the_quota_that_a_pod_fills_is_free_for_its_successor(server):
    assert refusal("resources: {infra: k8s/lab, cpus: 4}") is None
    assert "room for 0 of 1 pods" in refusal("resources: {infra: k8s/lab, cpus: 5}")


def test_a_pools_host_must_fit_the_successor_and_need_not_be_free(monkeypatch):
    (home.folder() / "config.yaml").write_text("ssh: {pools: {lab: {hosts: [box]}}}")
    size = {"cpus": 4, "memory": 2**34, "disk": 2**37, "gpus": []}
    monkeypatch.setattr(transport, "call", lambda *_, **__: {"mark": "m", "size": size, "holder": "cluster dev"})
    assert refusal("resources: {infra: ssh/lab, cpus: 4}") is None
    assert "needs 8+ CPUs" in refusal("resources: {infra: ssh/lab, cpus: 8}")
