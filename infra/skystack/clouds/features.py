"""The optional abilities of a cloud. A cloud subclasses those that it has, and lists them in `Cloud.features`."""

from __future__ import annotations

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import parse_qsl, unquote, urlsplit

from skystack.clouds.base import IDENTITY, Feature
from skystack.clouds.machines import SECURITY_GROUP
from skystack.clouds.model import (
    ClusterRef,
    Exposure,
    Fabric,
    Inventory,
    LaunchFailure,
    Node,
    Placement,
    RegistryLogin,
    Speed,
    Stock,
)
from skystack.errors import CloudError, InputError

if TYPE_CHECKING:
    from skystack.clouds.buckets import BucketGrant, BucketStore
    from skystack.clouds.machines import Machines, Offer
    from skystack.clouds.prices import Record, Row
    from skystack.clouds.volumes import Attachment, Volume
    from skystack.task.buckets import Address
    from skystack.task.model import Resources, Task
    from skystack.task.volumes import VolumeRequest


# The code of the error from a cloud that can never be searched for clusters.
HAS_NO_SEARCH = "has_no_search"


class ClientStop(Feature):
    """Which nodes the client must end, if not all or none, and a scheduled shutdown for when it is offline."""

    def is_needed(self, cluster: ClusterRef) -> bool:
        """Whether the cluster's nodes lack the right to end themselves. They need not exist yet."""
        return self.cloud.traits.needs_client(cluster)

    def bills_when_powered_off(self, cluster: ClusterRef) -> bool:
        """Whether a node that is shut down from inside bills on until the client stops it."""
        return False

    def dependent(self, cluster: ClusterRef, nodes: Sequence[Node]) -> list[Node]:
        """Returns those of these nodes, all of which bill, that only the client can end."""
        return list(nodes) if self.is_needed(cluster) else []

    def schedule_missing(self, cluster: ClusterRef, nodes: Sequence[Node]) -> None:
        """Schedules a shutdown for each of these nodes that has none."""

    def postpone(self, cluster: ClusterRef, nodes: Sequence[Node], idle_time: float = math.inf) -> bool:
        """Keeps the scheduled shutdown far off, or for idle nodes just past `idle_time`. Returns whether it moved."""
        return False

    def make_time_for_job(self, cluster: ClusterRef, nodes: Sequence[Node]) -> None:
        """Moves the scheduled shutdown far off. Raises SkystackError if it would end a job that starts now."""


class Prices(Feature):
    """What its machines and disks cost, and how to import its public price list."""

    # The catalog file that ships with the cloud.
    starter_table: ClassVar[Path | None] = None
    # The columns of SkyPilot's vms.csv that `convert` reads. Empty if SkyPilot publishes no list for the cloud.
    columns: ClassVar[Sequence[str]] = ()
    # The regions to prefer at an equal price.
    main_regions: ClassVar[Sequence[str]] = ()
    # A pattern for the types that get only a share of their vCPUs. They are offered only to a task that names them.
    burstable_types: ClassVar[str | None] = None
    # By NAME:COUNT, for GPUs that attach to a host of any size: the host's least vCPUs if the task gives no size.
    default_host_cpus: ClassVar[Mapping[str, int]] = {}

    def convert(self, records: Iterable[Record]) -> Iterable[Row]:
        """Turns the lines of SkyPilot's vms.csv into rows of the catalog."""
        return ()

    def is_zone_name(self, region: str, zone: str) -> bool:
        """Whether this may be an account's own name for a zone that the catalog lists by id."""
        return False

    def disk_price(self, machines: Machines) -> float:
        """Returns USD an hour for one node's disk, which is billed while the node is stopped too."""
        return 0

    def reserved(self, offers: Sequence[Offer], count: int) -> Collection[Offer]:
        """Returns the offers of which the caller's account has reserved `count` machines. A launch tries them first."""
        return ()


class Discovery(Feature):
    """Finds what is in an account. `sweep` searches only the clouds that have this."""

    def find_clusters(self, owner: str | None, region: str | None) -> Inventory:
        """Finds the clusters whose tags name this owner, or with None any, on anything in the caller's account.

        Each must come with the placement in which its nodes would be, or a live one would pass for orphaned. Raises
        CloudError.
        """
        advice = "Remove a cluster there with `skystack down`."
        raise CloudError(f"sweep cannot search {self.cloud.name}. {advice}", code=HAS_NO_SEARCH)

    def find_beside(self, cluster: ClusterRef, region: str | None) -> Inventory:
        """Finds the clusters that have this one's owner and account. Raises CloudError if that is not the caller's."""
        if (account := self.cloud.account(cluster.placements[-1])) != cluster.account:
            raise CloudError(f"{cluster.name} is in {cluster.account}, and you use {account}.", is_final=True)
        return self.find_clusters(cluster.owner, region)

    def list_nodes(self, clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
        """Lists the nodes of many clusters, by cluster id, in as few calls as the cloud allows."""
        return nodes_or_errors(clusters, lambda cluster: self.cloud.observer(cluster).nodes())

    def billing_leftovers(self, machines: Machines) -> Collection[str]:
        """Returns the kinds of leftovers that must go for the bill to end, once nodes like these are gone."""
        return ()

    def services(self, machines: Machines) -> Collection[str]:
        """Names the optional services that these machines use. The observer finds them in the ClusterRef."""
        return ()


def nodes_or_errors(
    clusters: Sequence[ClusterRef], nodes: Callable[[ClusterRef], list[Node]]
) -> dict[str, list[Node] | CloudError]:
    """Calls `nodes` for each cluster, so that one cluster's failure does not hide the others."""
    found: dict[str, list[Node] | CloudError] = {}
    for cluster in clusters:
        try:
            found[cluster.id] = nodes(cluster)
        except CloudError as error:
            found[cluster.id] = error
    return found


class Credentials(Feature):
    """The caller's credentials, and what nodes get of them."""

    # Its files go to another cloud's nodes only if its own `remote_identity` asks for that too.
    is_account_key: ClassVar[bool] = False

    def verify(self) -> str:
        """Does what `Cloud.check` does, but never answers from a cache."""
        return self.cloud.check()

    def files(self) -> Mapping[str, Path]:
        """Returns the user's credential files for this cloud, by their path on a node. They need not exist."""
        return {}

    def registry_login(self, host: str) -> RegistryLogin | None:
        """Returns how a node's own identity logs in to a container registry, if that is one of this cloud's."""
        return None


class Capacity(Feature):
    """Which tasks the cloud can run, and why not the others."""

    def free_gpus(self, within: Placement) -> list[Stock] | None:
        """Lists its GPUs and how many are free. None where it has no fixed number of them. Raises CloudError."""
        return None

    def why_no_offer(self, resources: Resources) -> list[str]:
        """Explains why `Cloud.offers` has nothing for `resources`, if there is more to say than that."""
        return []

    def why_unusable(self, resources: Resources, destinations: Sequence[str]) -> str | None:
        """Returns why an offer for these resources and mount paths cannot be used from this machine now, if so."""
        return None

    def may_mount(self, task: Task, machines: Machines | None) -> bool:
        """False if these machines, or else any that the task would get, cannot mount a bucket. Makes no call."""
        return self.cloud.traits.can_mount

    def fitting(self, offers: list[Offer], task: Task, resources: Resources) -> tuple[list[Offer], list[str]]:
        """Returns those of its offers for `resources` that suit the whole task, and why the others do not."""
        return offers, []

    def image(self, resources: Resources, region: str | None) -> str | None:
        """Returns what `image_id` means in a region."""
        image = resources.image_in(region)
        return None if image and image.startswith("docker:") else image

    def preflight_replacement(self, machines: Machines) -> LaunchFailure | None:
        """Does `Cloud.preflight` while the cluster that the machines will replace still holds its hosts and quota."""
        return self.cloud.preflight(machines) if self.cloud.traits.uses_catalog else None


class Access(Feature):
    """What can reach the nodes and what they can reach, for the warnings of a plan. Needs no credentials."""

    def exposure(self, machines: Machines) -> Exposure | None:
        """Returns the open ports and the nodes' identity. None where skystack creates no firewall and no identity."""
        if not self.cloud.traits.has_firewall:
            return None
        ports = {span: (machines.setting("port_ranges") or "0.0.0.0/0").split(",") for span in machines.ports}
        ports["22"] = ports.get("22", []) + machines.ssh_ranges
        opens_none = machines.setting("use_internal_ips") or machines.setting(SECURITY_GROUP)
        return Exposure({} if opens_none else ports, machines.setting(IDENTITY))

    def grants_for_autostop(self, machines: Machines, *, is_down: bool) -> bool:
        """Whether such an autostop gives the nodes permissions in the cloud that they would not otherwise have."""
        return False

    def host_access(self, machines: Machines) -> set[str]:
        """Lists the ways in which nodes that are containers can reach into their host."""
        return set()


class Peers(Feature):
    """How the clusters of a job group reach each other. By default there is one network, and no firewall in it."""

    can_connect: ClassVar[bool] = True

    def admit(self, cluster: ClusterRef, machines: Machines, addresses: Collection[str]) -> str:
        """Opens all ports of the cluster to these addresses, in place of those of the last call. Raises CloudError.

        Returns a name for its network. Clusters of one network use their private addresses, and others public ones.
        """
        return ""


class UserProvider(Feature):
    """What a program's own provider for the cloud means for a `skystack.Cluster`.

    `settings` are the provider's, or else those of the stack config, under their names in Python. They may be empty.
    """

    # A subnet lies in one zone.
    has_zonal_subnets: ClassVar[bool] = False

    def placement(self, settings: Mapping[str, Any], section: Mapping[str, Any]) -> Placement | None:
        """Returns where the program's resources are, or None if it has none here. `section` is the task's `config`."""
        return None

    def account(self, settings: Mapping[str, Any]) -> str | None:
        """Returns the account for the cluster, or None for the caller's.

        Raises `refusal` if the observer, which has the caller's credentials, would look elsewhere than the provider.
        """
        return None

    def refusal(self, fact: str, remedy: str) -> InputError:
        return InputError(
            f"The program's {self.cloud.name} provider {fact}. skystack watches and verifies a cluster with the "
            f"environment's settings, which must lead to the same place. {remedy}."
        )

    @staticmethod
    def value(settings: Mapping[str, Any], key: str, default: object) -> Any:
        """Returns a setting that is not text, which Pulumi keeps as JSON."""
        found = settings.get(key, default)
        return json.loads(found) if isinstance(found, str) else found


class FastNetwork(Feature):
    """What `network_tier: best` does."""

    def changes_machines(self, machines: Machines) -> bool:
        """Whether it changes what is created for these machines. Makes no call."""
        return False

    def fabric(self, machines: Machines) -> Fabric:
        """Returns the network that these machines would get. It may ask the cloud, and must not fail."""
        return Fabric(Speed.USUAL, f"{self.cloud.name} has no faster network, so the nodes get its usual one.")


class Storage(Feature):
    """Buckets, for a task's data and for Pulumi's state. Every method may raise CloudError."""

    def bucket_store(self, name: str) -> BucketStore:
        """Returns one of `Traits.bucket_stores`."""
        raise CloudError(f"{self.cloud.name} has no buckets.")

    def grant(self, cluster: ClusterRef, grants: Sequence[BucketGrant], former: Collection[Address]) -> list[str]:
        """Lets the cluster's own identity, if it has one, use these buckets, and no longer the former ones.

        Returns a line for each bucket whose permissions the caller may not change.
        """
        return []

    def state_files(self, url: str) -> StateFiles:
        """Opens a Pulumi backend whose URL has one of `Traits.backend_schemes`."""
        raise CloudError(f"{self.cloud.name} has no buckets.")


class StateFiles(ABC):
    """The files of a self-managed Pulumi backend, wherever they are kept.

    Names are relative to the backend's URL, with slashes. Every method may raise CloudError or OSError.
    """

    @abstractmethod
    def listing(self, folder: str) -> dict[str, str]:
        """Lists the files directly in a folder, by base name, each with a stamp that changes when the file does."""

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """Returns a file's content, or None if there is no such file."""

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """Replaces a file atomically."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Deletes a file, if there is one."""


def split_address(url: str) -> tuple[str, str, str]:
    """Returns a backend's bucket, the prefix of its files' names, and its query."""
    address = urlsplit(url)
    folder = unquote(address.path).strip("/")
    prefix = dict(parse_qsl(address.query)).get("prefix", "") + (f"{folder}/" if folder else "")
    return address.netloc, prefix, address.query


class Volumes(Feature):
    """Disks that outlive clusters, found by the tags in volumes.py. Every call may raise CloudError."""

    # The cloud mounts what `Machines.of_task("volumes")` names when it makes a node, whoever has made that volume, and
    # its preflight says if one is missing. Otherwise `attach` gives a running node the volume, and the agent mounts it.
    mounts_by_itself: ClassVar[bool] = True
    # The keys of `config` in a volume's file, each with the values that it may have, or none for any.
    options: ClassVar[Mapping[str, Collection[str]]] = {}

    def listing(self, within: Placement, name: str | None = None) -> list[Volume]:
        """Lists the tagged volumes of any owner, or those of one name. Only the cloud's word makes it empty."""
        return []

    def shape(self, request: VolumeRequest) -> VolumeRequest:
        """Completes the place, and refuses with InputError what the cloud would refuse."""
        return request

    def find_existing(self, request: VolumeRequest) -> Volume | None:
        """Returns the disk of this name that `use_existing` would take. It is never one that goes with a cluster."""
        return None

    def create(self, request: VolumeRequest, tags: Mapping[str, str], token: str) -> None:
        """Asks for an empty volume that has the tags from the start. A repeat with the same token makes no other."""
        raise NotImplementedError

    def retag(self, volume: Volume, tags: Mapping[str, str | None]) -> None:
        """Sets these tags, removes those whose value is None, and keeps the others."""
        raise NotImplementedError

    def delete(self, volume: Volume) -> None:
        """Asks for a volume that is not in use to be deleted. May return before it is; does nothing if it is gone."""
        raise NotImplementedError

    def why_unfit(self, volume: Volume, instance_type: str) -> str | None:
        """Returns why machines of this type cannot have the volume, if so. Makes no call."""
        return None

    def attach(self, volume: Volume, node_id: str) -> Attachment:
        """Gives the volume to a running node unless that has it, in such a way that it outlives the node."""
        raise NotImplementedError
