"""The local cloud, as the contract suite holds one."""

from pathlib import Path
from types import MappingProxyType

from skystack.clouds.local.node import LocalNode
from skystack_agent import processes
from skystack_agent.node import NODE_VARIABLE
from support.rig.faults import Fault
from support.user import User


class LocalRig:
    small = MappingProxyType({"infra": "local"})
    # It has no credentials.
    stranger = MappingProxyType({})

    def __enter__(self) -> "LocalRig":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def connect(self, user: User) -> None:
        self._user = user

    def inventory(self) -> set[str]:
        on_nodes = processes.marked(NODE_VARIABLE).keys() & self._user.processes()
        return set(map(str, [*self._user.node_folders(), *on_nodes]))

    def node_states(self) -> list[str]:
        states = [str(LocalNode(folder).describe().state) for folder in self._user.node_folders()]
        return states or ["terminating"] * bool(self.inventory())

    def preempt(self, node_id: str) -> None:
        (folder,) = (folder for folder in self._user.node_folders() if folder.name == node_id)
        LocalNode(folder).destroy()

    def outage(self) -> Fault:
        account = self._user.own / "local/account"
        away = account.rename(account.with_name("away"))
        return Fault(lambda: away.replace(account))

    def port_sources(self, port: int) -> list[str]:
        """There is no firewall, so it is a matter of where the server listens."""
        sockets = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
        hosts = (row[1].partition(":")[0] for row in sockets if row[1].endswith(f":{port:04X}") and row[3] == "0A")
        return ["127.0.0.1/32" if host == "0100007F" else "0.0.0.0/0" for host in hosts]
