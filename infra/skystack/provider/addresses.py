"""Asks the cloud where a cluster's nodes are reached, for a stack's outputs.

It is a function and not a resource: a start moves a node to another address without any change of state.
"""

import time

from skystack.clouds import registry
from skystack.clouds.handler import Properties
from skystack.clouds.machines import each_port
from skystack.clouds.model import ClusterRef
from skystack.clusters import health
from skystack.errors import CloudError
from skystack.system.reporting import Reporter

# Seconds for a new load balancer to get its address.
ENDPOINT_TIMEOUT = 90


def look_up(arguments: Properties, reporter: Reporter) -> Properties:
    """Takes cluster, nodes, ports and mayWait. Returns ips and endpoints, without what cannot be told now."""
    cluster, ports = ClusterRef.from_json(arguments["cluster"]), each_port(arguments["ports"])
    try:
        nodes, _ = health.match_nodes(arguments["nodes"], health.list_nodes(cluster, arguments["nodes"]))
    except CloudError:
        # The Runtime has warned of that, and of nodes that are down.
        return {}
    found = {"ips": [node.outer_address for node in nodes]}
    if not all(found["ips"]):
        return {}
    deadline = time.monotonic() + (ENDPOINT_TIMEOUT if arguments["mayWait"] else 0)
    while True:
        try:
            endpoints = registry.load(cluster.cloud).observer(cluster).endpoints(nodes[0], ports) if ports else {}
            return {**found, "endpoints": {str(port): endpoint for port, endpoint in endpoints.items()}}
        except CloudError as error:
            if time.monotonic() >= deadline:
                reporter.warn(f"The endpoints of {cluster.name} are not known. {error}")
                return found
        reporter.step(f"Waiting for the endpoints of {cluster.name}")
        time.sleep(2)
