"""The interface to a store of buckets, such as S3, which a cloud's folder implements."""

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
    """A bucket that a cluster's nodes may use."""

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
    """A store, used with the caller's credentials.

    A method that calls the store raises CloudError, also for a bucket that is a stranger's.
    """

    # The cloud whose folder has it, and whose NO_UPLOAD holds for its credentials.
    cloud: ClassVar[str]
    # The secrets with which a task can bring credentials of its own, in words.
    secrets: ClassVar[str]

    @abstractmethod
    def is_set_up(self) -> bool:
        """Whether the caller has credentials for it. Makes as few calls as it can."""

    def completed(self, address: Address) -> Address:
        """Returns the address with what the user's settings add. Raises InputError if it is not valid here."""
        return address

    @abstractmethod
    def exists(self, address: Address) -> bool:
        """Whether the bucket exists. False only if the store says so."""

    @abstractmethod
    def tags(self, address: Address) -> Tags:
        """Returns a bucket's tags. Empty if it has none or does not exist."""

    @abstractmethod
    def create(self, address: Address, tags: Tags, location: BucketLocation) -> None:
        """Creates a private bucket, under a name that has just been seen to be free."""

    def turn_off_soft_delete(self, address: Address) -> None:  # noqa: B027
        """Makes a temporary bucket stop billing for deleted data, where the store would keep that."""

    @abstractmethod
    def set_tags(self, address: Address, tags: Tags) -> None:
        """Replaces all of a bucket's tags."""

    @abstractmethod
    def delete(self, address: Address) -> None:
        """Deletes a bucket with all that it holds. Does nothing if it is gone."""

    @abstractmethod
    def listing(self) -> dict[Address, Tags]:
        """Lists the caller's buckets, with their tags."""

    @abstractmethod
    def caller_access(self, address: Address) -> BucketAccess | None:
        """Returns access for an rclone on this machine."""

    @abstractmethod
    def task_access(self, address: Address, variables: Mapping[str, str]) -> BucketAccess | None:
        """Returns access by the credentials among a task's envs and secrets."""

    @abstractmethod
    def uploaded_access(self, address: Address) -> BucketAccess | None:
        """Returns access for a node that gets the caller's credentials."""

    def identity_access(self, address: Address, cluster: ClusterRef, identity: str | None) -> BucketAccess | None:
        """Returns access by the node's own identity. `identity` is the one that the user has named, if any."""
        return None

    def why_denied(self, address: Address, identity: str | None) -> str | None:
        """Returns why the caller could not create this bucket and let a cluster's nodes use it, if that is certain."""
        return None

    def public_access(self, address: Address) -> BucketAccess | None:
        return None


def store(name: str) -> BucketStore:
    cloud = next(cloud for cloud in map(registry.load, registry.BUILT_IN) if name in cloud.traits.bucket_stores)
    return cloud.feature(Storage).bucket_store(name)
