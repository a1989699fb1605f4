"""Looks at a cluster's folders and processes."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from skystack.clouds.base import Observer, WhenIdle
from skystack.clouds.local import identity
from skystack.clouds.local.machine import Machine, shelf
from skystack.clouds.model import ClusterRef, Leftover, Node, SelfStopProgram
from skystack.errors import CloudError, UnreachableError
from skystack_agent import processes
from skystack_agent.node import NODE_VARIABLE

if TYPE_CHECKING:
    from skystack.remote.transport import Transport

# The names of a folder's nodes, by cluster id.
Listing = dict[str, list[str]]

SWITCH = """\
import json, os, sys
given = json.loads(sys.argv[2])
if not os.access(os.path.dirname(given["file"]), os.W_OK):
    sys.exit("the node's folder cannot be written")
if sys.argv[1] == "throw":
    # Over the blank that is there, since the disk may be full.
    with open(os.open(given["file"], os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        file.write(given["wish"])
"""


def _shelves(cluster: ClusterRef) -> set[Path]:
    root = identity.root_of(cluster.account)
    return {shelf(root, placement) for placement in cluster.placements}


def _listing(folder: Path) -> Listing:
    try:
        names = os.listdir(folder)
    except FileNotFoundError:
        if folder.is_symlink():
            raise CloudError(f"{folder} links to a folder that is not there now.") from None
        return {}
    except OSError as error:
        raise CloudError(f"{folder} cannot be listed: {error.strerror}.") from error
    found: Listing = {}
    for name in names:
        cluster_id, dash, _ = name.partition("-")
        if dash:
            found.setdefault(cluster_id, []).append(name)
    return found


def survey(observers: Mapping[str, LocalObserver]) -> dict[str, list[Node] | CloudError]:
    """Lists each folder once for all of them."""
    found: dict[str, list[Node] | CloudError] = {}
    listing = cache(_listing)
    for cluster_id, observer in observers.items():
        observer.listing = listing
        try:
            found[cluster_id] = observer.nodes()
        except CloudError as error:
            found[cluster_id] = error
    return found


class LocalObserver(Observer):
    def __init__(self, cluster: ClusterRef) -> None:
        self._cluster = cluster
        # A node's id starts with its cluster's, and names its folder. That is its tag.
        self._prefix = cluster.id + "-"
        self.listing: Callable[[Path], Listing] = _listing

    def _machines(self) -> dict[str, Machine]:
        shelves = _shelves(self._cluster)
        places = ((name, folder) for folder in shelves for name in self.listing(folder).get(self._cluster.id, ()))
        return {name: Machine(folder / name) for name, folder in sorted(places)}

    def nodes(self) -> list[Node]:
        return [machine.describe() for machine in self._machines().values()]

    def leftovers(self) -> list[Leftover]:
        """Processes whose node's folder is gone."""
        machines = self._machines()
        owners = {owner for owner in processes.marked(NODE_VARIABLE).values() if owner.startswith(self._prefix)}
        return [Leftover("processes of node", owner) for owner in sorted(owners - machines.keys())]

    def start(self, node_id: str) -> None:
        if machine := self._machines().get(node_id):
            machine.boot()

    def stop(self, node_id: str) -> None:
        if machine := self._machines().get(node_id):
            machine.stop()

    def delete(self, item: Node | Leftover) -> None:
        if machine := self._machines().get(item.id):
            machine.destroy()
        elif item.id.startswith(self._prefix):
            processes.end(lambda: processes.with_variable(NODE_VARIABLE, item.id), grace=2)

    def prepare_self_stop(self, node_id: str, when_idle: WhenIdle) -> SelfStopProgram:
        machine = self._machines().get(node_id)
        if not machine or not (boot := machine.running()):
            raise CloudError(f"Node {node_id} is not running.")
        if boot.get("deadline") != self._cluster.deadline:
            raise CloudError(f"The supervisor of node {node_id} does not know its deadline.")
        return SelfStopProgram(SWITCH, {"file": str(machine.wish_file), "wish": when_idle})

    def transport(self, node: Node, key_file: Callable[[], Path]) -> Transport:
        from skystack.clouds.local.transport import LocalTransport

        # A listing for each of many clusters would take quadratic time.
        at_hand = (Machine(folder / node.id) for folder in _shelves(self._cluster) if os.path.isdir(folder / node.id))
        if machine := next(at_hand, None) or self._machines().get(node.id):
            return LocalTransport(machine)
        raise UnreachableError(f"Node {node.id} is not there.")
