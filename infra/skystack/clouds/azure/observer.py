"""Lists, starts, stops and deletes one cluster's resources. It touches only the cluster's resource group and role."""

from skystack.clouds.azure import api, discovery, errors, identity, roles, settings, tags
from skystack.clouds.base import WhenIdle
from skystack.clouds.common.observer import SshLogin, SshObserver
from skystack.clouds.model import ClusterRef, Leftover, Node, NodeState, SelfStopProgram
from skystack.errors import CloudError, NoCapacityError

# Seconds. A start is accepted at once, and only its operation tells of a lack of capacity.
START_TIMEOUT = 600


class AzureObserver(SshObserver):
    def __init__(self, cluster: ClusterRef) -> None:
        super().__init__(cluster)
        self._leftovers: dict[Leftover, bool] = {}

    def nodes(self) -> list[Node]:
        return discovery.nodes_of(self._cluster)

    def leftovers(self) -> list[Leftover]:
        identity.require_account(self._cluster)
        self._leftovers = discovery.leftovers_of(self._cluster)
        return list(self._leftovers)

    def start(self, node_id: str) -> None:
        try:
            if started := api.ask("POST", f"{self._checked_id(node_id)}/start"):
                api.wait_for_operation(started, f"to start {node_id}", START_TIMEOUT)
        except api.AzureError as error:
            if error.code in errors.SHORTAGES:
                raise NoCapacityError(str(error)) from error
            raise

    def stop(self, node_id: str) -> None:
        api.ask("POST", f"{self._checked_id(node_id)}/deallocate")

    def delete(self, item: Node | Leftover) -> None:
        if isinstance(item, Node):
            if item.state is not NodeState.TERMINATING:
                api.ask("DELETE", self._checked_id(item.id))
            return
        if item not in self._leftovers:
            self.leftovers()
        if self._leftovers.get(item):
            if item.id == tags.group_id(self._cluster):
                roles.revoke_all(self._cluster)
            if item.kind == "role":
                roles.delete(self._cluster, item.id)
            else:
                api.ask("DELETE", item.id)

    def prepare_self_stop(self, node_id: str, when_idle: WhenIdle) -> SelfStopProgram:
        from skystack.clouds.azure import self_stop

        if not (vm := api.find(self._checked_id(node_id))):
            raise CloudError(f"Azure does not list node {node_id}.")
        return self_stop.prepare(self._cluster, node_id, vm, when_idle)

    def ssh_login(self, node: Node, region: str) -> SshLogin:
        return SshLogin(
            settings.USER, settings.SECTION.proxy_command(region), host_key_alias=node.id.rpartition("/")[2]
        )

    def _checked_id(self, node_id: str) -> str:
        """Returns the id, after checking that the node is this cluster's and the caller is in its subscription."""
        identity.require_account(self._cluster)
        if not node_id.startswith(f"{tags.group_id(self._cluster)}{tags.VMS}/"):
            raise CloudError(f"{node_id} is not a node of {self._cluster.name}.")
        return node_id
