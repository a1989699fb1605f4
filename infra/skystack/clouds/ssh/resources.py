"""The `skystack:ssh:Node` resource, which is all that a cluster's graph has on this cloud."""

import json
import os
from typing import TYPE_CHECKING

from skystack.clouds.handler import Handler, Properties
from skystack.clouds.machines import Machines
from skystack.clouds.model import Placement
from skystack.clouds.ssh import claims, host_selection, observer, transport
from skystack.clouds.ssh.claims import HostClaim
from skystack.errors import SkystackError
from skystack.system.reporting import Reporter
from skystack.task.model import Resources

if TYPE_CHECKING:
    from skystack.clouds.graph import GraphInputs

SIZE_FIELDS = ("accelerator", "cpus", "memory", "disk_size")


def node_properties(inputs: "GraphInputs") -> Properties:
    machines = inputs.machines
    return {
        "clusterId": inputs.cluster_id,
        "cluster": inputs.name,
        "account": inputs.account,
        "pool": machines.region or "",
        # Empty for any host of the pool.
        "host": machines.zone or "",
        "demands": json.dumps({name: machines.value(name) for name in SIZE_FIELDS if machines.value(name)}),
    }


class NodeHandler(Handler):
    """Claims a free host that fits, and releases it."""

    replacing_inputs = ("clusterId", "account", "pool", "host")

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        search = host_selection.HostSearch(Placement(inputs["pool"], inputs["host"] or None), _wanted(inputs))
        for host, mark in search.candidates():
            claim = HostClaim(f"{inputs['clusterId']}-{os.urandom(2).hex()}-{mark}@{host.name}", inputs["pool"])
            claims.add(claim)
            # If the answer is lost, the claim stays and leads the verifier to the host.
            holder = transport.call(host, "claim", node=claim.folder, cluster=inputs["cluster"])
            if holder is None:
                return claim.node_id, inputs
            claims.drop(claim)
            search.reject(host, f"held by {holder}")
        raise search.error()

    def read(self, resource_id: str, state: Properties, reporter: Reporter) -> Properties | None:
        claim = _adopt(resource_id, state)
        return state if claim.folder in observer.ask(claim, "look")["nodes"] else None

    def update(self, resource_id: str, state: Properties, inputs: Properties, reporter: Reporter) -> Properties:
        claim = _adopt(resource_id, state)
        seen = observer.ask(claim, "look", measure=True)
        if reason := host_selection.shortfall(seen, _wanted(inputs)):
            raise SkystackError(
                f"{inputs['cluster']} is on host {claim.placement.zone}, and {reason}. "
                "Ask for less, or destroy the cluster to let it move."
            )
        return inputs

    def delete(self, resource_id: str, state: Properties, reporter: Reporter) -> None:
        observer.release(_adopt(resource_id, state))


def _adopt(node_id: str, state: Properties) -> HostClaim:
    claims.adopt(claim := HostClaim(node_id, state["pool"]), state["account"])
    return claim


def _wanted(inputs: Properties) -> Resources:
    return host_selection.required_resources(
        Machines(cloud="ssh", instance_type="", count=1, **json.loads(inputs["demands"]))
    )
