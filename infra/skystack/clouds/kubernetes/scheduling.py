"""Fits a pod to the hosts that there are: which it selects, how much it requests, and which taints keep it off."""

from collections.abc import Sequence

from skystack.clouds.common.errors import ignore
from skystack.clouds.kubernetes import fast_network, gpus, hosts, manifests, settings
from skystack.clouds.kubernetes.api import Api, Json
from skystack.clouds.kubernetes.errors import NO_HOST
from skystack.clouds.kubernetes.hosts import NONE_FITS, Host
from skystack.clouds.machines import Machines
from skystack.errors import CloudError
from skystack.task import quantities
from skystack.task.document import Value

RUNTIME_CLASS = "nvidia"


def plan_pod(api: Api, listed: Sequence[Host] | None, machines: Machines, name: str, seconds: int) -> manifests.PodPlan:
    """Decides what a new pod asks of its host. Raises CloudError if no host has its GPU."""
    return manifests.PodPlan(
        name,
        gpu_labels(listed, machines),
        RUNTIME_CLASS if machines.accelerator and _has_runtime_class(api) else "",
        seconds,
        fast_network.pod_layer(listed, machines) if machines.network_tier else {},
        lowered_requests(listed or (), machines),
    )


def gpu_labels(listed: Sequence[Host] | None, machines: Machines) -> dict[str, list[str]]:
    """Returns the labels of which any one shows that a host has the GPU that the machines need."""
    if not machines.accelerator or not machines.gpu_name:
        return {}
    autoscaler = machines.setting("autoscaler")
    if problem := hosts.shortfall(listed, machines, autoscaler):
        raise CloudError(problem, code=NO_HOST)
    pairs = set(filter(None, (host.label_for(machines.accelerator) for host in listed or ())))
    if autoscaler and not quantities.accelerators(Value(machines.accelerator, "accelerator"))[0].memory:
        pairs.add(gpus.AUTOSCALERS[autoscaler](machines.gpu_name))
    if not pairs:
        problem = f"{NONE_FITS} {machines.region}: an autoscaler needs a GPU's name, and not its size."
        raise CloudError(problem, code=NO_HOST)
    return {key: sorted(value for other, value in pairs if other == key) for key, _ in sorted(pairs)}


def lowered_requests(listed: Sequence[Host], machines: Machines) -> dict[str, str]:
    """Returns smaller requests for pods that would fill their hosts, on which Kubernetes keeps a part for itself.

    A pod has no limits, so it still uses the whole host. Autopilot would make the request a limit, and makes a host
    to fit the pod anyway.
    """
    fitting = [host for host in listed if host.room(machines) and not host.is_autopilot]
    tolerations = manifests.tolerations(machines)
    fitting = [host for host in fitting if not host.untolerated(tolerations)] or fitting
    if not fitting or sum(host.spare().room(machines) for host in fitting) >= machines.count:
        return {}
    shares = [(host.spare(), min(host.room(machines), machines.count)) for host in fitting]
    cpus = min(machines.cpus or 0, *(spare.cpus / pods for spare, pods in shares))
    memory = min(machines.memory or 0, *(spare.memory / pods for spare, pods in shares))
    return manifests.requests(cpus, memory)


def taint_problem(listed: Sequence[Host] | None, machines: Machines, admitted: Json) -> str | None:
    """Returns why taints keep the pods off their hosts, if so. `admitted` is a pod's spec as Kubernetes took it."""
    # Whoever gives a timeout may expect another host, and Kueue adds tolerations when it lifts its gate.
    may_grow = machines.setting("autoscaler") or settings.given_timeout(machines)
    if listed is None or may_grow or admitted.get("schedulingGates"):
        return None
    barred = [(host, host.untolerated(admitted.get("tolerations") or ())) for host in listed if host.room(machines)]
    if sum(host.room(machines) for host, taints in barred if not taints) >= machines.count:
        return None
    for host, taints in barred:
        for taint in taints:
            words = f"{taint['key']}{'=' + taint['value'] if taint.get('value') else ''}:{taint['effect']}"
            return (
                f"{NONE_FITS} {machines.region}: {host.name} has the taint {words}. If you may use it, add "
                f"`spec: {{tolerations: [{{key: {taint['key']}, operator: Exists}}]}}` to kubernetes.pod_config. "
                + hosts.autoscaler_advice(listed, machines)
            )
    return None


def _has_runtime_class(api: Api) -> bool:
    """Whether NVIDIA's runtime class exists. Where it does, as on k3s, a pod without it sees no GPU."""
    with ignore("Forbidden"):
        return bool(api.find(f"/apis/node.k8s.io/v1/runtimeclasses/{RUNTIME_CLASS}"))
    return False
