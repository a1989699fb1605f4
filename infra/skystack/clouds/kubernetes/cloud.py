"""The entry to Kubernetes. Each method imports only what it needs, so that `status` stays quick."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from skystack.clouds.base import Cloud, Observer, Traits
from skystack.clouds.features import Access, Capacity, Credentials, Discovery, FastNetwork
from skystack.clouds.model import ClusterRef, LaunchFailure, Placement
from skystack.errors import InputError

if TYPE_CHECKING:
    from skystack.clouds.graph import CloudGraph, GraphInputs
    from skystack.clouds.handler import Handler
    from skystack.clouds.machines import Machines, Offer
    from skystack.task.document import Value
    from skystack.task.model import Resources

IMMUTABLE = frozenset({"region", "zone"})


class KubernetesCloud(Cloud):
    name = "kubernetes"
    supported_fields = frozenset({
        "accelerator", "cpus", "memory", "disk_size", "max_hourly_cost", "ports", "image_id", "labels", "autostop",
        "ttl", "task_volumes",
    })  # fmt: skip
    # All that goes into a pod's spec, which cannot change.
    replacing = IMMUTABLE | {
        "instance_type", "image", "disk_size", "remote_identity", "image_pull_secrets", "pod_config",
        "task.pod_config", "task.volumes", "network_tier",
    }  # fmt: skip
    traits = Traits(
        credential_prefixes=("KUBE",),
        task_config=frozenset({"pod_config", "custom_metadata", "provision_timeout"}),
        immutable=IMMUTABLE,
        installs_tools=True,
        runs_containers=True,
        state_change_timeout=300,
        fuse_advice=(
            "A pod needs /dev/fuse and the right to mount: set `securityContext: {privileged: true}` for its container "
            "in config.kubernetes.pod_config, or use mode: COPY."
        ),
    )
    features = {
        Access: "skystack.clouds.kubernetes.validation:KubernetesAccess",
        Capacity: "skystack.clouds.kubernetes.offers:KubernetesCapacity",
        Credentials: "skystack.clouds.kubernetes.contexts:KubernetesCredentials",
        Discovery: "skystack.clouds.kubernetes.discovery:KubernetesDiscovery",
        FastNetwork: "skystack.clouds.kubernetes.fast_network:KubernetesFastNetwork",
    }

    def check(self) -> str:
        from skystack.clouds.kubernetes import contexts

        return contexts.describe(may_remember=True)

    def account(self, placement: Placement) -> str:
        from skystack.clouds.kubernetes import identity

        return identity.account(placement)

    def offers(self, resources: Resources) -> list[Offer]:
        from skystack.clouds.kubernetes import offers

        return offers.search(resources)[0]

    def settings(self, section: Value) -> dict[str, str]:
        from skystack.clouds.kubernetes import settings

        return settings.of_machines(section)

    def shape(self, machines: Machines, resources: Resources) -> Machines:
        from skystack.clouds.kubernetes import validation

        if not machines.region:
            raise InputError(self.feature(Capacity).why_unusable(resources, ()))
        validation.check(machines, resources)
        return machines

    def preflight(self, machines: Machines) -> LaunchFailure | None:
        from skystack.clouds.kubernetes import preflight

        return preflight.check(machines)

    def classify(self, failure: str) -> LaunchFailure:
        from skystack.clouds.kubernetes import errors

        return errors.TABLE.classify(failure)

    def observer(self, cluster: ClusterRef) -> Observer:
        from skystack.clouds.kubernetes.observer import KubernetesObserver

        return KubernetesObserver(cluster)

    def graph(self, inputs: GraphInputs) -> CloudGraph:
        from skystack.clouds.kubernetes.resources import KubernetesGraph

        return KubernetesGraph(inputs, self.replacing)

    def plugin(self) -> tuple[str, str]:
        from importlib.metadata import version

        from skystack.clouds.kubernetes import api

        api.require_extra()
        return "kubernetes", version("pulumi-kubernetes")

    def handlers(self) -> Mapping[str, Handler]:
        from skystack.clouds.kubernetes.pod_plan import PodPlanHandler
        from skystack.clouds.kubernetes.startup import NodeHandler

        return {"Site": PodPlanHandler(), "Node": NodeHandler()}
