"""`--download`: fetches a job's files when it ends, even if the command that asked is gone by then.

Each download that is due has a file in `downloads/`. Whoever comes first fetches it: the command that follows the job,
a watch, or a teardown. A failure leaves a notice there, which that command or the next `status` shows. While another
try may help, the download stays due, so the cluster is not destroyed. Its node's autostop limits what that costs.
"""

import fcntl
import json
import os
import tempfile
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Self

from skystack.clouds.model import ClusterRef
from skystack.clusters import connect, download_notices, health, index, unsaved
from skystack.clusters.record import ABSENT, DOWN, Record
from skystack.errors import CloudError, InputError, SkystackError, UnfetchedError
from skystack.files import uploaded
from skystack.node_setup.readiness import fresh_key
from skystack.remote import download
from skystack.remote.agent import Agent
from skystack.remote.download import Copied
from skystack.supervisor import watches, workers
from skystack.supervisor.secrets import boot_id
from skystack.system import confinement, home
from skystack.system.reporting import SILENT, Reporter
from skystack.task import sweeps
from skystack.task.model import Task
from skystack_agent import processes

FORMAT = 1
# Stands for the job's id, in REMOTE and in LOCAL.
JOB = "{job}"
# Failed tries after which the user is told. The pauses double from SKYSTACK_RETRY_INTERVAL, so that the node is idle
# for long enough to stop.
TRIES_BEFORE_NOTICE = 6
# Seconds between two looks at a cluster's queue, and before a watch that has lost its node starts again.
POLL_INTERVAL, WATCH_INTERVAL = 1, 5
Paths = Mapping[str, str | os.PathLike[str]]


def _as_text(downloads: Paths) -> dict[str, str]:
    if not (
        isinstance(downloads, Mapping) and all(isinstance(one, str | os.PathLike) for one in chain(*downloads.items()))
    ):
        raise InputError(
            'downloads: expected a dict with a local path for each remote one, such as {"out": "results"}.'
        )
    return {os.fspath(remote): os.fspath(local) for remote, local in downloads.items()}


def checked(downloads: Paths | None, *, for_each_job: bool = False, for_each_task: bool = False) -> dict[str, str]:
    """Returns the downloads with absolute local paths. Raises InputError for one that would fail later.

    With `for_each_job`, a local path that does not tell the jobs apart gets a folder for each. With `for_each_task`,
    it must be able to hold folders.
    """
    paths = _as_text(downloads or {})
    if for_each_task:
        paths = {remote: os.path.join(one, "") for remote, one in paths.items()}
    if for_each_job:
        paths = {remote: os.path.join(one, JOB, "") if one and JOB not in one else one for remote, one in paths.items()}
    for local in paths.values():
        confinement.check_path(local, uploaded.of_caller("results"))
    download.check(paths)
    return {
        remote: os.path.realpath(os.path.expanduser(local)) + ("/" if local.endswith("/") else "")
        for remote, local in paths.items()
    }


def for_job(paths: Mapping[str, str], job_id: int) -> dict[str, str]:
    return {remote.replace(JOB, str(job_id)): local.replace(JOB, str(job_id)) for remote, local in paths.items()}


def fetch(record: Record | None, paths: Mapping[str, str], reporter: Reporter) -> Copied:
    """Fetches from all of a cluster's nodes. What cannot go to its place is rescued, since the nodes may soon go."""
    if not (record and record.nodes):
        return Copied(errors=[f"{remote} could not be fetched. No node is left." for remote in paths])
    nodes = [partial(connect.open_agent, record.cluster, node, reporter) for node in record.nodes]

    def rescue_folder() -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{record.name}-", dir=download.rescued_folder()))

    return download.download(paths, nodes, reporter, rescue_folder=rescue_folder)


def _find_head(record: Record | None) -> Record | Literal["stopped", "gone"]:
    """Returns the cluster with its nodes' current addresses, unless its cloud says that the head does not run."""
    if not record:
        return "gone"
    with suppress(CloudError):
        record = health.with_current_nodes(record)
        if not record.nodes or record.nodes[0].state in ABSENT:
            return "gone"
        if record.nodes[0].state in DOWN:
            # Past its lifetime it cannot be started.
            return "gone" if record.cluster.is_expired else "stopped"
    return record


@dataclass(frozen=True, kw_only=True)
class _Due:
    version: int = FORMAT
    cluster: str
    cluster_id: str
    # The job's key in its node's queue. For a sweep it is that of the first run, and `count` says how many there are.
    key: str
    count: int
    paths: dict[str, str]
    # The pid, start time and boot of the command that will fetch it, for as long as that lives.
    held_by: list[Any] | None
    tries: int = 0
    not_before: float = 0

    @property
    def file(self) -> Path:
        return home.folder("downloads") / f"{self.cluster_id}.{self.key}.json"

    @property
    def is_held(self) -> bool:
        return bool(self.held_by and workers.is_alive(*self.held_by))

    @property
    def job_keys(self) -> list[str]:
        return [self.key, *(f"{self.key}-{number}" for number in range(1, self.count))]

    def job_ids(self, agent: Agent) -> list[int]:
        return [] if (first := agent.find(self.key)) is None else [*range(first, first + self.count)]

    def save(self) -> None:
        home.write_atomically(self.file, json.dumps(asdict(self)))

    def postpone(self, job: str, errors: Sequence[str]) -> None:
        pause = home.seconds("SKYSTACK_RETRY_INTERVAL", 60) * 2**self.tries
        later = json.dumps(asdict(replace(self, tries=self.tries + 1, not_before=time.time() + pause)))
        # Over the old text, since this disk may be the full one. Tries without a pause would keep the node running.
        with open(self.file, "r+") as file:
            file.write(later.ljust(self.file.stat().st_size))
        if self.tries + 1 == TRIES_BEFORE_NOTICE:
            with suppress(OSError):
                again = [f"{error} It is tried again." for error in errors]
                download_notices.add(self.key, f"{job} on {self.cluster}", again)

    def close(self, job: str, errors: Sequence[str]) -> None:
        """Ends the tries, and leaves a notice of what has not been fetched."""
        download_notices.take(self.key)
        download_notices.add(self.key, f"{job} on {self.cluster}", errors)
        self.file.unlink(missing_ok=True)


def _all_due(cluster_id: str, key: str = "*") -> Iterator[_Due]:
    for file in unsaved.due_downloads(cluster_id, key):
        with suppress(FileNotFoundError):
            yield _Due(**json.loads(file.read_text()))


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Lets one process at a time fetch from a cluster. Clusters share a few files, so that none is left behind."""
    with open(home.folder("downloads") / f"{zlib.crc32(name.encode()) % 64}.lock", "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


class Downloads:
    """The downloads of one command. Leaving the `with` block hands them to a watch, unless they are done."""

    def __init__(self, downloads: Paths, task: Task, reporter: Reporter, *, is_sweep: bool = False) -> None:
        """Raises InputError for downloads that would fail later."""
        if not (task.run or "").strip():
            raise InputError("--download needs a task with `run`. To fetch what is on a cluster, use `skystack cp`.")
        downloads = _as_text(downloads)
        # The runs of a sweep share a workdir, so only a REMOTE with the job's id is one run's own.
        shared = {remote: local for remote, local in downloads.items() if not (is_sweep and JOB in remote)}
        own = {remote: local for remote, local in downloads.items() if remote not in shared}
        self._paths, self._reporter = checked(shared) | checked(own, for_each_job=True), reporter
        if is_sweep and any(JOB in os.fspath(local) for local in shared.values()):
            raise InputError(f"--download: the runs on one cluster share a workdir, so REMOTE needs {JOB} too.")
        self._expected: tuple[Record, Agent, str, watches.Watch] | None = None

    def __enter__(self) -> Self:
        return self

    def expect(self, record: Record, agent: Agent, run_count: int = 0) -> str:
        """Records the downloads, and returns the key under which this session must now queue the job or the sweep."""
        key = fresh_key()
        self._expected = record, agent, key, _add_watch(record.cluster, f"-{key}", is_held=True)
        due = _Due(
            cluster=record.name,
            cluster_id=record.cluster.id,
            key=key,
            count=run_count or 1,
            paths=self._paths,
            held_by=[os.getpid(), processes.start_time(os.getpid()), boot_id()],
        )
        due.save()
        # The node ends the job early enough for its results to be fetched.
        agent.lifetime = connect.job_lifetime(record.cluster, has_downloads=True)
        agent.await_download(due.job_keys)
        return key

    def finish(self) -> list[str]:
        """Fetches the files once the jobs have ended, and returns the errors."""
        assert self._expected
        record, _, key, _ = self._expected
        return _fetch_due(record, key, self._reporter) or download_notices.take(key)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if not self._expected:
            return
        record, agent, key, watch = self._expected
        for due in _all_due(record.cluster.id, key):
            with suppress(SkystackError):
                # The node has refused the job.
                if isinstance(error, SkystackError) and agent.find(key) is None:
                    due.file.unlink(missing_ok=True)
                    break
            replace(due, held_by=None).save()
            resume(record.cluster)
            self._reporter.note("The files will be fetched in the background. `skystack status` tells if that fails.")
        watch.remove()


def resume(cluster: ClusterRef) -> None:
    """Has a watch fetch the cluster's downloads that are due."""
    _add_watch(cluster, "", is_held=False)


def _add_watch(cluster: ClusterRef, suffix: str, *, is_held: bool) -> watches.Watch:
    return watches.add(
        f"downloads-{cluster.id}{suffix}",
        f"{__name__}:{fetch_in_background.__name__}",
        {"name": cluster.name, "cluster_id": cluster.id},
        interval=WATCH_INTERVAL,
        log=home.folder("downloads") / "watch.log",
        survives_reboot=True,
        is_held=is_held,
    )


def _fetch_due(
    record: Record, key: str, reporter: Reporter, *, is_last: bool = False, postpones: bool = True
) -> list[str]:
    """Makes one try, unless somebody else has finished it. Returns its errors if it is to be tried again.

    Without `postpones` it is a user's own try, which does not lengthen the pause before the next.
    """
    with locked(record.cluster.id):
        if not (due := next(_all_due(record.cluster.id, key), None)):
            return []
        # No try will bring what a lost node had.
        is_last |= due.tries >= TRIES_BEFORE_NOTICE - 1 and any(node.state in ABSENT for node in record.nodes)
        job_ids: list[int] = []
        try:
            with connect.open_agent(record.cluster, record.nodes[0], reporter) as agent:
                if not (job_ids := due.job_ids(agent)):
                    result = Copied(errors=["it was never queued, or its node has been replaced."])
                elif agent.count_live(job_ids):
                    result = Copied(errors=["it had not ended when its cluster went down."])
                else:
                    paths = {remote: local for one in job_ids for remote, local in for_job(due.paths, one).items()}
                    result = fetch(record, paths, reporter)
                if not result.can_retry or is_last:
                    with suppress(SkystackError):
                        agent.await_download(due.job_keys, is_awaited=False)
        except SkystackError as error:
            result = Copied(errors=[f"{', '.join(due.paths)} could not be fetched. {error}"], can_retry=True)
        job = f"job {sweeps.id_ranges(job_ids)}" if job_ids else "a job"
        if result.can_retry and not is_last:
            if postpones:
                due.postpone(job, result.errors)
            return result.errors
        due.close(job, result.errors)
        return []


def fetch_in_background(name: str, cluster_id: str) -> bool:
    """The function of the watch. Returns whether it has nothing left to wait for."""

    def waiting() -> list[_Due]:
        return [due for due in _all_due(cluster_id) if not due.is_held]

    if not waiting():
        return True
    known = index.get(name)
    record = _find_head(known if known and known.cluster.id == cluster_id else None)
    if record == "gone":
        _give_up_all(cluster_id)
    # What a stopped cluster has stays due, and whoever starts it resumes the watch.
    if not isinstance(record, Record):
        return True
    job_ids: dict[str, list[int]] = {}
    with suppress(SkystackError), connect.open_agent(record.cluster, record.nodes[0], SILENT) as agent:
        while left := waiting():
            job_ids |= {due.key: due.job_ids(agent) for due in left if due.key not in job_ids}
            for due in left:
                if time.time() < due.not_before or agent.count_live(job_ids[due.key]):
                    continue
                # The next call looks anew at which nodes are left.
                if _fetch_due(record, due.key, SILENT):
                    return False
            time.sleep(POLL_INTERVAL if waiting() else 0)
    return not waiting()


def _give_up_all(cluster_id: str) -> None:
    with locked(cluster_id):
        for due in _all_due(cluster_id):
            due.close("a job", [f"{', '.join(due.paths)} could not be fetched. The cluster does not run."])


def retry_failed(record: Record, reporter: Reporter) -> None:
    """Tries the downloads that have failed, without waiting for their pause. Raises UnfetchedError."""
    failed = [due for due in _all_due(record.cluster.id) if due.tries]
    errors = [error for due in failed for error in _fetch_due(record, due.key, reporter, postpones=False)]
    _raise_unless_fetched(record, errors)


def _raise_unless_fetched(record: Record, errors: Sequence[str]) -> None:
    if errors:
        advice = (
            f"{record.name} is kept for these files, and the download is tried again. `skystack start {record.name}` "
            f"tries now. To give them up, run `skystack down {record.name} --discard-unsaved`."
        )
        raise UnfetchedError("\n".join(errors), advice=advice)


def fetch_before_end(
    record: Record, reporter: Reporter, *, may_discard: bool = False, is_patient: bool = False
) -> None:
    """Fetches all that is due, before a cluster stops or goes. Raises UnfetchedError while another try may help.

    If it `is_patient`, it keeps to the pauses between tries.
    """
    if not (all_due := list(_all_due(record.cluster.id))):
        return
    errors: list[str] = []
    if (current := _find_head(record)) == "stopped" and not may_discard:
        raise UnfetchedError(
            f"{record.name} has stopped, and has files that are yet to be downloaded. `skystack start {record.name}` "
            f"fetches them. To give them up, run `skystack down {record.name} --discard-unsaved`."
        )
    if not isinstance(current, Record):
        _give_up_all(record.cluster.id)
    elif is_patient and any(due.not_before > time.time() for due in all_due):
        errors = ["A download has failed."]
    else:
        try_once = partial(_fetch_due, current, reporter=reporter, is_last=may_discard, postpones=is_patient)
        errors = [error for due in all_due for error in try_once(due.key)]
    _raise_unless_fetched(record, errors)
    if not is_patient:
        for notice in (one for due in all_due if not due.is_held for one in download_notices.take(due.key)):
            reporter.warn(notice)
