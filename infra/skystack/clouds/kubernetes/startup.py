"""The resources around a pod: the Site, which plans it, and the Node, which waits for it to start."""

import json
import re
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

from skystack.clouds.handler import Change, Handler, Properties
from skystack.clouds.kubernetes import (
    contexts,
    errors,
    hosts,
    manifests,
    pod_config,
    pods,
    preflight,
    scheduling,
    settings,
)
from skystack.clouds.kubernetes.api import Api, ApiError, Json
from skystack.clouds.kubernetes.errors import NO_SHELL, NOT_PULLED, NOT_SCHEDULED, NOT_STARTED
from skystack.clouds.kubernetes.settings import SCALING_TIMEOUT
from skystack.clouds.kubernetes.transport import INSTALLING, ExecTransport
from skystack.clouds.machines import Machines
from skystack.clouds.model import NodeState
from skystack.errors import SkystackError
from skystack.system.reporting import Reporter

# Seconds: for what may pass by itself, for a volume or a network that keeps failing, and for a large image.
BRIEF_TIMEOUT, STUCK_TIMEOUT, PULL_TIMEOUT = 60, 300, 3600
# Seconds: for a network file system to be made, for a package manager, and for a turn in a queue such as Kueue's.
VOLUME_TIMEOUT, INSTALL_TIMEOUT, QUEUE_TIMEOUT = 600, 900, 24 * 3600
# The events by which the Cluster Autoscaler and Karpenter say that a host is coming.
SCALING_UP = ("TriggeredScaleUp", "Nominated")
SUMMARIES = {
    NOT_SCHEDULED: "The pod is not scheduled",
    NOT_PULLED: "The image is not pulled",
    NOT_STARTED: "The pod has not started",
    NO_SHELL: "The image lacks sh, which skystack needs",
}
KUEUE_LABEL = "kueue.x-k8s.io/managed"
PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError")
TEMPORARY_PULL_ERROR = re.compile(
    r"QPS exceeded|i/o timeout|TLS handshake timeout|unexpected EOF|Too Many Requests|: 50\d "
)
AUTOPILOT_ANNOTATION = "autopilot.gke.io/resource-adjustment"
# The most that GKE Autopilot allows every pod. Unasked it gives 1 GiB, which installing PyTorch exceeds.
AUTOPILOT_DISK = "10Gi"


class WaitReason(NamedTuple):
    code: str
    cause: str
    # Seconds after which the pod is given up.
    timeout: float

    def as_error(self) -> SkystackError:
        return SkystackError(f"{SUMMARIES[self.code]}: {self.cause.removeprefix('Error: ')}.", code=self.code)


def wait_reason(pod: Json, events: Sequence[Json], provision_timeout: int, is_given: bool = False) -> WaitReason:
    """Returns why a pod does not run, and how long to wait. `is_given` says that the user has chosen the timeout."""
    warnings = [event for event in events if event.get("type") != "Normal"]
    node, status = pods.as_node(pod), pod.get("status", {})
    cause = node.cause or f"it is {node.state}"
    if node.state in (NodeState.GONE, NodeState.TERMINATING):
        if '"sh": executable file not found' in cause:
            return WaitReason(NO_SHELL, cause, 0)
        return WaitReason(NOT_STARTED, cause, 0)
    if not pod["spec"].get("nodeName"):
        found = _unscheduled(pod, events, provision_timeout, is_given)
        return found._replace(timeout=inf) if provision_timeout < 0 else found
    for wait in pods.waiting_states(pod):
        words = pods.describe(wait)
        if wait.get("reason") in PULL_FAILURES:
            # Before Kubernetes 1.32, the message of a back-off does not repeat the cause.
            words = "; ".join(
                [words, *(w["message"] for w in warnings if "Failed to pull" in w.get("message", ""))][:2]
            )
            return WaitReason(NOT_PULLED, words, BRIEF_TIMEOUT if TEMPORARY_PULL_ERROR.search(words) else 0)
        if wait.get("reason") in ("CreateContainerConfigError", "CreateContainerError"):
            return WaitReason(NOT_STARTED, words, 0 if wait["reason"].endswith("ConfigError") else BRIEF_TIMEOUT)
    # Without a sandbox there is no pull yet, so the time goes on these failures.
    conditions = status.get("conditions", ())
    has_sandbox = any(c["type"] == "PodReadyToStartContainers" and c["status"] == "True" for c in conditions)
    if failures := [w for w in warnings if w.get("reason") != "FailedScheduling" and _is_recent(w) and not has_sandbox]:
        return WaitReason(NOT_STARTED, pods.describe(failures[-1]), STUCK_TIMEOUT)
    return WaitReason(NOT_STARTED, cause, PULL_TIMEOUT)


def _unscheduled(pod: Json, events: Sequence[Json], timeout: int, is_given: bool) -> WaitReason:
    if gates := pod["spec"].get("schedulingGates"):
        cause = f"it waits for its turn, behind the gate {', '.join(gate['name'] for gate in gates)}"
        return WaitReason(NOT_SCHEDULED, cause, max(timeout, QUEUE_TIMEOUT))
    reported = pods.cause(pod)
    cause = reported or "it is pending"
    limit = timeout
    decision = _autoscaler_event(events)
    if decision:
        cause += f". {pods.describe(decision)}"
    if decision and decision["reason"] not in SCALING_UP and not is_given:
        # The autoscaler may yet decide otherwise, as when a host that it has just removed frees its limit.
        limit = min(timeout, BRIEF_TIMEOUT)
    elif (decision or KUEUE_LABEL in pod["metadata"].get("labels", ())) and not is_given:
        limit = max(timeout, SCALING_TIMEOUT)
    # The scheduler says nothing while a volume is made for the host that it has chosen.
    may_await_volume = not reported or "persistentvolumeclaim" in reported.lower()
    if may_await_volume and _may_share_volume(pod) and "not found" not in cause:
        limit = max(limit, VOLUME_TIMEOUT)
    elif may_await_volume or pod["status"].get("nominatedNodeName") or "SchedulingGated" in cause:
        limit = max(limit, BRIEF_TIMEOUT)
    return WaitReason(NOT_SCHEDULED, cause, limit)


def _autoscaler_event(events: Sequence[Json]) -> Json | None:
    """Returns the latest event in which an autoscaler says that it will add a host for the pod, or that it will not."""
    decisions = [
        event
        for event in events
        if event.get("reason") in (*SCALING_UP, "NotTriggerScaleUp")
        # Karpenter refuses under the scheduler's own reason.
        or event.get("message", "").startswith("Failed to schedule pod")
    ]
    return max(decisions, key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "", default=None)


def _may_share_volume(pod: Json) -> bool:
    """Whether a claim may be ReadWriteMany. A pod does not tell that of one that it names."""
    volumes = pod["spec"].get("volumes", ())
    return any("persistentVolumeClaim" in one or "ReadWriteMany" in str(one.get("ephemeral")) for one in volumes)


def _is_recent(event: Json) -> bool:
    """Whether an event is from the last few minutes, within which the kubelet retries a mount."""
    return str(event.get("lastTimestamp") or "") >= time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 180))


class NodeHandler(Handler):
    """Inputs: pod, context, account, timeout, isTimeoutGiven, deadline. Its id is the pod's."""

    def diff(self, state: Properties, inputs: Properties, reporter: Reporter) -> Change:
        is_another = inputs["pod"] != state["pod"]
        return Change(["pod"] if is_another else [], replaces=is_another)

    def read(self, resource_id: str, state: Properties, reporter: Reporter) -> Properties | None:
        return None if pods.is_lost(_connect(resource_id, state), resource_id) else state

    def delete(self, resource_id: str, state: Properties, reporter: Reporter) -> None:
        """Only checks the account, so that the node stays in the state if the pod's deletion would look elsewhere."""
        _connect(resource_id, state)

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        api, since, pause = Api(inputs["context"]), dict[tuple[str, float], float](), 0.2
        while found := _check_pod(api, inputs["pod"], int(inputs["timeout"]), bool(inputs.get("isTimeoutGiven"))):
            if found.timeout > BRIEF_TIMEOUT:
                # Two brief outages of the server, hours apart, are not one long one.
                since.pop((NOT_STARTED, BRIEF_TIMEOUT), None)
            waited = time.monotonic() - since.setdefault((found.code, found.timeout), time.monotonic())
            if waited >= found.timeout or 0 < inputs["deadline"] <= time.time():
                raise found.as_error()
            reporter.step(f"Waiting for the pod: {found.cause}")
            time.sleep(pause)
            pause = min(pause * 1.3, 3)
        return inputs["pod"], inputs


def _connect(node_id: str, state: Properties) -> Api:
    api = Api(state["context"])
    contexts.require_account(api, node_id.partition("/")[0], state["account"], node_id)
    return api


def _check_pod(api: Api, node_id: str, provision_timeout: int, is_given: bool) -> WaitReason | None:
    try:
        if (pod := pods.find(api, node_id)) is None:
            return WaitReason(NOT_STARTED, "somebody has deleted it", 0)
        if pods.as_node(pod).state is not NodeState.RUNNING:
            return wait_reason(pod, _events(api, pod), provision_timeout, is_given)
    except ApiError as error:
        return WaitReason(NOT_STARTED, str(error).rstrip("."), BRIEF_TIMEOUT)
    # A container runs for a moment even if its image lacks what the node needs.
    with (
        tempfile.TemporaryFile() as errors,
        ExecTransport(api.context, node_id).start_python(["-Sc", ""], errors) as ask,
    ):
        try:
            ask.communicate(timeout=BRIEF_TIMEOUT)
            if not ask.returncode:
                return None
        except subprocess.TimeoutExpired:
            ask.kill()
        errors.seek(0)
        stderr = " ".join(errors.read().decode(errors="replace").split()) or "it does not answer"
    if INSTALLING in stderr:
        return WaitReason(NOT_STARTED, INSTALLING, INSTALL_TIMEOUT)
    return WaitReason(NOT_STARTED, stderr, 0 if "is forbidden" in stderr else BRIEF_TIMEOUT)


def _events(api: Api, pod: Json) -> list[Json]:
    metadata = pod["metadata"]
    selector = f"involvedObject.uid={metadata['uid']}"
    try:
        return api.listing("events", metadata["namespace"], fieldSelector=selector)
    except ApiError:
        # They only add detail and save time, so nobody needs the right to list them.
        return []


class PodPlanHandler(Handler):
    """Holds a pod's plan. A new plan has a new name, which replaces the pod.

    Inputs: cluster, rank, account, machines, deadline, and `identity`, whose change alone counts.
    Outputs: those, and the PodPlan as `siting`.
    """

    def diff(self, state: Properties, inputs: Properties, reporter: Reporter) -> Change:
        return Change(["identity"] if inputs["identity"] != state["identity"] else [])

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        api, machines = _connect_for_plan(inputs)
        name = manifests.pod_name(inputs["cluster"], int(inputs["rank"]))
        seconds_left = max(int(inputs["deadline"] - time.time()) + 1, 1) if inputs["deadline"] else 0
        plan = scheduling.plan_pod(api, hosts.list_hosts(api), machines, name, seconds_left)
        # Only `launch` has a preflight. A pod that is to be replaced still runs here, and fills its share of a quota.
        admitted = preflight.dry_run_pod(api, machines, plan, f"{errors.MALFORMED}|{errors.POLICY}")
        if admitted and (limit := _imposed_disk_limit(machines, admitted)):
            if AUTOPILOT_ANNOTATION in admitted["metadata"].get("annotations", ()):
                limit = AUTOPILOT_DISK
                plan = replace(plan, requests={**plan.requests, "ephemeral-storage": limit})
            if not inputs["rank"]:
                reporter.warn(
                    f"{machines.region} ends a pod that writes more than {limit} of files. "
                    "Keep larger data on one of the task's `volumes`."
                )
        # The stack may have been compiled where the hosts could not be seen, or long ago.
        if machines.network_tier and not plan.fabric and not inputs["rank"]:
            reporter.warn("network_tier: best: the pods are made without RDMA or EFA.")
        stored = {key: value for key, value in vars(plan).items() if value or key not in ("fabric", "requests")}
        return f"{inputs['cluster']}-site", inputs | {"siting": json.dumps(stored)}

    def update(self, resource_id: str, state: Properties, inputs: Properties, reporter: Reporter) -> Properties:
        return self.create(inputs, reporter)[1]

    def read(self, resource_id: str, state: Properties, reporter: Reporter) -> Properties | None:
        """Drops the plan of a pod that has ended. The pod's object stays, so a refresh would not replace it."""
        api, machines = _connect_for_plan(state)
        return None if pods.is_lost(api, f"{machines.zone}/{json.loads(state['siting'])['name']}") else state


def _connect_for_plan(properties: Properties) -> tuple[Api, Machines]:
    machines = Machines(**json.loads(properties["machines"]))
    api = Api(machines.region)
    contexts.require_account(api, machines.zone, properties["account"], properties["cluster"])
    return api, machines


def _imposed_disk_limit(machines: Machines, admitted: Json) -> str | None:
    """Returns the limit on its files that Kubernetes has given to a pod whose task sets none."""
    if machines.disk_size or "ephemeral-storage" in json.dumps(settings.layers(machines, "pod_config")):
        return None
    main = next(container for container in admitted["spec"]["containers"] if container["name"] == pod_config.MAIN)
    limit: str | None = main.get("resources", {}).get("limits", {}).get("ephemeral-storage")
    return limit
