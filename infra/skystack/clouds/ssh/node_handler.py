"""The `skystack:ssh:Node` resource."""

import json
import os

from skystack.clouds.handler import Change, Handler, Properties
from skystack.clouds.machines import Machines
from skystack.clouds.model import Placement
from skystack.clouds.ssh import calls, claims, host_selection, observer
from skystack.clouds.ssh.claims import Intent
from skystack.errors import SkystackError
from skystack.system.reporting import Reporter
from skystack.task.model import Resources


class NodeHandler(Handler):
    """Inputs: clusterId, cluster, account, pool, host (empty for any), and demands as JSON."""

    def diff(self, state: Properties, inputs: Properties, reporter: Reporter) -> Change:
        changed = super().diff(state, inputs, reporter).fields
        return Change(changed, replaces=bool(set(changed) - {"cluster", "demands"}))

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        search = host_selection.Search(Placement(inputs["pool"], inputs["host"] or None), _wanted(inputs))
        for host, mark in search.candidates():
            intent = Intent(f"{inputs['clusterId']}-{os.urandom(2).hex()}-{mark}@{host.name}", inputs["pool"])
            claims.add(intent)
            # If the answer is lost, the intent stays and leads the verifier to the host.
            holder = calls.call(host, "claim", node=intent.folder, cluster=inputs["cluster"])
            if holder is None:
                return intent.node_id, inputs
            claims.drop(intent)
            search.refuse(host, f"held by {holder}")
        raise SkystackError(str(search))

    def read(self, resource_id: str, state: Properties, reporter: Reporter) -> Properties | None:
        intent = _adopt(resource_id, state)
        return state if intent.folder in observer.ask(intent, "look")["nodes"] else None

    def update(self, resource_id: str, state: Properties, inputs: Properties, reporter: Reporter) -> Properties:
        intent = _adopt(resource_id, state)
        seen = observer.ask(intent, "look", measure=True)
        if reason := host_selection.shortfall(seen, _wanted(inputs)):
            raise SkystackError(
                f"{inputs['cluster']} is on host {intent.placement.zone}, and {reason}. "
                "Ask for less, or destroy the cluster to let it move."
            )
        return inputs

    def delete(self, resource_id: str, state: Properties, reporter: Reporter) -> None:
        observer.release(_adopt(resource_id, state))


def _adopt(node_id: str, state: Properties) -> Intent:
    claims.adopt(intent := Intent(node_id, state["pool"]), state["account"])
    return intent


def _wanted(inputs: Properties) -> Resources:
    return host_selection.demands(Machines(cloud="ssh", instance_type="", count=1, **json.loads(inputs["demands"])))
