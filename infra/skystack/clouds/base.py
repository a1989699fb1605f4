"""The interface that a cloud fills."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from skystack.clouds.model import (
    Census,
    ClusterRef,
    Exposure,
    Fabric,
    Leftover,
    Node,
    Placement,
    Scope,
    Setback,
    Speed,
    Stock,
    Switch,
)
from skystack.errors import CloudError

if TYPE_CHECKING:
    from skystack.clouds.buckets import BucketStore, Right
    from skystack.clouds.graph import CloudGraph, GraphInputs
    from skystack.clouds.handler import Handler
    from skystack.clouds.machines import Machines, Offer
    from skystack.clouds.model import RegistryLogin
    from skystack.clouds.state_backend import Store
    from skystack.remote.transport import Transport
    from skystack.task.buckets import Address
    from skystack.task.document import Value
    from skystack.task.model import Resources, Task

WhenIdle = Literal["stop", "down"] | None


class Observer(ABC):
    """The cloud's own API, for one cluster, in every placement that the cluster has had.

    Every method raises CloudError when the cloud does not answer or the credentials are not those of the
    cluster's account. An empty listing must mean that the cloud said so.
    """

    @abstractmethod
    def nodes(self) -> list[Node]:
        """The instances that carry the cluster's id, whatever Pulumi's state says."""

    @abstractmethod
    def leftovers(self) -> list[Leftover]:
        """All else that carries the cluster's id."""

    @abstractmethod
    def start(self, node_id: str) -> None:
        """Asks for a stopped or failed node to run again, with its disk. May return early. Raises NoCapacityError."""

    @abstractmethod
    def stop(self, node_id: str) -> None:
        """Asks for a node to stop. May return before it has; does nothing if it is stopped or gone."""

    @abstractmethod
    def delete(self, item: Node | Leftover) -> None:
        """Asks for a listed item to go. May return before it has; does nothing if it is gone."""

    @abstractmethod
    def transport(self, node: Node, key_file: Callable[[], Path]) -> Transport:
        """The way to a node. Makes no call to the cloud. `key_file` fetches the cluster's private key."""

    def endpoints(self, head: Node, ports: Sequence[int]) -> dict[int, str]:
        """Where the user reaches each open port of the running head node, as ADDRESS:PORT."""
        return {port: f"{head.outer_address}:{port}" for port in ports}

    def require_sight_of(self, node_id: str) -> None:  # noqa: B027
        """Raises CloudError if this node could be missing from `nodes` only because the caller cannot see its place."""

    def switch(self, node_id: str, when_idle: WhenIdle) -> Switch:
        """Readies the cloud for a running node to do this to itself, and confirms its part of the lifetime.

        None takes back what an earlier call allowed. Needed where the cloud honours `ttl` or `autostop`.
        For "down" it may raise CannotDestroyError, and is then asked for "stop". Where it has to settle for less
        than the user would expect, a `warning` in the Switch's argument says so, and `lifetime_only_stops` is true
        if that is the lack.
        """
        raise CloudError("This cloud's nodes cannot stop themselves.")

    def tend(self, nodes: Sequence[Node], reach: Callable[[Node], Transport]) -> Collection[str]:
        """Does the part of autostop and the lifetime that these nodes, head first, cannot do by themselves.

        Called whenever a cluster that has either is looked at. Returns the ids of the nodes that it has asked to stop.
        """
        return ()

    def safeguard(self, nodes: Sequence[Node]) -> bool:
        """Sets what is to stop the nodes of an unfinished launch, where that is a step after making them.

        Called only with `Cloud.needs_tending`, for a cluster that is to end. Returns whether these nodes needed it.
        """
        return False


class Cloud(ABC):
    """Its module is imported by `skystack status`, so it must load its SDK lazily."""

    name: ClassVar[str]
    # The fields of a task's `resources` that it honours. A task that gives another is refused.
    honours: ClassVar[frozenset[str]]
    # The keys of a task's `config.NAME` that it honours. They reach it as `Machines.of_task`, as `volumes` does.
    task_config: ClassVar[frozenset[str]] = frozenset()
    # The fields and settings of Machines whose change replaces the nodes.
    replacing: ClassVar[frozenset[str]]
    # Those of them that no update can change: the cluster is destroyed and made anew.
    fixed: ClassVar[frozenset[str]] = frozenset()
    # `disk_size` is the size of a disk, which can grow and cannot shrink.
    has_sized_disks: ClassVar[bool] = False
    # Its offers are rows of the catalog, and `offers` is not asked.
    is_listed: ClassVar[bool] = False
    # A pattern for its types that get only a share of their vCPUs. They are offered only to a task that names them.
    burstable_types: ClassVar[str | None] = None
    # By NAME:COUNT, for GPUs that attach to a host of any size: its least vCPUs if the task gives no size.
    default_host_cpus: ClassVar[Mapping[str, int]] = {}
    # Its nodes get `python`, `pip`, `uv` and `conda` where they lack them.
    equips_nodes: ClassVar[bool] = False
    # It takes a container's image as `image_id`.
    runs_containers: ClassVar[bool] = False
    # Its nodes are machines, on which the agent runs a task's container with Docker.
    has_docker: ClassVar[bool] = False
    # It honours `Machines.disk_from`. See clones.py.
    clones_disks: ClassVar[bool] = False
    can_stop: ClassVar[bool] = False
    # Whether its observer has a `tend`.
    needs_tending: ClassVar[bool] = False
    can_stop_spot: ClassVar[bool] = False
    # `Observer.switch` decides whether a guest's shutdown stops the node or destroys it.
    shutdown_can_destroy: ClassVar[bool] = False
    # Chosen for a task that names no cloud only when no other cloud is set up.
    is_last_resort: ClassVar[bool] = False
    # Listing its nodes costs next to nothing, so every `status` does it.
    is_free_to_observe: ClassVar[bool] = False
    terminating_is_irreversible: ClassVar[bool] = False
    # The schemes of Pulumi's backend addresses that are buckets of this cloud.
    schemes: ClassVar[frozenset[str]] = frozenset()
    # The stores of buckets that its folder knows. The first is its own.
    stores: ClassVar[tuple[str, ...]] = ()
    # Its nodes are on the user's machine, where their mounts may use the user's credentials.
    is_this_machine: ClassVar[bool] = False
    # What to do about a node that cannot mount.
    fuse_advice: ClassVar[str] = "Use mode: COPY, or a machine with FUSE."
    # Seconds until a right that was granted holds everywhere.
    rights_take: ClassVar[float] = 0
    # Seconds: how long something new may be missing from listings, and how long a change of state may take.
    visibility_delay: ClassVar[float] = 0
    patience: ClassVar[float] = 600
    # Seconds from when the cloud calls a node running until it must answer.
    boot_patience: ClassVar[float] = 15

    @abstractmethod
    def check(self) -> str:
        """A line on what can be used. Raises CloudError, saying what is missing, if it is not set up."""

    def recheck(self) -> str:
        """As `check`, which may give an answer that it has remembered for a few minutes. This may not."""
        return self.check()

    @abstractmethod
    def account(self, placement: Placement) -> str:
        """The account that the caller's credentials belong to. Raises CloudError."""

    def offers(self, resources: Resources) -> list[Offer]:
        """What meets the demands. Needs no credentials."""
        return []

    def why_no_offer(self, resources: Resources) -> list[str]:
        """For demands that `offers` does not meet, if it can say more than that."""
        return []

    def stock(self, within: Placement) -> list[Stock] | None:
        """Its GPUs and how many are free. None where it has no fixed number of them. Raises CloudError."""
        return None

    def image(self, resources: Resources, region: str | None) -> str | None:
        """What `image_id` means in a region."""
        image = resources.image_in(region)
        return None if image and image.startswith("docker:") else image

    def registry_login(self, host: str) -> RegistryLogin | None:
        """How a node's own identity logs in to a container registry, if that is one of this cloud's."""
        return None

    def is_zone_name(self, region: str, zone: str) -> bool:
        """Whether this may be an account's own name for a zone that the catalog lists by id."""
        return False

    def settings(self, section: Value) -> dict[str, str]:
        """Checks its section of the config file, and returns what shapes machines. Raises InputError."""
        from skystack.clouds.config import COMMON

        section.fields(COMMON)
        return {}

    def shape(self, machines: Machines, resources: Resources) -> Machines:
        """Fills in its defaults, and refuses with InputError what it would refuse later. Needs no credentials."""
        return machines

    def services(self, machines: Machines) -> Collection[str]:
        """Its optional services that these machines use. The observer finds them in the ClusterRef."""
        return ()

    def reserved(self, offers: Sequence[Offer], count: int) -> Collection[Offer]:
        """Those of its offers of which the caller's account has paid for this many. A launch tries them first."""
        return ()

    def has_network_tiers(self, machines: Machines) -> bool:
        """Whether `network_tier: best` changes what is made for these machines. Asks nobody."""
        return False

    def fabric(self, machines: Machines) -> Fabric:
        """What these machines get if they ask for `network_tier: best`. It may ask the cloud, and must not fail."""
        return Fabric(Speed.USUAL, f"{self.name} has no faster network, so the nodes get its usual one.")

    def disk_price(self, machines: Machines) -> float:
        """USD an hour for one node's disk, which bills while the node is stopped too."""
        return 0

    def exposure(self, machines: Machines) -> Exposure | None:
        """None where skystack makes neither a firewall nor an identity. Needs no credentials."""
        from skystack.clouds.config import IDENTITY

        def ranges(key: str) -> list[str]:
            return (machines.setting(key) or "0.0.0.0/0").split(",")

        ports = {span: ranges("port_ranges") for span in machines.ports}
        ports["22"] = ports.get("22", []) + ranges("ssh_ranges")
        return Exposure({} if machines.setting("use_internal_ips") else ports, machines.setting(IDENTITY))

    def grants_for_autostop(self, machines: Machines, *, is_down: bool) -> bool:
        """Whether such an autostop gives the nodes rights in the cloud that they would not otherwise have."""
        return False

    def host_access(self, machines: Machines) -> set[str]:
        """For nodes that are containers, each way in which they reach into their host. Needs no credentials."""
        return set()

    def credential_files(self) -> Mapping[str, Path]:
        """The user's credential files for this cloud, by their place on a node. They need not exist."""
        return {}

    def preflight(self, machines: Machines) -> Setback | None:
        """Why making these machines is sure to fail, if that can be told without making anything."""
        return None

    def preflight_successor(self, machines: Machines) -> Setback | None:
        """The same, while the cluster that they are to replace still holds its share of the hosts and quotas."""
        return self.preflight(machines) if self.is_listed else None

    def classify(self, failure: str) -> Setback:
        """Its error table, applied to the engine's text."""
        return Setback(Scope.EVERYTHING, failure)

    def obstacle(self, resources: Resources, destinations: Sequence[str]) -> str | None:
        """Why an offer for these demands and mounts cannot be used from this machine now, if so."""
        return None

    def may_mount(self, task: Task, machines: Machines | None) -> bool:
        """False if these machines, or else any that the task would get, cannot mount a bucket. Asks nobody."""
        return True

    def stop_obstacle(self, is_spot: bool) -> str | None:
        if not self.can_stop:
            return f"a cluster on {self.name} cannot be stopped"
        return f"a spot cluster on {self.name} cannot be stopped" if is_spot and not self.can_stop_spot else None

    @abstractmethod
    def observer(self, cluster: ClusterRef) -> Observer: ...

    def survey(self, clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
        """The nodes of many clusters, by cluster id, in as few calls as the cloud allows."""
        found: dict[str, list[Node] | CloudError] = {}
        for cluster in clusters:
            try:
                found[cluster.id] = self.observer(cluster).nodes()
            except CloudError as error:
                found[cluster.id] = error
        return found

    @property
    def has_census(self) -> bool:
        return type(self).census is not Cloud.census

    def census(self, owner: str, region: str | None) -> Census:
        """The clusters whose marks name this owner on anything in the caller's account. Raises CloudError.

        Each must come with the placement in which its nodes would be, or a live one would pass for orphaned.
        """
        return Census([], [])

    def store(self, url: str) -> Store:
        """For a backend with one of its schemes. Raises CloudError."""
        raise CloudError(f"{self.name} has no buckets.")

    def bucket_store(self, name: str) -> BucketStore:
        """One of its `stores`."""
        raise CloudError(f"{self.name} has no buckets.")

    def grant(self, cluster: ClusterRef, rights: Sequence[Right], former: Collection[Address]) -> list[str]:
        """Lets the cluster's own identity, if it has one, use these buckets of its own store, and the former no more.

        Returns a line for each bucket whose rights the caller may not change. Raises CloudError.
        """
        return []

    @abstractmethod
    def graph(self, inputs: GraphInputs) -> CloudGraph:
        """Declares the network, firewall and identity. Called inside a Pulumi program."""

    def plugin(self) -> tuple[str, str] | None:
        """The name and version of the Pulumi plugin that its graph needs."""
        return None

    def handlers(self) -> Mapping[str, Handler]:
        """Resources that skystack's own plugin serves for this cloud, as `skystack:CLOUD:NAME`."""
        return {}
