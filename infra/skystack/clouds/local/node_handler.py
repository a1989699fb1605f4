"""The `skystack:local:Node` resource."""

import json
import os

from skystack.clouds.handler import Change, Handler, Properties
from skystack.clouds.local import identity
from skystack.clouds.local.machine import Machine, shelf
from skystack.clouds.model import Placement
from skystack.system import home
from skystack.system.reporting import Reporter


class NodeHandler(Handler):
    def diff(self, state: Properties, inputs: Properties, reporter: Reporter) -> Change:
        changed = super().diff(state, inputs, reporter).fields
        return Change(changed, replaces=bool(set(changed) - {"labels", "marks"}))

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        machine = _machine(f"{inputs['clusterId']}-{os.urandom(3).hex()}", inputs)
        machine.folder.mkdir(mode=0o700, parents=True)
        _label(machine, inputs)
        machine.boot()
        return machine.id, inputs

    def read(self, resource_id: str, state: Properties, reporter: Reporter) -> Properties | None:
        return state if _machine(resource_id, state).folder.exists() else None

    def update(self, resource_id: str, state: Properties, inputs: Properties, reporter: Reporter) -> Properties:
        if (machine := _machine(resource_id, state)).folder.exists():
            _label(machine, inputs)
        return inputs

    def delete(self, resource_id: str, state: Properties, reporter: Reporter) -> None:
        # Whether that worked is for the Guard to say.
        _machine(resource_id, state).destroy()


def _machine(node_id: str, properties: Properties) -> Machine:
    placement = Placement(properties["region"], properties["zone"])
    return Machine(shelf(identity.root_of(properties["account"]), placement) / node_id)


def _label(machine: Machine, inputs: Properties) -> None:
    home.write_atomically(machine.folder / "labels", "".join(f"{label}\n" for label in inputs["labels"]))
    home.write_atomically(machine.marks_file, json.dumps(inputs["marks"]))
