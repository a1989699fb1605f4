"""The optional abilities of Kubernetes. Each method imports only what it needs, so that `status` stays quick."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from skystack.clouds.features import Access, Capacity, Credentials, Discovery, FastNetwork
from skystack.clouds.model import ClusterRef, Exposure, Fabric, Inventory, LaunchFailure, Node, Placement, Stock
from skystack.errors import CloudError

if TYPE_CHECKING:
    from skystack.clouds.machines import Machines
    from skystack.task.model import Resources, Task


class KubernetesAccess(Access):
    def exposure(self, machines: Machines) -> Exposure:
        from skystack.clouds.kubernetes import settings

        return settings.exposure(machines)

    def host_access(self, machines: Machines) -> set[str]:
        from skystack.clouds.kubernetes import fast_network, pod_config, settings

        ways = {way for layer in settings.layers(machines, "pod_config") for way in pod_config.host_access(layer)}
        return ways | ({f"capability {fast_network.CAPABILITY}"} if machines.network_tier else set())


class KubernetesCapacity(Capacity):
    def why_no_offer(self, resources: Resources) -> list[str]:
        from skystack.clouds.kubernetes import offers

        return offers.search(resources)[1]

    def why_unusable(self, resources: Resources, destinations: Sequence[str]) -> str | None:
        from skystack.clouds.kubernetes import offers

        return offers.why_unusable(resources)

    def may_mount(self, task: Task, machines: Machines | None) -> bool:
        from skystack.clouds.kubernetes import offers

        return offers.may_mount(task, machines)

    def free_gpus(self, within: Placement) -> list[Stock]:
        from skystack.clouds.kubernetes import offers

        return offers.free_gpus(within)

    def image(self, resources: Resources, region: str | None) -> str | None:
        from skystack.clouds.kubernetes import offers

        return offers.image(resources, region)

    def preflight_replacement(self, machines: Machines) -> LaunchFailure | None:
        from skystack.clouds.kubernetes import preflight

        return preflight.check(machines, is_replacement=True)


class KubernetesCredentials(Credentials):
    def verify(self) -> str:
        from skystack.clouds.kubernetes import contexts

        return contexts.describe(may_remember=False)

    def files(self) -> Mapping[str, Path]:
        from skystack.clouds.kubernetes import api

        return {f"~/.kube/config.{n}" if n else "~/.kube/config": file for n, file in enumerate(api.kubeconfig_files())}


class KubernetesDiscovery(Discovery):
    def list_nodes(self, clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
        from skystack.clouds.kubernetes import discovery

        return discovery.list_nodes(clusters)

    def find_clusters(self, owner: str, region: str | None) -> Inventory:
        from skystack.clouds.kubernetes import discovery

        return discovery.find_clusters(owner, region)


class KubernetesFastNetwork(FastNetwork):
    def changes_machines(self, machines: Machines) -> bool:
        return True

    def fabric(self, machines: Machines) -> Fabric:
        from skystack.clouds.kubernetes import fast_network

        return fast_network.fabric(machines)
