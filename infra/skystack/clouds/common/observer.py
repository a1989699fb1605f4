"""The base of an observer whose nodes are virtual machines, reached by SSH with the cluster's key."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from skystack.clouds.base import Observer
from skystack.clouds.model import ClusterRef, Node
from skystack.errors import UnreachableError

if TYPE_CHECKING:
    from skystack.remote.transport import Transport


class SshLogin(NamedTuple):
    user: str
    proxy_command: str | None = None
    # The name under which the node's host key is kept, if that is not its id.
    host_key_alias: str | None = None


class SshObserver(Observer):
    def __init__(self, cluster: ClusterRef) -> None:
        self._cluster = cluster

    @abstractmethod
    def ssh_login(self, node: Node, region: str) -> SshLogin:
        """Returns how to log in to a node in the cluster's current region, without calling the cloud."""

    def transport(self, node: Node, key_file: Callable[[], Path]) -> Transport:
        from skystack.remote.ssh import to_instance

        if not node.outer_address:
            raise UnreachableError(f"Node {node.id} is {node.state}.")
        user, proxy_command, alias = self.ssh_login(node, self._cluster.placements[-1].region or "")
        return to_instance(alias or node.id, node.outer_address, user, key_file(), proxy_command, node.ssh_port)
