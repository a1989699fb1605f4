"""Lists, starts, stops and deletes one cluster's resources. It touches only what it has listed by the cluster's id."""

import re

from skystack.clouds import cluster_tags
from skystack.clouds.base import WhenIdle
from skystack.clouds.common.http import ApiError, Json, ignore_not_found
from skystack.clouds.common.observer import SshLogin, SshObserver
from skystack.clouds.gcp import compute, discovery, errors, settings, tags
from skystack.clouds.gcp.api import COMPUTE, IAM
from skystack.clouds.model import ClusterRef, Leftover, Node, NodeState, Scope, SelfStopProgram
from skystack.errors import CloudError, NoCapacityError


class GcpObserver(SshObserver):
    def __init__(self, cluster: ClusterRef) -> None:
        super().__init__(cluster)
        # What the latest listings showed, by id.
        self._instances: dict[str, Json] = {}
        self._leftovers: dict[str, Json] = {}
        # Operations that were started and not waited for, by the request's path.
        self._operations: dict[str, Json] = {}

    def nodes(self) -> list[Node]:
        listed = discovery.own(
            self._cluster, discovery.list_instances(self._cluster.account, self._cluster.id, self._cluster.regions)
        )
        self._instances = {compute.path_of(item["selfLink"]): item for item in listed}
        return [discovery.as_node(item) for item in listed]

    def leftovers(self) -> list[Leftover]:
        project = self._cluster.account
        found = discovery.in_compute(
            project, tags.label_filter(cluster_tags.ID, self._cluster.id), self._cluster.regions
        )
        # A caller who names a service account may not be allowed to list them.
        if tags.IAM in self._cluster.services:
            found += discovery.service_accounts(project)
        if tags.IMAGES in self._cluster.services:
            found += discovery.images(project)
        if tags.PLACEMENT in self._cluster.services:
            found += discovery.placement_policies(project, self._cluster.regions)
        found = [one for one in found if discovery.own(self._cluster, [one.item])]
        self._leftovers = {one.leftover.id: one.item for one in found}
        return [one.leftover for one in found]

    def start(self, node_id: str) -> None:
        if not (instance := self._find(node_id)):
            return
        verb = "resume" if instance["status"] == "SUSPENDED" else "start"
        try:
            # Only the operation's end tells whether there was capacity.
            compute.finish(COMPUTE.call("POST", f"{node_id}/{verb}"))
        except ApiError as error:
            failure = errors.TABLE.classify(error)
            if failure.scope is Scope.ZONE or (re.search(errors.LIMITS, str(error)) and not failure.is_final):
                raise NoCapacityError(str(error)) from error
            raise

    def stop(self, node_id: str) -> None:
        instance = self._find(node_id)
        if instance and discovery.as_node(instance).state not in (NodeState.STOPPING, NodeState.STOPPED):
            # A machine with local SSDs does not stop without this. To keep them is a preview that few types have.
            has_local_ssd = any(disk.get("type") == "SCRATCH" for disk in instance.get("disks", ()))
            self._begin("POST", f"{node_id}/stop", **({"discardLocalSsd": "true"} if has_local_ssd else {}))

    def delete(self, item: Node | Leftover) -> None:
        if isinstance(item, Node):
            if self._find(item.id):
                self._begin("DELETE", item.id)
            return
        if item.id not in self._leftovers:
            self.leftovers()
        # A disk that is in use goes with its instance.
        if item.id not in self._leftovers or self._leftovers[item.id].get("users"):
            return
        if item.kind == discovery.ACCOUNT:
            IAM.remove(item.id)
        else:
            self._begin("DELETE", item.id)

    def prepare_self_stop(self, node_id: str, when_idle: WhenIdle) -> SelfStopProgram:
        from skystack.clouds.gcp import self_stop

        if not (instance := self._find(node_id)):
            raise CloudError(f"GCP does not list node {node_id}.")
        return self_stop.prepare(self._cluster, instance, when_idle)

    def _find(self, node_id: str) -> Json | None:
        if node_id not in self._instances:
            self.nodes()
        return self._instances.get(node_id)

    def _begin(self, method: str, path: str, **query: str) -> None:
        """Starts an operation without waiting for it.

        Called again for the same path, it lets the earlier operation finish, and raises if that has failed.
        """
        # "Not found" proves nothing. The next listing tells.
        with ignore_not_found():
            operation = self._operations.pop(path, None)
            if operation is None or compute.is_done(operation):
                operation = COMPUTE.call(method, path, None, **query)
            self._operations[path] = operation

    def ssh_login(self, node: Node, region: str) -> SshLogin:
        return SshLogin(node.login or settings.USER, settings.SECTION.proxy_command(region))
