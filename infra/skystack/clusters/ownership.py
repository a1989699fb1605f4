"""Records which clusters belong to managed jobs, services and pools, and keeps other verbs from disturbing them."""

import time
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from skystack.clouds import cluster_tags
from skystack.clouds.model import NodeState
from skystack.clusters import index, replica_records
from skystack.clusters.record import ABSENT, Record, how_to_remove
from skystack.compiler.names import CONTROLLER_PREFIX
from skystack.errors import InputError, SkystackError, UnfetchedError
from skystack.system import home
from skystack.system.reporting import Reporter

JOB_TAG = cluster_tags.JOB
# On a controller's node, from its home.
CONTROLLER_BASE = ".skystack-controller"
CONTROLLER_RUN = f"{CONTROLLER_BASE}/code/run"
# In a controller's home: its jobs' downloads, until their client has fetched them.
STAGED = "managed/staged"
# The exit codes of the script below if the controller has open jobs, such downloads, or files with no other place.
HAS_JOBS, HAS_DOWNLOADS, HAS_RESCUED = 3, 4, 5
# It reads the database itself, since the controller may run any release.
CHECK_FOR_JOBS = f"""\
import glob, os, sqlite3, sys
for file, table in ("/managed/jobs.db", "jobs"), ("/replicas/replicas.db", "sets"):
    path = os.environ["SKYSTACK_HOME"] + file
    if os.path.exists(path) and sqlite3.connect(path, 120).execute("SELECT 1 FROM %s WHERE is_open" % table).fetchone():
        sys.exit({HAS_JOBS})
if glob.glob(glob.escape(os.environ["SKYSTACK_HOME"]) + "/{STAGED}/*/*"):
    sys.exit({HAS_DOWNLOADS})
if glob.glob(glob.escape(os.environ["SKYSTACK_HOME"]) + "/rescued/*/*"):
    sys.exit({HAS_RESCUED})
"""
# Seconds before each try to ask a controller. One that does not answer may be stopping by itself.
RETRY_PAUSES = (0, 1, 2, 4)


class Revocation(StrEnum):
    """What `down` has done to a managed job's cluster. The values are stored."""

    DOWN = ""
    # With `--purge`, the job gives up on whatever it then cannot remove.
    PURGED = "gone"
    # The purge has forgotten the stack, but the cloud has confirmed that the machines are gone.
    PURGED_STACK_ONLY = "stack"
    PURGED_UNVERIFIED = "forgotten"


def _revocation_file(cluster: str) -> Path:
    return index.managed_job_file(f"{cluster}+down")


def _buckets_file(cluster: str) -> Path:
    return index.managed_job_file(f"{cluster}+buckets")


def _unfetched_file(cluster: str) -> Path:
    return index.managed_job_file(f"{cluster}+unfetched")


def take(cluster: str, job: str) -> None:
    """Records that the cluster belongs to a job, a service or a pool, given as in "managed job 3"."""
    home.folder("custody")
    home.write_atomically(index.managed_job_file(cluster), job)


def release(cluster: str, *, keeps_buckets: bool = False) -> None:
    for file in index.managed_job_file(cluster), _revocation_file(cluster), _unfetched_file(cluster):
        file.unlink(missing_ok=True)
    if not keeps_buckets:
        _buckets_file(cluster).unlink(missing_ok=True)


def note_bucket(cluster: str, url: str) -> dict[str, str]:
    """Records a bucket that is about to be made. Returns the tags by which the cluster's job, if any, will know it."""
    if not index.managed_job_of(cluster):
        return {}
    home.write_atomically(_buckets_file(cluster), "\n".join(dict.fromkeys([*buckets(cluster), url])))
    return {JOB_TAG: cluster}


def buckets(cluster: str) -> list[str]:
    return _buckets_file(cluster).read_text().splitlines() if _buckets_file(cluster).exists() else []


def note_unfetched(cluster: str, is_unfetched: bool) -> None:
    """Records whether a managed job's cluster is kept for a download that has failed."""
    # An empty file, since the disk may be full.
    with suppress(OSError):
        if is_unfetched:
            _unfetched_file(cluster).touch()
        else:
            _unfetched_file(cluster).unlink()


def refuse_if_unfetched(cluster: str) -> None:
    if _unfetched_file(cluster).exists() and (job := index.managed_job_of(cluster)):
        raise UnfetchedError(
            f"{cluster} has files of {job} that could not be downloaded yet. `skystack jobs queue` says why, and "
            f"`skystack jobs wait` tries again. To give them up, run `skystack down {cluster} --discard-unsaved`."
        )


def revoke(cluster: str, how: Revocation = Revocation.DOWN) -> None:
    """Tells the cluster's job, if any, not to replace it. Whoever destroys a cluster wants it to stop costing money."""
    if index.managed_job_of(cluster):
        home.write_atomically(_revocation_file(cluster), how)


def revocation(cluster: str) -> Revocation | None:
    try:
        text = _revocation_file(cluster).read_text()
    except FileNotFoundError:
        return None
    # Earlier releases wrote "absent" for a purge that found no cluster.
    return Revocation.PURGED if text == "absent" else Revocation(text)


def is_of_job(owner: str) -> bool:
    return owner.startswith("managed job")


def how_to_end(owner: str) -> str:
    """Returns the command that ends a cluster's owner."""
    kind, _, name = owner.partition(" ")
    return "skystack " + {"service": f"serve down {name}", "pool": f"jobs pool down {name}"}.get(kind, "jobs cancel")


def hint_at_owner(name: str) -> str:
    """Returns how to end the pool or service of this name, for a user who has taken it for a cluster."""
    for file in (home.location() / "custody").glob("[!.]*"):
        if (owner := index.managed_job_of(file.name)) in (f"pool {name}", f"service {name}"):
            return f"The {owner} is no cluster, and stays. To end it, run `{how_to_end(owner or '')}`."
    return ""


def refuse_stop(cluster: str, reporter: Reporter) -> None:
    """Raises InputError for a managed job's cluster, and for a controller that has jobs."""
    if job := index.managed_job_of(cluster):
        raise InputError(f"{cluster} belongs to {job}, which would replace it. Use `{how_to_end(job)}`.")
    refuse_if_service(index.get(cluster))
    refuse_busy_controller(cluster, reporter)


def refuse_if_service(record: Record | None) -> None:
    """Raises InputError for a declared service's controller, which only its stack may change."""
    if record and replica_records.is_controller(record.cluster):
        raise InputError(
            f"{record.name} is a declared service, and its node is the controller that keeps the replicas. "
            f"Change its task and apply that, or remove it with {how_to_remove(record.cluster)}."
        )


def awaited_downloads(controller: str) -> dict[str, Path]:
    """Returns the file of destinations, by token, of each submission whose downloads are yet to come from there."""
    return {path.name: path for path in (home.location() / "downloads" / controller).glob("[!.]*")}


def refuse_busy_controller(cluster: str, reporter: Reporter, *, loses_disk: bool = False) -> None:
    """Raises InputError if the cluster is a controller that has open jobs, or that does not answer."""
    if not cluster.startswith(CONTROLLER_PREFIX):
        return
    for pause in RETRY_PAUSES:
        time.sleep(pause)
        if (code := _ask_for_jobs(cluster, reporter)) == HAS_DOWNLOADS and loses_disk:
            raise InputError(
                f"{cluster} holds downloads that have not reached the machine that launched their jobs. "
                "Run `skystack jobs wait --all` there, or give them up with --discard-unsaved."
            )
        if code == HAS_RESCUED and loses_disk:
            raise InputError(
                f"{cluster} holds files of its jobs that could not go to their place. Fetch them with `skystack cp "
                f"{cluster}:~/{CONTROLLER_BASE}/home/rescued rescued`, and then add --discard-unsaved."
            )
        if code in (0, HAS_DOWNLOADS, HAS_RESCUED):
            return
        if code == HAS_JOBS:
            break
    found = "has" if code == HAS_JOBS else "does not answer, and may have"
    raise InputError(
        f"{cluster} {found} managed jobs, services or pools, whose clusters nobody else would remove. End them first, "
        "with `skystack jobs cancel --all`, `skystack serve down --all` or `skystack jobs pool down`, "
        "or give them up with `skystack down --purge`."
    )


def _ask_for_jobs(cluster: str, reporter: Reporter) -> int:
    """Returns HAS_JOBS, HAS_DOWNLOADS, HAS_RESCUED, 0 if it has none of them, or another code if it does not answer.

    The node's queue cannot tell, since it is empty after a reboot. Of one that does not run, only the downloads that
    this machine waits for are known.
    """
    import tempfile

    from skystack.clusters import connect, health, lookup

    try:
        record = lookup.find(cluster, reporter)
        record = record and health.with_current_nodes(record)
    except SkystackError:
        record = index.get(cluster)
    if not record or not record.nodes or record.nodes[0].state in ABSENT:
        return 0
    if record.nodes[0].state is not NodeState.RUNNING:
        return HAS_DOWNLOADS if awaited_downloads(cluster) else 0
    words = [CONTROLLER_RUN, "-c", CHECK_FOR_JOBS]
    script = f"import os; os.path.exists({CONTROLLER_RUN!r}) and os.execv({CONTROLLER_RUN!r}, {words!r})"
    with suppress(SkystackError), tempfile.TemporaryFile() as errors:
        transport = connect.transport_to(record.cluster, record.nodes[0], reporter)
        process = transport.start_python(["-I", "-S", "-c", script], errors)
        process.communicate()
        return process.returncode
    return 255
