"""The local cloud's part of the resource graph: nodes, and nothing around them."""

from collections.abc import Sequence

import pulumi

from skystack.clouds.graph import CloudGraph, GraphInputs


class LocalGraph(CloudGraph):
    def __init__(self, inputs: GraphInputs) -> None:
        super().__init__("skystack:local:Cluster", inputs.name)
        self._inputs = inputs

    def nodes(self, guard: pulumi.Resource) -> Sequence[pulumi.CustomResource]:
        machines = self._inputs.machines
        properties = {
            "clusterId": self._inputs.cluster_id,
            "account": self._inputs.account,
            "region": machines.region or "",
            "zone": machines.zone or "",
            "marks": self._inputs.tags,
            "labels": list(machines.labels),
        }
        return self.plugin_nodes("skystack:local:Node", machines.count, properties, guard)
