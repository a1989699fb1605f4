"""What Kubernetes can do. Its parts load lazily, so that `status` stays quick."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from skystack.clouds.base import Cloud, Observer
from skystack.clouds.model import Census, ClusterRef, Exposure, Fabric, Node, Placement, Setback, Stock
from skystack.errors import CloudError

if TYPE_CHECKING:
    from skystack.clouds.graph import CloudGraph, GraphInputs
    from skystack.clouds.handler import Handler
    from skystack.clouds.machines import Machines, Offer
    from skystack.task.document import Value
    from skystack.task.model import Resources, Task


class KubernetesCloud(Cloud):
    name = "kubernetes"
    honours = frozenset({
        "accelerator", "cpus", "memory", "disk_size", "max_hourly_cost", "ports", "image_id", "labels", "autostop",
        "ttl", "task_volumes",
    })  # fmt: skip
    task_config = frozenset({"pod_config", "custom_metadata", "provision_timeout"})
    fixed = frozenset({"region", "zone"})
    # All that goes into a pod's spec, which cannot change.
    replacing = fixed | {
        "instance_type", "image", "disk_size", "remote_identity", "image_pull_secrets", "pod_config",
        "task.pod_config", "task.volumes", "network_tier",
    }  # fmt: skip
    equips_nodes = True
    runs_containers = True
    patience = 300
    fuse_advice = (
        "A pod needs /dev/fuse and the right to mount: set `securityContext: {privileged: true}` for its container "
        "in config.kubernetes.pod_config, or use mode: COPY."
    )

    def check(self) -> str:
        from skystack.clouds.kubernetes import contexts

        return contexts.describe(may_remember=True)

    def recheck(self) -> str:
        from skystack.clouds.kubernetes import contexts

        return contexts.describe(may_remember=False)

    def account(self, placement: Placement) -> str:
        from skystack.clouds.kubernetes import identity

        return identity.of(placement)

    def offers(self, resources: Resources) -> list[Offer]:
        from skystack.clouds.kubernetes import offers

        return offers.search(resources)[0]

    def why_no_offer(self, resources: Resources) -> list[str]:
        from skystack.clouds.kubernetes import offers

        return offers.search(resources)[1]

    def obstacle(self, resources: Resources, destinations: Sequence[str]) -> str | None:
        from skystack.clouds.kubernetes import offers

        return offers.obstacle(resources)

    def may_mount(self, task: Task, machines: Machines | None) -> bool:
        from skystack.clouds.kubernetes import offers

        return offers.may_mount(task, machines)

    def stock(self, within: Placement) -> list[Stock]:
        from skystack.clouds.kubernetes import stock

        return stock.take(within)

    def image(self, resources: Resources, region: str | None) -> str | None:
        from skystack.clouds.kubernetes import offers

        return offers.image(resources, region)

    def settings(self, section: Value) -> dict[str, str]:
        from skystack.clouds.kubernetes import settings

        return settings.of_machines(section)

    def shape(self, machines: Machines, resources: Resources) -> Machines:
        from skystack.clouds.kubernetes import validation

        validation.check(machines, resources)
        return machines

    def exposure(self, machines: Machines) -> Exposure:
        from skystack.clouds.kubernetes import settings

        return settings.exposure(machines)

    def host_access(self, machines: Machines) -> set[str]:
        from skystack.clouds.kubernetes import fast_network, pod_config, settings

        ways = {way for layer in settings.layers(machines, "pod_config") for way in pod_config.host_access(layer)}
        return ways | ({f"capability {fast_network.CAPABILITY}"} if machines.network_tier else set())

    def has_network_tiers(self, machines: Machines) -> bool:
        return True

    def fabric(self, machines: Machines) -> Fabric:
        from skystack.clouds.kubernetes import fast_network

        return fast_network.fabric(machines)

    def credential_files(self) -> Mapping[str, Path]:
        from skystack.clouds.kubernetes import kubeconfig

        return {"~/.kube/config" + f".{n}" * bool(n): file for n, file in enumerate(kubeconfig.files())}

    def preflight(self, machines: Machines) -> Setback | None:
        from skystack.clouds.kubernetes import preflight

        return preflight.obstacle(machines)

    def preflight_successor(self, machines: Machines) -> Setback | None:
        from skystack.clouds.kubernetes import preflight

        return preflight.obstacle(machines, is_successor=True)

    def classify(self, failure: str) -> Setback:
        from skystack.clouds.kubernetes import errors

        return errors.classify(failure)

    def observer(self, cluster: ClusterRef) -> Observer:
        from skystack.clouds.kubernetes.observer import KubernetesObserver

        return KubernetesObserver(cluster)

    def survey(self, clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
        from skystack.clouds.kubernetes import discovery

        return discovery.survey(clusters)

    def census(self, owner: str, region: str | None) -> Census:
        from skystack.clouds.kubernetes import discovery

        return discovery.take(owner, region)

    def graph(self, inputs: GraphInputs) -> CloudGraph:
        from skystack.clouds.kubernetes.resources import KubernetesGraph

        return KubernetesGraph(inputs)

    def plugin(self) -> tuple[str, str]:
        from importlib.metadata import version

        from skystack.clouds.kubernetes import api

        api.require_extra()
        return "kubernetes", version("pulumi-kubernetes")

    def handlers(self) -> Mapping[str, Handler]:
        from skystack.clouds.kubernetes.pod_plan import Site
        from skystack.clouds.kubernetes.startup import Startup

        return {"Site": Site(), "Node": Startup()}
