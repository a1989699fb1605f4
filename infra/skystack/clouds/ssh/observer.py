"""Asks a pool's hosts for a cluster's nodes."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from contextlib import suppress
from pathlib import Path
from typing import Any

from skystack.clouds.base import Observer
from skystack.clouds.model import ClusterRef, Leftover, Node, NodeState
from skystack.clouds.ssh import calls, claims, pools
from skystack.clouds.ssh.claims import Intent
from skystack.clouds.ssh.pools import Host
from skystack.clouds.ssh.transport import NodeTransport
from skystack.errors import CloudError
from skystack.remote.transport import Transport

# When a host that was not needed last failed to answer. One command looks many times, and waits only once.
_silent: dict[Host, float] = {}


def ask(intent: Intent, request: str, **arguments: object) -> Any:
    """The host refuses if it is not the machine and login that the node was claimed on."""
    return calls.call(pools.hosts_at(intent.placement)[0], request, node=intent.folder, **arguments)


def release(intent: Intent) -> None:
    ask(intent, "release")
    claims.drop(intent)


class SshObserver(Observer):
    def __init__(self, cluster: ClusterRef) -> None:
        self._cluster = cluster

    def nodes(self) -> list[Node]:
        found = [node for intent in claims.of(self._cluster.id) for node in _node(intent, ask(intent, "look"))]
        return found or self._search()

    def _search(self) -> list[Node]:
        """Nodes without an intent, because another machine claimed them."""
        cluster = self._cluster
        # Hosts without an intent are asked in any case, and must answer only if the cluster is new to this machine.
        is_optional = claims.knows(cluster.id, cluster.account)
        pool_of: dict[Host, str] = {}
        for placement in cluster.placements:
            with suppress(*[CloudError] * is_optional):
                pool_of |= dict.fromkeys(pools.hosts_at(placement), placement.region or "")
        now = time.monotonic()
        asked = calls.call_all([h for h in pool_of if not is_optional or now > _silent.get(h, -60) + 60], "look")
        wait(asked.values(), calls.COURTESY if is_optional else None)
        found, failure = [], None
        for host, answer in asked.items():
            if not answer.done() or answer.exception():
                _silent[host] = now
                failure = None if is_optional else answer.exception()
                continue
            for folder in answer.result()["nodes"]:
                if folder.startswith(cluster.id + "-"):
                    claims.adopt(intent := Intent(f"{folder}@{host.name}", pool_of[host]), cluster.account)
                    found += _node(intent, answer.result())
        if failure and not found:
            raise failure
        return found

    def leftovers(self) -> list[Leftover]:
        """Claims without a folder. Processes of such a node may still run."""
        recorded = claims.of(self._cluster.id)
        return [Leftover("claim", intent.node_id) for intent in recorded if not _node(intent, ask(intent, "look"))]

    def require_visible(self, node_id: str) -> None:
        # A teammate's pool may lack the host.
        pools.hosts_at(self._intent(node_id).placement)

    def start(self, node_id: str) -> None:
        ask(self._intent(node_id), "start")

    def stop(self, node_id: str) -> None:
        ask(self._intent(node_id), "stop")

    def delete(self, item: Node | Leftover) -> None:
        release(self._intent(item.id))

    def transport(self, node: Node, key_file: Callable[[], Path]) -> Transport:
        intent = self._intent(node.id)
        return NodeTransport(pools.hosts_at(intent.placement)[0], intent.folder)

    def _intent(self, node_id: str) -> Intent:
        latest = Intent(node_id, self._cluster.placements[-1].region or "")
        return next((intent for intent in claims.of(self._cluster.id) if intent.node_id == node_id), latest)


def _node(intent: Intent, seen: Mapping[str, Any]) -> list[Node]:
    if not (state := seen["nodes"].get(intent.folder)):
        return []
    inner = pools.hosts_at(intent.placement)[0].internal_ip or seen["inner"]
    outer = seen["address"] if seen["address"] != inner else None
    return [Node(intent.node_id, NodeState(state), inner, public_address=outer)]
