"""The record of a managed job. It is written before each action, so any process can carry on from it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from skystack.task.model import MAX_GROUP_TASKS, JobRecovery
from skystack_agent.node import JOB_FOLDERS

# The fields that the database holds under another name.
STORED_NAMES = {
    "teardown_error": "remains",
    "failures": "setbacks",
    "unconfirmed_failure": "doubt",
    "failure_seen_at": "doubted_at",
    "may_still_run": "is_cut_short",
}
# These are left out where unused, so that a release without them can still read the record.
OPTIONAL = (
    "download",
    "priority",
    "depends_on",
    "pool",
    "stays",
    "sweep",
    "parameters",
    "shared_folder",
    "group",
    "parent",
    "network",
    "admitted",
    "metrics",
    "metrics_error",
    "owner",
    "workers",
    "was_restarted",
)
# With pauses that double from a minute, these take half an hour.
SAVES_BEFORE_STUCK = 6


class Status(StrEnum):
    """A job's status as users see it, under SkyPilot's names."""

    PENDING = "PENDING"
    STARTING = "STARTING"
    RUNNING = "RUNNING"
    RECOVERING = "RECOVERING"
    WINDING_DOWN = "WINDING_DOWN"
    CANCELLING = "CANCELLING"
    SUCCEEDED = "SUCCEEDED"
    CANCELLED = "CANCELLED"
    FAILED = "FAILED"
    FAILED_SETUP = "FAILED_SETUP"
    FAILED_PRECHECKS = "FAILED_PRECHECKS"
    FAILED_NO_RESOURCE = "FAILED_NO_RESOURCE"
    FAILED_CONTROLLER = "FAILED_CONTROLLER"


class Phase(StrEnum):
    """What is to be done next."""

    # It waits for a turn to launch, and has no cluster.
    WAIT = "wait"
    LAUNCH = "launch"
    # The job may be on the cluster, so nothing is launched until the cluster is known to be gone.
    WATCH = "watch"
    # A job group whose members do the work. It has no cluster itself.
    GROUP = "group"
    TEARDOWN = "clear"
    # Its temporary buckets, files and secrets are removed.
    RELEASE = "release"
    DONE = "done"


@dataclass(frozen=True)
class Stage:
    name: str | None
    recovery: JobRecovery


@dataclass(frozen=True)
class Pace:
    # Seconds between two polls of the clusters, and before something that failed is tried again.
    cycle: float
    retry: float
    max_launches: int


@dataclass(frozen=True)
class Stay:
    """The time that one attempt has spent on a pool's worker."""

    # The worker's cluster.
    worker: str
    # The parts of the worker's GPUs, and of its CPUs and memory, that the job keeps from others. Each is 0 to 1.
    gpu_share: float
    cpu_share: float
    began: float = 0
    ended: float | None = None


@dataclass(frozen=True)
class Download:
    """A job's `--download`, and how it has gone."""

    # The place on the controller's machine for each REMOTE.
    paths: Mapping[str, str] = field(hash=False)
    # Names the files that wait for a client, if the controller has a cluster of its own.
    token: str | None = None
    # The last attempt whose files were saved or given up.
    attempt: int = 0
    errors: Sequence[str] = field(default=(), hash=False)
    # The messages for what no stage has had so far, or None before the first has been asked.
    missing: Sequence[str] | None = field(default=None, hash=False)
    # The errors of a try that will be repeated, how often saving has failed in a row, and how often delivery has.
    retried: Sequence[str] = field(default=(), hash=False)
    failed_saves: int = 0
    failed_deliveries: int = 0


@dataclass(frozen=True, kw_only=True)
class GroupState:
    """What the record of a job group adds. See groups.py."""

    # For each task: None for a primary one, and otherwise the seconds for which it outlives those.
    delays: tuple[int | None, ...]
    is_connected: bool
    # The number of the task that launches first.
    first: int
    # Seconds for which tasks keep their clusters while they wait for one that cannot get any.
    patience: float
    # The CLOUD/REGIONs that its clusters may be in. Empty for any.
    places: tuple[str, ...] = ()
    # All tasks are ready, so their nodes may run them.
    is_whole: bool = False
    stuck_since: float | None = None
    # When the last primary task succeeded.
    succeeded_at: float | None = None
    statuses: tuple[str, ...] = ()
    has_open_members: bool = False
    # Why the teardown of a member will never be verified.
    unverified: str | None = None


def member_id(group_id: int, number: int) -> int:
    """Returns the id of a group's member. It is negative, so that the ids which users see have no gaps."""
    return -(group_id * MAX_GROUP_TASKS + number)


@dataclass(frozen=True, kw_only=True)
class JobRecord:
    id: int = 0
    name: str | None
    # The same for every attempt and stage, so that two can never run at once.
    cluster: str
    stages: tuple[Stage, ...]
    submitted_at: float
    pace: Pace
    # A digest that is equal for jobs that reach the clouds in the same way, and so can share a listing.
    access: str
    # The person who submitted it through the API server.
    owner: str | None = None
    # Among jobs that wait for a turn to launch, the highest goes first.
    priority: int = 0
    # The jobs that must succeed before it starts.
    depends_on: tuple[int, ...] = ()
    # The sweep of which it is a run, and the variables that tell it from the others.
    sweep: str | None = None
    parameters: Mapping[str, str] = field(default_factory=dict, hash=False)
    # The folder of a submission that made several jobs. The last of them to end removes it.
    shared_folder: str | None = None
    # The pool on whose workers it runs. `cluster` then names only its files.
    pool: str | None = None
    # The most workers of that pool, if it is its sweep's own.
    workers: int | None = None
    stays: tuple[Stay, ...] = ()
    group: GroupState | None = None
    # For a group's member, the group's id. Its `stage` is then its task's number, for good.
    parent: int = 0
    download: Download | None = None

    phase: Phase = Phase.WAIT
    not_before: float = 0
    # The status that it ends with, once all is removed.
    outcome: Status | None = None
    reason: str | None = None
    # Why its teardown is not verified.
    teardown_error: str | None = None
    stage: int = 0
    attempt: int = 0
    is_recovering: bool = False
    # The stage has had a cluster, so its buckets have been filled.
    was_ready: bool = False
    recoveries: int = 0
    # How often this stage was restarted after the task's own errors.
    restarts: int = 0
    # Failures of skystack's own steps, in a row.
    failures: int = 0
    started_at: float | None = None
    ended_at: float | None = None
    # The latest value of each number that it has written to $SKYSTACK_METRICS, in any attempt or stage.
    metrics: Mapping[str, float | None] = field(default_factory=dict, hash=False)
    metrics_error: str | None = None

    # The fields from here on describe the latest cluster.
    infra: str | None = None
    account: str = ""
    # The CLOUD/REGION in which it was lost.
    lost_in: str | None = None
    # Seconds after the job's end at which it takes itself down.
    idle_limit: float | None = None
    # It has stopped meanwhile, and was started again for the job's result.
    was_restarted: bool = False
    is_queued: bool = False
    last_seen_live: float = 0
    # A failure that may yet turn out to be a preemption: the node's status and exit code.
    unconfirmed_failure: tuple[str, int | None] | None = None
    failure_seen_at: float = 0
    # The job was cancelled while it ran, and its node has not been told.
    may_still_run: bool = False
    # For a group's member: its cluster's network, and the addresses that its firewall is open to.
    network: str = ""
    admitted: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """The key under which this attempt is queued. The agent runs nothing twice under one key."""
        return f"{self.cluster}-{self.attempt}"

    @property
    def runs_on(self) -> str:
        """The cluster that has, or last had, its attempt."""
        return self.stays[-1].worker if self.stays else self.cluster

    @property
    def folder(self) -> str:
        """The folder in which this attempt runs, from the node's workdir."""
        return f"{JOB_FOLDERS}/{self.key}" if self.pool else ""

    @property
    def files_folder(self) -> str:
        """The name of the folder that holds its files and its sealed submission."""
        return self.shared_folder or self.cluster

    @property
    def shown_id(self) -> int:
        return self.parent or self.id

    @property
    def member_clusters(self) -> list[str]:
        return [f"{self.cluster}-{number}" for number in range(len(self.stages))] if self.group else []

    @property
    def lock_name(self) -> str:
        """The lock that a worker holds while it launches or cleans up this job."""
        return f"{self.cluster}+worker"

    @property
    def waits_for(self) -> tuple[int, ...]:
        """The jobs that it depends on, for as long as it has neither begun nor ended."""
        return () if self.attempt or self.outcome else self.depends_on

    @property
    def is_saving(self) -> bool:
        """Whether its attempt has ended, and has files that must be fetched before the cluster goes."""
        has_ended = self.phase is Phase.TEARDOWN and self.is_queued and not self.is_recovering
        return bool(has_ended and self.download and self.download.attempt != self.attempt)

    @property
    def failed_saves(self) -> int:
        """How often the download that is due has failed."""
        return self.download.failed_saves if self.download and self.is_saving else 0

    @property
    def is_download_stuck(self) -> bool:
        """Whether that is so often that commands do not wait for the next try, and its cluster stops if it can."""
        return self.failed_saves >= SAVES_BEFORE_STUCK

    def is_download_paused(self, now: float) -> bool:
        return bool(self.failed_saves) and self.not_before > now

    @property
    def download_errors(self) -> list[str]:
        if not self.download:
            return []
        return [*self.download.errors, *self.download.retried, *((self.outcome and self.download.missing) or ())]

    @property
    def status(self) -> Status:
        if self.outcome and self.teardown_error:
            return Status.FAILED_CONTROLLER
        if self.outcome and self.phase is Phase.DONE:
            return self.outcome
        if self.outcome:
            return Status.CANCELLING if self.outcome is Status.CANCELLED else Status.WINDING_DOWN
        if self.phase is Phase.WATCH and self.unconfirmed_failure:
            return Status.WINDING_DOWN
        if self.phase is Phase.WATCH or (self.group and self.started_at and not self.is_recovering):
            return Status.RUNNING
        return Status.RECOVERING if self.is_recovering else Status.STARTING if self.attempt else Status.PENDING

    def to_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in asdict(self).items() if value or name not in OPTIONAL}
        return {STORED_NAMES.get(name, name): value for name, value in fields.items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "JobRecord":
        names = {stored_name: name for name, stored_name in STORED_NAMES.items()}
        data = {names.get(name, name): value for name, value in stored.items()}
        typed: dict[str, Any] = {
            "stages": tuple(Stage(stage["name"], _recovery(**stage["recovery"])) for stage in data["stages"]),
            "depends_on": tuple(data.get("depends_on", ())),
            "stays": tuple(Stay(**stay) for stay in data.get("stays", ())),
            "group": _group(**data["group"]) if "group" in data else None,
            "admitted": tuple(data.get("admitted", ())),
            "download": _download(**data["download"]) if "download" in data else None,
            "pace": Pace(**data["pace"]),
            "phase": Phase(data["phase"]),
            "outcome": data["outcome"] and Status(data["outcome"]),
            "unconfirmed_failure": data["unconfirmed_failure"] and tuple(data["unconfirmed_failure"]),
        }
        return cls(**data | typed)


def _group(delays: list[int | None], places: list[str], statuses: list[str], **rest: Any) -> GroupState:
    return GroupState(delays=tuple(delays), places=tuple(places), statuses=tuple(statuses), **rest)


def _download(errors: Sequence[str] = (), retried: Sequence[str] = (), **rest: Any) -> Download:
    return Download(errors=tuple(errors), retried=tuple(retried), **rest)


def _recovery(recover_on_exit_codes: list[int], **rest: Any) -> JobRecovery:
    return JobRecovery(recover_on_exit_codes=tuple(recover_on_exit_codes), **rest)
