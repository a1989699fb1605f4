"""What can happen to a managed job."""

from collections.abc import Mapping
from dataclasses import dataclass

from skystack.managed.record import Phase, Status, Stay

# In place of a job's status, from a node that has never heard of it.
NOT_QUEUED = "NOT_QUEUED"


@dataclass(frozen=True)
class LaunchStarted:
    """A worker is about to create a cluster, or the job has been given a place on a pool."""

    stay: Stay | None = None


@dataclass(frozen=True)
class Refused:
    """Its pool will never have a worker for it."""

    outcome: Status
    cause: str


@dataclass(frozen=True)
class Ready:
    """The cluster is set up, and the job is about to be queued on it."""

    infra: str
    account: str
    idle_limit: float | None


@dataclass(frozen=True)
class Queued:
    """The node has accepted the job."""


@dataclass(frozen=True)
class Delayed:
    """There is no capacity, or the cloud does not answer. That passes, however long it takes."""

    cause: str


@dataclass(frozen=True)
class LaunchFailed:
    cause: str
    # The task is at fault, and a job's task cannot be changed.
    is_bad_task: bool = False
    # Trying again will not help until somebody fixes it, as with credentials or permissions.
    needs_user: bool = False


@dataclass(frozen=True)
class SetupFailed:
    cause: str


@dataclass(frozen=True, kw_only=True)
class Observed:
    """What the cloud says of the nodes, and what the head node said of the job after that."""

    all_nodes_run: bool = False
    # Which nodes the cloud no longer runs, and in which CLOUD/REGION.
    loss: str | None = None
    region: str | None = None
    is_expired: bool = False
    # None if the head node did not answer.
    status: str | None = None
    exit_code: int | None = None
    # Why the cloud or a node did not answer.
    unreachable: str | None = None
    # After a failure: some node does not answer, although the cloud may list it as running.
    has_unreachable_node: bool = False


@dataclass(frozen=True)
class Restarting:
    """Its cluster has stopped while nobody watched, and is about to be started so that it can be asked."""


@dataclass(frozen=True)
class Measured:
    """The node has read the job's $SKYSTACK_METRICS."""

    metrics: Mapping[str, float | None]
    error: str | None


@dataclass(frozen=True)
class OutputLost:
    """The cluster of the stage that has just succeeded was lost before its output was fetched."""

    observed: Observed


@dataclass(frozen=True)
class OutputMissing:
    """The stage that has just succeeded has not left the output that a later one needs."""

    cause: str


@dataclass(frozen=True)
class Admitted:
    """The firewall of a group's member is open to these addresses."""

    network: str
    addresses: tuple[str, ...]


@dataclass(frozen=True)
class Paused:
    """A group's member gives its cluster back, and gets no new one before `until`."""

    cause: str
    until: float


@dataclass(frozen=True)
class Cancelled:
    cause: str | None = None


@dataclass(frozen=True, kw_only=True)
class Saved:
    """A try to fetch the attempt's downloads has ended."""

    errors: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    can_retry: bool = False
    # The cluster is the job's own, and could wait for the next try with its nodes stopped.
    can_stop: bool = False
    # Which nodes were preempted before their files were fetched.
    loss: str | None = None


@dataclass(frozen=True)
class DownloadHurried:
    """Somebody has begun to wait for the job, and may have mended what kept its files from being fetched."""


@dataclass(frozen=True)
class DownloadGivenUp:
    """The user has cancelled a job whose download keeps failing, or has destroyed its cluster."""


@dataclass(frozen=True)
class Delivered:
    """A client has tried to fetch the downloads from the controller's cluster."""

    errors: tuple[str, ...]
    can_retry: bool


@dataclass(frozen=True)
class Removed:
    """What this phase removes is verified to be gone."""

    phase: Phase


@dataclass(frozen=True)
class NotRemoved:
    cause: str
    # The user has purged the cluster, so it is not tried again.
    is_given_up: bool = False


@dataclass(frozen=True)
class Crashed:
    """The process that worked on this phase has died."""

    phase: Phase
    cause: str


Event = (
    LaunchStarted
    | Refused
    | Ready
    | Queued
    | Delayed
    | LaunchFailed
    | SetupFailed
    | Observed
    | Restarting
    | Measured
    | OutputLost
    | OutputMissing
    | Admitted
    | Paused
    | Cancelled
    | Saved
    | DownloadHurried
    | DownloadGivenUp
    | Delivered
    | Removed
    | NotRemoved
    | Crashed
)
