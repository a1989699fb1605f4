"""Asks a pool's hosts for a cluster's nodes."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from skystack.clouds.base import Observer
from skystack.clouds.model import ClusterRef, Leftover, Node, NodeState
from skystack.clouds.ssh import claims, pools, transport
from skystack.clouds.ssh.claims import HostClaim
from skystack.clouds.ssh.pools import Host
from skystack.clouds.ssh.transport import NodeTransport
from skystack.errors import CloudError
from skystack.remote.transport import Transport

# When a host that was not needed last failed to answer. One command looks many times, and waits only once.
_failed_at: dict[Host, float] = {}


def ask(claim: HostClaim, request: str, **arguments: object) -> Any:
    """Sends a request about a node. The host refuses unless the node was claimed on its machine and login."""
    return transport.call(pools.hosts_at(claim.placement)[0], request, node=claim.folder, **arguments)


def release(claim: HostClaim) -> None:
    ask(claim, "release")
    claims.drop(claim)


class PoolObserver(Observer):
    def __init__(self, cluster: ClusterRef) -> None:
        self._cluster = cluster

    def nodes(self) -> list[Node]:
        found = [node for claim in claims.of(self._cluster.id) for node in _node(claim, ask(claim, "look"))]
        return found or self._search()

    def _search(self) -> list[Node]:
        """Looks for nodes that have no claim here, because another machine created them."""
        cluster = self._cluster
        # Hosts without a claim are asked in any case, and must answer only if the cluster is new to this machine.
        is_optional = claims.has_all_claims(cluster.id, cluster.account)
        pool_of: dict[Host, str] = {}
        for placement in cluster.placements:
            with suppress(CloudError) if is_optional else nullcontext():
                pool_of |= dict.fromkeys(pools.hosts_at(placement), placement.region or "")
        now = time.monotonic()
        asked = transport.call_all([h for h in pool_of if not is_optional or now > _failed_at.get(h, -60) + 60], "look")
        wait(asked.values(), transport.OPTIONAL_HOST_TIMEOUT if is_optional else None)
        found, failure = [], None
        for host, answer in asked.items():
            if not answer.done() or answer.exception():
                _failed_at[host] = now
                failure = None if is_optional else answer.exception()
                continue
            for folder in answer.result()["nodes"]:
                if folder.startswith(cluster.id + "-"):
                    claims.adopt(claim := HostClaim(f"{folder}@{host.name}", pool_of[host]), cluster.account)
                    found += _node(claim, answer.result())
        if failure and not found:
            raise failure
        return found

    def leftovers(self) -> list[Leftover]:
        """Lists the claims whose node has no folder. Processes of such a node may still run."""
        recorded = claims.of(self._cluster.id)
        return [Leftover("claim", claim.node_id) for claim in recorded if not _node(claim, ask(claim, "look"))]

    def require_visible(self, node_id: str) -> None:
        # A teammate's pool may lack the host.
        pools.hosts_at(self._claim(node_id).placement)

    def start(self, node_id: str) -> None:
        ask(self._claim(node_id), "start")

    def stop(self, node_id: str) -> None:
        ask(self._claim(node_id), "stop")

    def delete(self, item: Node | Leftover) -> None:
        release(self._claim(item.id))

    def transport(self, node: Node, key_file: Callable[[], Path]) -> Transport:
        claim = self._claim(node.id)
        return NodeTransport(pools.hosts_at(claim.placement)[0], claim.folder)

    def _claim(self, node_id: str) -> HostClaim:
        latest = HostClaim(node_id, self._cluster.placements[-1].region or "")
        return next((claim for claim in claims.of(self._cluster.id) if claim.node_id == node_id), latest)


def _node(claim: HostClaim, seen: Mapping[str, Any]) -> list[Node]:
    if not (state := seen["nodes"].get(claim.folder)):
        return []
    inner = pools.hosts_at(claim.placement)[0].internal_ip or seen["inner"]
    outer = seen["address"] if seen["address"] != inner else None
    return [Node(claim.node_id, NodeState(state), inner, public_address=outer)]
