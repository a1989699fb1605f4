"""Kubernetes' part of the resource graph. The names here are in users' state, and must never change."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import pulumi
import pulumi_kubernetes
from pulumi_kubernetes.core import v1

from skystack.clouds import cluster_tags, registry
from skystack.clouds.common.settings import named_identity
from skystack.clouds.graph import CloudGraph, GraphInputs, PluginResource
from skystack.clouds.kubernetes import manifests, settings


class KubernetesGraph(CloudGraph):
    def __init__(self, inputs: GraphInputs) -> None:
        super().__init__("skystack:kubernetes:Cluster", inputs.name)
        self._inputs, self._machines = inputs, inputs.machines
        self._tags: pulumi.Output[Mapping[str, str]] = pulumi.Output.all(**inputs.tags)
        self._options = self.declare_provider(
            pulumi_kubernetes.Provider,
            inputs,
            # Empty is the caller's own. Left out, the SDK would keep this machine's KUBECONFIG in the state.
            kubeconfig="",
            context=self._machines.region,
            namespace=self._machines.zone,
            # So that no change of its settings replaces the pods.
            cluster_identifier=inputs.account,
            # The environment could switch this on, and it would drop running pods from the state.
            delete_unreachable=False,
            # What an interrupted update has left would fail every later one. No name here can be a stranger's.
            upsert_existing_objects=True,
        )
        if not named_identity(self._machines):
            # Nothing is bound to it, and its pods get no token.
            own = v1.ServiceAccount(
                "skystack-account", metadata=self._metadata(), automount_service_account_token=False, opts=self._options
            )
            self.shared = [own]
            # Its id is NAMESPACE/NAME.
            self.identity_name = own.id.apply(lambda path: path.partition("/")[2])
            self.identity_id = pulumi.Output.concat(f"system:serviceaccount:{self._machines.zone}:", self.identity_name)

    def _from_tags(self, make: Callable[[Mapping[str, str]], Any]) -> Any:
        return self._tags.apply(make)

    def _metadata(self) -> Any:
        return self._from_tags(
            lambda m: manifests.named_metadata(manifests.object_name(m[cluster_tags.ID]), self._machines, m)
        )

    def nodes(self, guard: pulumi.Resource) -> Sequence[pulumi.CustomResource]:
        if self._machines.ports:
            v1.Service(
                "skystack-ports",
                metadata=self._metadata(),
                spec=self._from_tags(lambda tags: manifests.service_spec(self._machines, tags[cluster_tags.ID])),
                opts=self._options.merge(pulumi.ResourceOptions(depends_on=[guard], delete_before_replace=True)),
            )
        nodes = [self._node(rank, self._pod(rank, guard)) for rank in range(self._machines.count)]
        self.register_outputs({})
        return nodes

    def _pod_plan(self, rank: int, guard: pulumi.Resource) -> PluginResource:
        # The Guard has refused any change of these that lacks consent.
        unused = set() if self._machines.network_tier else {"network_tier"}
        shape = [self._machines.value(name) for name in sorted(registry.load("kubernetes").replacing - unused)]
        wanted = {
            "cluster": self._inputs.name,
            "rank": rank,
            "account": self._inputs.account,
            "machines": json.dumps(asdict(self._machines)),
            "deadline": self._inputs.deadline,
            "identity": self._from_tags(lambda tags: json.dumps([tags[cluster_tags.CREATED], *shape])),
        }
        options = pulumi.ResourceOptions(parent=self, depends_on=[guard])
        return PluginResource("skystack:kubernetes:Site", f"site-{rank}", wanted, ["siting"], options)

    def _pod(self, rank: int, guard: pulumi.Resource) -> v1.Pod:
        def manifest(known: Sequence[Any]) -> dict[str, Any]:
            plan = manifests.PodPlan(**json.loads(known[1]))
            return manifests.pod(self._machines, known[0], rank, plan, self._inputs.autostop)

        pod = pulumi.Output.all(self._tags, self._pod_plan(rank, guard)["siting"]).apply(manifest)

        def metadata(tags: Mapping[str, str]) -> dict[str, Any]:
            """The provider previews an unknown name as a replacement, but unknown metadata as an update."""
            unnamed = manifests.pod(self._machines, tags, rank, manifests.PodPlan(""), None)
            return {**unnamed["metadata"], "name": pod["metadata"]["name"]}

        options = pulumi.ResourceOptions(
            depends_on=[guard],
            # Only a new name replaces a pod, so neither a webhook's edit nor a newer skystack can.
            ignore_changes=["spec"],
            # Two at once would need twice the GPUs.
            delete_before_replace=True,
        )
        return v1.Pod(
            f"pod-{rank}", metadata=self._from_tags(metadata), spec=pod["spec"], opts=self._options.merge(options)
        )

    def _node(self, rank: int, pod: v1.Pod) -> PluginResource:
        wanted = {
            "pod": pod.id,
            "context": self._machines.region,
            "account": self._inputs.account,
            "timeout": settings.provision_timeout(self._machines),
            "isTimeoutGiven": bool(settings.given_timeout(self._machines)),
            "deadline": self._inputs.deadline,
        }
        options = pulumi.ResourceOptions(parent=self)
        return PluginResource("skystack:kubernetes:Node", f"node-{rank}", wanted, [], options)
