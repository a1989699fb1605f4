"""Lists, starts, stops and deletes one cluster's resources. It touches only what it has listed by the cluster's id."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from skystack.clouds import cluster_tags
from skystack.clouds.aws import discovery, identity, settings, tags
from skystack.clouds.aws.api import AwsError, Json, Service
from skystack.clouds.base import WhenIdle
from skystack.clouds.common.observer import SshLogin, SshObserver
from skystack.clouds.model import ClusterRef, Leftover, Node, SelfStopProgram
from skystack.errors import CloudError, NoCapacityError
from skystack.system.parallel import in_parallel


class AwsObserver(SshObserver):
    def __init__(self, cluster: ClusterRef) -> None:
        super().__init__(cluster)
        # What the latest listings showed.
        self._instances: dict[str, list[Json]] = {}
        self._removals: dict[Leftover, Callable[[], object]] = {}

    def nodes(self) -> list[Node]:
        identity.identify().require_account(self._cluster.account, self._cluster.name)
        regions = self._cluster.regions
        self._instances = dict(zip(regions, in_parallel(self._own_instances, regions), strict=True))
        return [discovery.as_node(instance) for listed in self._instances.values() for instance in listed]

    def _own_instances(self, region: str) -> list[Json]:
        listed = discovery.list_instances(region, tags.of_cluster(self._cluster.id))
        return [instance for instance in listed if tags.value(instance, cluster_tags.ID) == self._cluster.id]

    def leftovers(self) -> list[Leftover]:
        identity.identify().require_account(self._cluster.account, self._cluster.name)
        if not self._instances:
            self.nodes()
        own_id, regions = self._cluster.id, self._cluster.regions
        searches = [partial(discovery.spot_requests, region, listed) for region, listed in self._instances.items()]
        kinds = discovery.KINDS + discovery.EFA_KINDS if tags.EFA in self._cluster.services else discovery.KINDS
        searches += [partial(discovery.of_kind, kind, region, own_id) for region in regions for kind in kinds]
        for service in self._cluster.services:
            if service.startswith(tags.IMAGES_IN):
                searches.append(partial(discovery.images, service.removeprefix(tags.IMAGES_IN), own_id))
        # A caller who names a profile may not be allowed to list roles.
        if tags.IAM in self._cluster.services:
            searches.append(partial(discovery.identities, own_id))
        found = [item for items in in_parallel(lambda search: search(), searches) for item in items]
        self._removals = {item.leftover: item.remove for item in found}
        return list(self._removals)

    def start(self, node_id: str) -> None:
        try:
            self._call("start_instances", node_id)
        except AwsError as error:
            if error.code.startswith("Insufficient"):
                raise NoCapacityError(str(error)) from error
            raise

    def stop(self, node_id: str) -> None:
        self._call("stop_instances", node_id)

    def delete(self, item: Node | Leftover) -> None:
        if isinstance(item, Node):
            self._call("terminate_instances", item.id)
            return
        if item not in self._removals:
            self.leftovers()
        if remove := self._removals.get(item):
            with _ignore_not_found():
                remove()

    def prepare_self_stop(self, node_id: str, when_idle: WhenIdle) -> SelfStopProgram:
        from skystack.clouds.aws import self_stop

        if not (found := self._find(node_id)):
            raise CloudError(f"AWS does not list node {node_id}.")
        return self_stop.prepare(self._cluster, *found, when_idle)

    def _call(self, operation: str, node_id: str) -> None:
        if found := self._find(node_id):
            with _ignore_not_found():
                Service("ec2", found[0]).call(operation, InstanceIds=[node_id])

    def _find(self, node_id: str) -> tuple[str, Json] | None:
        """Returns an instance with its region, or None if it is not listed."""
        if not self._instances:
            self.nodes()
        listed = ((region, instance) for region, found in self._instances.items() for instance in found)
        return next((pair for pair in listed if pair[1]["InstanceId"] == node_id), None)

    def ssh_login(self, node: Node, region: str) -> SshLogin:
        return SshLogin(settings.USER, settings.SECTION.proxy_command(region))


@contextmanager
def _ignore_not_found() -> Iterator[None]:
    """Ignores "not found", which proves nothing, as a new resource gets it too. The next listing tells."""
    try:
        yield
    except AwsError as error:
        if not error.code.endswith(("NotFound", "NoSuchEntity")):
            raise
