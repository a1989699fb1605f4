"""The interface to a store of buckets, which a cloud's folder fills."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from skystack.clouds import registry
from skystack.clouds.features import Storage
from skystack.clouds.model import ClusterRef, Placement
from skystack.task.buckets import Address

Tags = Mapping[str, str]


@dataclass(frozen=True)
class BucketAccess:
    """How rclone reaches a bucket. It may hold keys."""

    options: dict[str, str] = field(repr=False)
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    is_anonymous: bool = False


class BucketGrant(NamedTuple):
    address: Address
    may_write: bool


class BucketLocation(NamedTuple):
    """Where a new bucket should be: with the cluster, if that is on the store's cloud."""

    account: str | None = None
    region: str | None = None

    @classmethod
    def of(cls, cluster: ClusterRef, placement: Placement, cloud: str) -> "BucketLocation":
        return cls(cluster.account, placement.region) if cluster.cloud == cloud else cls()


class BucketStore(ABC):
    """With the caller's credentials. What asks the store raises CloudError, also for a bucket that is a stranger's."""

    # The cloud whose folder has it, and whose NO_UPLOAD holds for its credentials.
    cloud: ClassVar[str]
    # The secrets with which a task can bring credentials of its own, in words.
    secrets: ClassVar[str]

    @abstractmethod
    def is_set_up(self) -> bool:
        """Whether the caller has credentials for it. Asks as little as it can."""

    def completed(self, address: Address) -> Address:
        """With what the user's settings say of it. Raises InputError if it cannot be a bucket's here."""
        return address

    @abstractmethod
    def exists(self, address: Address) -> bool:
        """False only if the store says so."""

    @abstractmethod
    def tags(self, address: Address) -> Tags:
        """Its tags. Empty if it has none or does not exist."""

    @abstractmethod
    def create(self, address: Address, marks: Tags, site: BucketLocation) -> None:
        """A private one, for a name that has just been seen free."""

    def turn_off_soft_delete(self, address: Address) -> None:  # noqa: B027
        """Has a temporary bucket stop billing for data when that is deleted, where the store would keep it."""

    @abstractmethod
    def set_tags(self, address: Address, marks: Tags) -> None:
        """In place of all its tags."""

    @abstractmethod
    def delete(self, address: Address) -> None:
        """With all that it holds. Does nothing if it is gone."""

    @abstractmethod
    def listing(self) -> dict[Address, Tags]:
        """The caller's buckets."""

    @abstractmethod
    def caller_access(self, address: Address) -> BucketAccess | None:
        """For an rclone on this machine."""

    @abstractmethod
    def task_access(self, address: Address, variables: Mapping[str, str]) -> BucketAccess | None:
        """With the credentials among a task's envs and secrets."""

    @abstractmethod
    def uploaded_access(self, address: Address) -> BucketAccess | None:
        """For a node that gets the caller's credentials."""

    def identity_access(self, address: Address, cluster: ClusterRef, identity: str | None) -> BucketAccess | None:
        """With the identity that the node has by itself. `identity` is the one that the user has named."""
        return None

    def why_denied(self, address: Address, identity: str | None) -> str | None:
        """Returns why the caller could not create this bucket and let a cluster's nodes use it, if that is certain."""
        return None

    def public_access(self, address: Address) -> BucketAccess | None:
        return None


def store(name: str) -> BucketStore:
    cloud = next(cloud for cloud in map(registry.load, registry.BUILT_IN) if name in cloud.traits.bucket_stores)
    return cloud.feature(Storage).bucket_store(name)
