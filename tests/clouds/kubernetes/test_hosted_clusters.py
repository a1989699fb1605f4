"""Kubernetes as EKS, AKS and GKE sell it: their hosts, policies, autoscalers and queues. No server is asked."""

import csv
import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

import skystack
from skystack.catalog.ranking import rank
from skystack.clouds import cluster_tags, config, registry
from skystack.clouds.kubernetes import api, contexts, errors, gpus, manifests, offers, on_node, preflight, startup
from skystack.clouds.kubernetes.api import ApiError
from skystack.clouds.model import ClusterRef, Placement, Scope
from skystack.compiler.compile import compile_runtime, compile_task, load_task
from skystack.compiler.placement import Placer
from skystack.compiler.project import Project
from skystack.errors import InputError
from skystack.system import home
from skystack.system.reporting import SILENT
from skystack.task.model import Overrides

MARKS = cluster_tags.of(ClusterRef("dev", "abc", "kubernetes", "", (), owner="me"))
G5 = {gpus.INSTANCE_TYPE: "g5.xlarge"}
PRIVILEGED = "{pod_config: {spec: {containers: [{securityContext: {privileged: true}}]}}}"


def node(labels=(), cpus=4, memory=15.4, gpu_count=1, taints=()):
    """As on EKS, Kubernetes keeps 80 millicores and a gigabyte for itself."""
    whole = {"cpu": str(cpus), "memory": f"{memory}Gi", gpus.RESOURCE: str(gpu_count)}
    left = whole | {"cpu": f"{cpus * 1000 - 80}m", "memory": f"{memory - 1}Gi"}
    metadata = {"name": "host-1", "labels": dict(labels)}
    return {"metadata": metadata, "spec": {"taints": taints}, "status": {"capacity": whole, "allocatable": left}}


@pytest.fixture
def server(monkeypatch):
    """Lists `hosts`, and admits a pod as it is."""
    server = Mock(hosts=[node(G5)])
    server.listing = lambda kind, *_, **__: server.hosts if kind == "nodes" else []
    server.find = lambda address: None if "runtimeclasses" in address else {"metadata": {"uid": "u"}}
    server.create.side_effect = lambda _, pod: pod
    for module in offers, preflight:
        monkeypatch.setattr(module, "Api", lambda _: server)
    monkeypatch.setattr(startup, "_connect_for_plan", lambda inputs: (server, inputs.pop("machines")))
    return server


def configure(section):
    (home.folder() / "config.yaml").write_text(f"kubernetes: {section}")


def compiled(text):
    Path("t.yaml").write_text(text)
    task = load_task(Path("t.yaml"), None, Overrides())
    placer = Placer(task, lambda: rank(task, [], SILENT), lambda cloud: config.machine_settings(cloud, "dev"))
    return compile_task(task, compile_runtime(task, Project(Path.cwd()), Path.cwd()), placer.choose(None))


def machines_for(demands="", rest=""):
    return compiled(f"resources: {{infra: k8s/lab, {demands}}}\n{rest}").spec.machines


def pod_for(machines, reporter=SILENT):
    assert preflight.check(machines) is None
    _, state = startup.PodPlanHandler().create(
        {"cluster": "dev", "rank": 0, "deadline": 0, "machines": machines}, reporter
    )
    return manifests.pod(machines, MARKS, 0, manifests.PodPlan(**json.loads(state["siting"])), None)["spec"]


def selected(spec):
    (term,) = spec["affinity"]["nodeAffinity"][manifests.REQUIRED]["nodeSelectorTerms"]
    return {rule["key"]: rule["values"] for rule in term["matchExpressions"]}


@pytest.mark.parametrize("cloud", ["aws", "azure"])
def test_a_host_without_a_gpu_label_is_known_by_its_instance_type(cloud):
    lines = (Path(skystack.__file__).parent / "clouds" / cloud / "prices.csv").read_text().splitlines()
    rows = list(csv.DictReader(line for line in lines if not line.startswith("#")))
    listed = {row["instance_type"]: row["accelerator"] for row in rows if float(row["accelerator_count"] or 0) >= 1}
    read = {row["instance_type"]: gpus.names({gpus.INSTANCE_TYPE: row["instance_type"]}) for row in rows}
    assert {kind: names[gpus.INSTANCE_TYPE] for kind, names in read.items() if names} == listed


def test_a_divided_gpu_does_not_pass_for_the_board_that_the_clouds_label_names():
    labels = {gpus.KARPENTER: "t4", gpus.INSTANCE_TYPE: "g4dn.xlarge"}
    assert gpus.label_for("T4", labels | {gpus.PRODUCT: "Tesla-T4-SHARED"}) is None
    assert gpus.label_for("T4", labels | {gpus.PRODUCT: "Tesla-T4"}) == (gpus.PRODUCT, "Tesla-T4")


@pytest.mark.parametrize("name", ["A6000", "RTXA6000"])
def test_a_workstation_gpu_has_both_its_names(name):
    assert gpus.label_for(name, {gpus.PRODUCT: "NVIDIA-RTX-A6000"})


def test_a_stock_aks_pool_takes_a_gpu_task(server):
    taint = {"key": "sku", "value": "gpu", "effect": "NoSchedule"}
    server.hosts = [node({gpus.INSTANCE_TYPE: "Standard_NC4as_T4_v3"}, memory=27.4, taints=[taint])]
    spec = pod_for(machines_for("gpus: T4"))
    assert selected(spec) == {gpus.INSTANCE_TYPE: ["Standard_NC4as_T4_v3"]}
    assert taint | {"operator": "Equal"} in spec["tolerations"]


@pytest.mark.parametrize(
    ("hosts", "demands", "rest", "kind", "cpu", "memory"),
    [
        ([node(G5)], "gpus: A10G", "", "4CPU--16GB--A10G:1", "2940m", "12698Mi"),
        ([node(G5, 2, 7.3)], "gpus: A10G", "", "2CPU--7GB--A10G:1", "1440m", "4838Mi"),
        ([node(cpus=8, memory=31)], "cpus: 8", "", "8CPU--8GB", "6920m", "8192Mi"),
        ([node(cpus=8, memory=31)], "cpus: 4", "num_nodes: 2", "4CPU--4GB", "3460m", "4096Mi"),
        ([node(cpus=8, memory=31), node(cpus=16, memory=62)], "cpus: 8", "", "8CPU--8GB", "8000m", "8192Mi"),
    ],
)
def test_a_pod_that_fills_its_host_leaves_room_for_kubernetes(server, hosts, demands, rest, kind, cpu, memory):
    server.hosts = hosts
    machines = machines_for(demands, rest)
    requests = pod_for(machines)["containers"][0]["resources"]["requests"]
    assert (machines.instance_type, requests) == (kind, {"cpu": cpu, "memory": memory})


@pytest.mark.parametrize(
    ("host", "demands", "remedy"),
    [
        (node(), "gpus: L4", "kubectl --context=lab label node host-1 skypilot.co/accelerator=NAME"),
        (node(G5, gpu_count=0), "gpus: A10G", "install NVIDIA's device plugin"),
        (node({"cloud.google.com/gke-nodepool": "a"}, gpu_count=0), "gpus: L4", "kubernetes.autoscaler to gke"),
        (node({"eks.amazonaws.com/compute-type": "auto"}, gpu_count=0), "gpus: L4", "autoscaler to eks-auto"),
        (node(gpu_count=0), "gpus: L4", "to generic in .*, and give the pool the label skypilot.co/accelerator=l4"),
        (node(G5), "gpus: A10G, cpus: 5", "needs 5CPU--20GB--A10G:1. The largest: 4 CPUs, 15 GB"),
    ],
)
def test_a_pool_that_cannot_be_used_is_named_with_the_remedy(server, host, demands, remedy):
    server.hosts = [host]
    with pytest.raises(InputError, match=remedy):
        machines_for(demands)


def test_eks_auto_mode_is_asked_for_a_host_by_its_own_label(server):
    configure("{autoscaler: eks-auto}")
    assert selected(pod_for(machines_for("gpus: L4"))) == {"eks.amazonaws.com/instance-gpu-name": ["l4"]}


def test_a_taint_is_named_with_its_toleration_unless_kubernetes_adds_that(server):
    taints = [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}, {"key": "team", "effect": "NoExecute"}]
    server.hosts = [node(taints=taints)]
    setback = preflight.check(machines_for())
    assert (setback.scope, setback.is_final) == (Scope.ZONE, True)
    advice = "spec: {tolerations: [{key: team, operator: Exists}]}"
    assert f"has the taint team:NoExecute. If you may use it, add `{advice}`" in setback.cause
    assert preflight.check(machines_for(rest=f"config: {{kubernetes: {{pod_config: {{{advice}}}}}}}")) is None
    server.create.side_effect = lambda *_: {"spec": {"tolerations": [{"operator": "Exists"}]}}
    assert preflight.check(machines_for()) is None


@pytest.mark.parametrize(
    ("annotations", "request_", "told"), [({startup.AUTOPILOT_ANNOTATION: "{}"}, "10Gi", "10Gi"), ({}, None, "1Gi")]
)
def test_a_limit_on_files_is_raised_on_autopilot_and_told_everywhere(server, annotations, request_, told):
    container = {"name": "node", "resources": {"limits": {"ephemeral-storage": "1Gi"}}}
    server.create.side_effect = lambda *_: {
        "metadata": {"annotations": annotations},
        "spec": {"containers": [container]},
    }
    reporter = Mock()
    requests = pod_for(machines_for(), reporter)["containers"][0]["resources"]["requests"]
    assert requests.get("ephemeral-storage") == request_
    assert f"ends a pod that writes more than {told} of files" in reporter.warn.call_args[0][0]


@pytest.mark.parametrize(
    "said",
    [
        '(Forbidden): admission webhook "validation.gatekeeper.sh" denied the request: [repos] bad image',
        '(BadRequest): admission webhook "validate.kyverno.svc-fail" denied the request:\n\nresource was blocked',
        "(Invalid): pods \"p\" is invalid: : ValidatingAdmissionPolicy 'a' with binding 'b' denied request: no",
        '(Forbidden): pods "p" is forbidden: violates PodSecurity "restricted:latest"',
        '(Forbidden): pods "p" is forbidden: failed quota: team: must specify limits.cpu for: node',
        '(Forbidden): pods "p" is forbidden: maximum cpu usage per Container is 1, but limit is 2',
    ],
)
def test_a_policy_rules_out_only_its_own_place_before_a_pod_is_made(server, said):
    server.create.side_effect = ApiError("lab", f"Error from server {said}")
    setback = preflight.check(machines_for())
    assert (setback.scope, setback.is_final, setback.is_denial) == (Scope.ZONE, True, True)


def test_a_policy_against_the_trial_pods_account_says_nothing_of_the_real_pod(server):
    said = 'Error from server (Forbidden): admission webhook "a" denied the request: default ServiceAccount'
    server.create.side_effect = ApiError("lab", said)
    assert preflight.check(machines_for()) is None


def test_a_quota_in_use_is_worth_waiting_for(server):
    said = 'Error from server (Forbidden): pods "p" is forbidden: exceeded quota: team'
    server.create.side_effect = ApiError("lab", said)
    early, late = preflight.check(machines_for()), errors.TABLE.classify(said)
    assert (early.scope, early.is_final, early.wait) == (Scope.ZONE, False, 0)
    assert (late.is_final, late.wait) == (False, errors.QUOTA_LAG)


def test_a_task_that_mounts_a_bucket_goes_elsewhere_unless_its_pod_may_mount(server, monkeypatch):
    Path("kubeconfig").write_text("current-context: lab")
    monkeypatch.setenv("KUBECONFIG", "kubeconfig")
    monkeypatch.setattr(contexts, "_problems", lambda _: {Placement("lab", "ml"): None})
    monkeypatch.setattr(type(registry.load("aws")), "check", lambda _: "")
    mount = "file_mounts: {/data: {source: 's3://data'}}\n"
    clouds = {
        mount: "aws",
        "file_mounts: {/data: 's3://data'}": "kubernetes",
        f"{mount}config: {{kubernetes: {PRIVILEGED}}}": "kubernetes",
        mount + "resources: {ordered: [{infra: k8s/lab}, {infra: aws}]}": "aws",
    }
    assert {text: compiled(text).spec.machines.cloud for text in clouds} == clouds
    rank(compiled(mount).task, [], reporter := Mock())
    assert reporter.note.call_args[0][0].startswith("Passing over kubernetes: t.yaml:1: file_mounts")
    with pytest.raises(InputError, match=r"t.yaml:1: file_mounts.*cannot be mounted on kubernetes.*privileged"):
        compiled(mount + "resources: {infra: k8s/lab}").check_deployable()
    configure(PRIVILEGED)
    allowed = compiled(mount)
    allowed.check_deployable()
    assert allowed.spec.machines.cloud == "kubernetes"


def test_only_a_privileged_pod_with_gpus_lists_them_first_without_the_privilege(server):
    assert "initContainers" not in pod_for(machines_for("gpus: A10G"))
    configure(PRIVILEGED)
    assert "initContainers" not in pod_for(machines_for())
    spec = pod_for(machines_for("gpus: A10G"))
    (first,), (main,) = spec["initContainers"], spec["containers"]
    assert (first["resources"], first["securityContext"]) == (main["resources"], {"privileged": False})
    listing = "GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aa)\n  MIG 1g.5gb      Device  0: (UUID: MIG-bb)\n"
    assert on_node.own_gpus(listing) == "MIG-bb"


@pytest.mark.parametrize(
    ("image", "whole"),
    [
        (None, "docker.io/library/python:3.12-bookworm"),
        ("ubuntu:22.04", "docker.io/library/ubuntu:22.04"),
        ("nvidia/cuda:12.4.1-base-ubuntu22.04", "docker.io/nvidia/cuda:12.4.1-base-ubuntu22.04"),
        *((name, name) for name in ("nvcr.io/nvidia/pytorch", "registry:5000/a", "localhost/a")),
    ],
)
def test_an_image_is_named_with_its_registry(server, image, whole):
    assert pod_for(replace(machines_for(), image=image))["containers"][0]["image"] == whole


def pending(message="0/3 nodes are available", labels=(), **spec):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    status = {"phase": "Pending", "conditions": [condition] if message else []}
    return {"metadata": {"namespace": "n", "name": "p", "labels": dict(labels)}, "spec": spec, "status": status}


def events(*pairs):
    return [{"reason": a, "message": b, "lastTimestamp": f"2026-01-01T00:00:0{n}Z"} for n, (a, b) in enumerate(pairs)]


NO_POOL = "NotTriggerScaleUp", "pod didn't trigger scale-up: 2 node(s) didn't match Pod's node affinity/selector"
SCALING = "TriggeredScaleUp", "pod triggered scale-up: [{pool 0->1 (max: 3)}]"
NO_NODE_POOL = "FailedScheduling", "Failed to schedule pod, incompatible requirements"
NOMINATED = "Nominated", "Pod should schedule on: nodeclaim/gpu-a"
SHARED = {"ephemeral": {"volumeClaimTemplate": {"spec": {"accessModes": ["ReadWriteMany"]}}}}
UNBOUND = "pod has unbound immediate PersistentVolumeClaims"


@pytest.mark.parametrize(
    ("pod", "seen", "timeout", "is_given", "patience"),
    [
        (pending(), events(NO_POOL), 900, False, 60),
        (pending(), events(NO_NODE_POOL), 900, False, 60),
        (pending(), events(SCALING, NO_POOL), 900, False, 60),
        (pending(), events(NO_POOL, SCALING, ("FailedScheduling", "0/3 nodes")), 900, False, 900),
        (pending(), events(NO_POOL), 900, True, 900),
        (pending(), events(NOMINATED), 10, False, 900),
        (pending(), events(NOMINATED), 10, True, 10),
        (pending(schedulingGates=[{"name": "kueue.x-k8s.io/admission"}]), [], 10, True, 24 * 3600),
        (pending(labels={"kueue.x-k8s.io/managed": "true"}), [], 10, False, 900),
        (pending(UNBOUND, volumes=[SHARED]), [], 10, False, 600),
        (pending(None, volumes=[{"persistentVolumeClaim": {"claimName": "a"}}]), [], 10, False, 600),
        (pending("1 Insufficient cpu", volumes=[SHARED]), [], 10, False, 10),
    ],
)
def test_a_pod_waits_as_long_as_its_autoscaler_queue_or_volume_needs(pod, seen, timeout, is_given, patience):
    assert startup.wait_reason(pod, seen, timeout, is_given).timeout == patience


def test_the_autoscalers_reason_is_told():
    assert startup.wait_reason(pending(), events(NO_POOL), 900).cause.endswith(": ".join(NO_POOL))


def test_a_login_plugins_words_hide_no_answer_and_are_shown_when_it_waits(monkeypatch, tmp_path):
    Path("kubeconfig").write_text("contexts: [{name: lab, context: {}}]")
    monkeypatch.setenv("KUBECONFIG", "kubeconfig")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    said = 'WARNING: the plugin is old\nError from server (NotFound): pods "p" not found'
    (tmp_path / "kubectl").write_text(f"#!/bin/sh\necho '{said}' >&2; exit 1")
    (tmp_path / "kubectl").chmod(0o755)
    assert api.Api("lab").find("/a") is None
    monkeypatch.setattr(subprocess, "run", Mock(side_effect=subprocess.TimeoutExpired("", 60, stderr=b"Enter AB12\n")))
    with pytest.raises(ApiError, match=r"run `kubectl --context=lab version`\. It said: Enter AB12"):
        api.Api("lab").find("/a")
