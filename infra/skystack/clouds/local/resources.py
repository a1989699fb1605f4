"""The `skystack:local:Node` resource, which is all that a cluster's graph has on this cloud."""

import json
import os
from typing import TYPE_CHECKING

from skystack.clouds.handler import Handler, Properties
from skystack.clouds.local import observer
from skystack.clouds.local.node import LocalNode, placement_folder
from skystack.clouds.model import Placement
from skystack.system import home
from skystack.system.reporting import Reporter

if TYPE_CHECKING:
    from skystack.clouds.graph import GraphInputs


def node_properties(inputs: "GraphInputs") -> Properties:
    machines = inputs.machines
    return {
        "clusterId": inputs.cluster_id,
        "account": inputs.account,
        "region": machines.region or "",
        "zone": machines.zone or "",
        "marks": inputs.tags,
        "labels": list(machines.labels),
    }


class NodeHandler(Handler):
    replacing_inputs = ("clusterId", "account", "region", "zone")

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        node = _node(f"{inputs['clusterId']}-{os.urandom(3).hex()}", inputs)
        node.folder.mkdir(mode=0o700, parents=True)
        _write_tags(node, inputs)
        node.boot()
        return node.id, inputs

    def read(self, resource_id: str, state: Properties, reporter: Reporter) -> Properties | None:
        return state if _node(resource_id, state).folder.exists() else None

    def update(self, resource_id: str, state: Properties, inputs: Properties, reporter: Reporter) -> Properties:
        if (node := _node(resource_id, state)).folder.exists():
            _write_tags(node, inputs)
        return inputs

    def delete(self, resource_id: str, state: Properties, reporter: Reporter) -> None:
        # Whether that worked is for the Guard to say.
        _node(resource_id, state).destroy()


def _node(node_id: str, properties: Properties) -> LocalNode:
    placement = Placement(properties["region"], properties["zone"])
    return LocalNode(placement_folder(observer.root_of(properties["account"]), placement) / node_id)


def _write_tags(node: LocalNode, inputs: Properties) -> None:
    home.write_atomically(node.folder / "labels", "".join(f"{label}\n" for label in inputs["labels"]))
    home.write_atomically(node.tags_file, json.dumps(inputs["marks"]))
