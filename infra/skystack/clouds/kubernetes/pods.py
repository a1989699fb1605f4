"""Reads a pod's status as a node's state."""

from skystack.clouds.kubernetes.api import Api, Json, path
from skystack.clouds.kubernetes.pod_config import MAIN
from skystack.clouds.model import Node, NodeState

STATES = {
    "Pending": NodeState.PENDING,
    "Running": NodeState.RUNNING,
    # A pod that has ended never runs again, and holds no GPU and no files. Its object stays, as a leftover.
    "Succeeded": NodeState.GONE,
    "Failed": NodeState.GONE,
}


def id_of(item: Json) -> str:
    """Returns an object's id, in the form that Pulumi's provider uses."""
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}"


def find(api: Api, node_id: str) -> Json | None:
    return api.find(path("pods", *node_id.split("/")))


def is_lost(api: Api, node_id: str) -> bool:
    pod = find(api, node_id)
    return pod is None or as_node(pod).state in (NodeState.TERMINATING, NodeState.GONE)


def as_node(pod: Json) -> Node:
    status = pod.get("status", {})
    state = STATES.get(status.get("phase", "Pending"), NodeState.UNKNOWN)
    main: Json = next((one.get("state", {}) for one in status.get("containerStatuses", ()) if one["name"] == MAIN), {})
    # Whatever its phase, a pod that is being deleted may be held by a finalizer or by a host that does not answer.
    if pod["metadata"].get("deletionTimestamp") or (state is NodeState.RUNNING and "terminated" in main):
        state = NodeState.TERMINATING
    return Node(id_of(pod), state, status.get("podIP"), cause=None if state is NodeState.RUNNING else cause(pod))


def cause(pod: Json) -> str | None:
    """Returns why a pod does not run, in Kubernetes' own words."""
    metadata, status = pod["metadata"], pod.get("status", {})
    if metadata.get("deletionTimestamp") and metadata.get("finalizers"):
        return f"held by the finalizer {', '.join(metadata['finalizers'])}"
    conditions = {(condition["type"], condition["status"]): condition for condition in status.get("conditions", ())}
    failures = [state["terminated"] for state in _states(pod) if state.get("terminated", {}).get("exitCode")]
    sources = [status, conditions.get(("DisruptionTarget", "True")), conditions.get(("PodScheduled", "False"))]
    found = (source for source in (*sources, *failures, *waiting_states(pod)) if source and source.get("reason"))
    return next(map(describe, found), None)


def waiting_states(pod: Json) -> list[Json]:
    return [state["waiting"] for state in _states(pod) if "waiting" in state]


def describe(source: Json) -> str:
    return ": ".join(filter(None, [source.get("reason"), " ".join(source.get("message", "").split()).rstrip(".")]))


def _states(pod: Json) -> list[Json]:
    status = pod.get("status", {})
    return [
        s.get("state", {}) for s in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    ]
