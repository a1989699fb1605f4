"""A task's demands as the size of a pod, offered wherever a host is large enough."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace

from skystack.clouds.kubernetes import contexts, hosts, pod_config, settings
from skystack.clouds.kubernetes.api import Api, in_parallel
from skystack.clouds.kubernetes.hosts import Host
from skystack.clouds.machines import Machines, Offer
from skystack.clouds.model import Placement
from skystack.errors import CloudError
from skystack.task.model import Resources, Task

# SkyPilot's sizes for a task that gives none: CPUs, and GB for each CPU. With GPUs, the CPUs are for each GPU.
PLAIN, WITH_GPUS = (2, 1), (4, 4)


def image(resources: Resources, context: str | None) -> str | None:
    """Without `docker:`, an image is a container's only in a task that names Kubernetes."""
    given = resources.image_id or {}
    bare = resources.image_in(context and context.lower()) or ""
    if bare.startswith("docker:") or (resources.cloud and "docker" not in given):
        return bare.removeprefix("docker:") or None
    return given.get("docker")


def offer_for(resources: Resources, placement: Placement, host: Host | None = None) -> Offer:
    """With a host, the sizes that the task leaves open are no larger than that host's."""
    gpu, memory = resources.accelerator, resources.memory
    count = math.ceil(gpu.count) if gpu else 0
    usual_cpus, usual_ratio = WITH_GPUS if gpu else PLAIN
    most_cpus, most_memory = (host.capacity or (host.cpus, host.memory)) if host else (math.inf, math.inf)
    cpus = resources.cpus.value if resources.cpus else float(min(usual_cpus * (count or 1), most_cpus))
    if memory:
        size = memory.value * (cpus if memory.rule == "x" else 1)
    else:
        size = cpus * usual_ratio if cpus * usual_ratio <= most_memory else most_memory // 1
    accelerator = f"{gpu.name if gpu.memory else gpu.name.upper()}:{count}" if gpu else None
    kind = "--".join(filter(None, [f"{cpus:g}CPU", f"{size:g}GB", accelerator]))
    return Offer("kubernetes", *placement, kind, False, 0.0, accelerator, cpus, size)


def obstacle(resources: Resources) -> str | None:
    try:
        contexts.chosen(Placement(resources.region, resources.zone))
    except CloudError as error:
        return str(error)
    return None


def search(resources: Resources) -> tuple[list[Offer], list[str]]:
    """The offers, and why each other place has none."""
    # A region without a cloud is some other cloud's.
    if resources.cloud is None and (resources.region or resources.zone):
        return [], []
    if resources.accelerator and resources.accelerator.name.lower().startswith("tpu"):
        return [], [f"{resources.places.get('accelerator', 'accelerators')}: TPUs are not supported."]
    asked = Placement(resources.region, resources.zone)
    try:
        placements = contexts.chosen(asked) if resources.cloud else contexts.usable()
    except CloudError as error:
        # With its obstacle it comes last, so the task's other alternatives still get their turn.
        return ([offer_for(resources, asked)], []) if resources.cloud else ([], [str(error)])
    found = in_parallel(lambda placement: _offer_or_problem(resources, placement), placements)
    return [one for one in found if isinstance(one, Offer)], [one for one in found if isinstance(one, str)]


def _offer_or_problem(resources: Resources, placement: Placement) -> Offer | str:
    def machines(offer: Offer) -> Machines:
        return replace(Machines.of(offer, 1), disk_size=resources.disk_size)

    if resources.image_id and not image(resources, placement.region):
        return f"{resources.places['image_id']}: names no container image for kubernetes/{placement.region}."
    offer = offer_for(resources, placement)
    try:
        listed = hosts.listed(Api(placement.region))
    except CloudError as error:
        # A task that names the cloud compiles without credentials. The preflight asks again.
        return offer if resources.cloud else str(error)
    usual = machines(offer)
    if listed and not any(host.room(usual) for host in listed):
        shrunk = ((host, offer_for(resources, placement, host)) for host in listed)
        fitting = (one for host, one in shrunk if one.cpus and one.memory and host.room(machines(one)))
        offer = max(fitting, key=lambda one: (one.cpus, one.memory), default=offer)
    return hosts.shortfall(listed, machines(offer), settings.current().get("autoscaler")) or offer


def may_mount(task: Task, machines: Machines | None) -> bool:
    """Whether these pods may mount a bucket, or without machines those that the task would get."""
    if machines:
        return pod_config.may_mount(settings.layers(machines, "pod_config"))
    section = task.config.get("kubernetes")
    own = section.get("pod_config") if isinstance(section, Mapping) else None
    layers = [layer for layer in (json.loads(settings.current().get("pod_config", "null")), own) if layer]
    # A malformed one is named when the pod is shaped.
    return any(any(pod_config.problems(layer)) for layer in layers) or pod_config.may_mount(layers)
