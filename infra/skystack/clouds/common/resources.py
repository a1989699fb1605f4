"""What the resource graphs of AWS, GCP and Azure share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pulumi

from skystack.clouds.common import settings
from skystack.clouds.graph import CloudGraph, GraphInputs, PluginResource


@dataclass(frozen=True)
class NodeChanges:
    """What Pulumi does when a property of a node changes."""

    # Always ignored. The boot script is among these, so a new release's script never touches an existing node.
    never_updated: Sequence[str]
    # Ignored without consent, so that neither drift nor a new provider can replace or restart a node.
    only_with_consent: Sequence[str]
    # With consent, these replace the node, where the provider would try to update it.
    replacing: Sequence[str]
    # As `only_with_consent`, for a node with a network tier.
    of_fast_network: Sequence[str] = ()

    def options(self, *, may_replace: bool, has_fast_network: bool = False) -> pulumi.ResourceOptions:
        held = [*self.only_with_consent, *(self.of_fast_network if has_fast_network else ())]
        return pulumi.ResourceOptions(
            ignore_changes=[*self.never_updated, *(() if may_replace else held)],
            replace_on_changes=list(self.replacing) if may_replace else None,
            # Two at once would need twice the quota.
            delete_before_replace=True,
        )


class VmGraph(CloudGraph):
    """A graph whose nodes are made by the cloud's own Pulumi provider."""

    def __init__(self, inputs: GraphInputs) -> None:
        super().__init__(f"skystack:{inputs.machines.cloud}:Cluster", inputs.name)
        self._inputs, self._machines = inputs, inputs.machines

    def _use_provider(self, kind: Callable[..., pulumi.ProviderResource], **own: object) -> None:
        """`own` must hold no credentials: they would be kept in the state, expire, and block a destroy."""
        self._options = self.declare_provider(kind, self._inputs, **own)

    def _plugin_resource(
        self, kind: str, name: str, inputs: Mapping[str, Any], outputs: Sequence[str] = (), *after: pulumi.Resource
    ) -> PluginResource:
        """Declares a resource of one of the cloud's handlers."""
        options = pulumi.ResourceOptions(parent=self, depends_on=after)
        return PluginResource(f"skystack:{self._machines.cloud}:{kind}", name, inputs, outputs, options)

    def _node_options(self, changes: NodeChanges, *after: pulumi.Resource) -> pulumi.ResourceOptions:
        own = changes.options(may_replace=self._inputs.may_replace, has_fast_network=bool(self._machines.network_tier))
        return self._options.merge(own).merge(pulumi.ResourceOptions(depends_on=after))

    def _network_inputs(self) -> dict[str, Any]:
        """Returns the inputs that narrow the choice of a subnet, without those that are not set."""
        names = settings.items(self._machines, "subnet_names")
        may_be_new = self._inputs.network_may_be_new and bool(names or self._machines.setting("vpc_name"))
        return {key: value for key, value in (("subnetNames", names), ("mayBeNew", may_be_new)) if value}

    def _placement_inputs(self) -> dict[str, Any]:
        """Returns the inputs that the placement lookups of AWS and GCP share."""
        machines = self._machines
        inputs: dict[str, Any] = {
            "region": machines.region,
            "zone": machines.zone or "",
            "instanceType": machines.instance_type,
            "isSpot": machines.use_spot,
            "arch": machines.arch or "x86_64",
            "reservations": settings.items(machines, "specific_reservations"),
        }
        # Left out at their defaults, so that a stack from before these inputs sees no change.
        if machines.count > 1:
            inputs["count"] = machines.count
        if machines.network_tier:
            inputs["networkTier"] = machines.network_tier
        return inputs
