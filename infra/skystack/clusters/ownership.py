"""Clusters that belong to managed jobs, as far as the other verbs must know of them."""

import tempfile
import time
from contextlib import suppress
from pathlib import Path

from skystack.clouds import cluster_tags
from skystack.clouds.model import NodeState
from skystack.clusters import index
from skystack.errors import InputError, SkystackError
from skystack.system import home
from skystack.system.reporting import Reporter

CONTROLLER_PREFIX = "jobs-controller-"
# The mark of a bucket that was made for a managed job, whose cluster it names.
MADE_FOR = cluster_tags.PREFIX + "job"
# On a controller's node, from its home.
CONTROLLER_BASE = ".skystack-controller"
CONTROLLER_RUN = f"{CONTROLLER_BASE}/code/run"
# The exit code of a desk that is asked for open jobs, and has some.
HAS_JOBS = 3
# Seconds before each question to a controller. One that is silent may be stopping by itself.
ASKING = (0, 1, 2, 4)


def _revocation(cluster: str) -> Path:
    return index.managed_job_file(f"{cluster}+down")


def _buckets(cluster: str) -> Path:
    return index.managed_job_file(f"{cluster}+buckets")


def take(cluster: str, keeper: str) -> None:
    home.folder("custody")
    home.write_atomically(index.managed_job_file(cluster), keeper)


def release(cluster: str) -> None:
    for file in index.managed_job_file(cluster), _revocation(cluster), _buckets(cluster):
        file.unlink(missing_ok=True)


def note_bucket(cluster: str, url: str) -> dict[str, str]:
    """Before a bucket is made. Returns the marks by which the cluster's keeper, if it has one, will know it."""
    if not index.managed_job_of(cluster):
        return {}
    home.write_atomically(_buckets(cluster), "\n".join(dict.fromkeys([*buckets(cluster), url])))
    return {MADE_FOR: cluster}


def buckets(cluster: str) -> list[str]:
    return _buckets(cluster).read_text().splitlines() if _buckets(cluster).exists() else []


def revoke(cluster: str, purge_result: str = "") -> None:
    """Who destroys a cluster wants it to stop costing money, so its keeper must not make another."""
    if index.managed_job_of(cluster):
        home.write_atomically(_revocation(cluster), purge_result)


def revocation(cluster: str) -> str | None:
    """None unless `down` has come by. Then the result of a `down --purge`, or else empty."""
    try:
        return _revocation(cluster).read_text()
    except FileNotFoundError:
        return None


def refuse_stop(cluster: str, reporter: Reporter) -> None:
    if keeper := index.managed_job_of(cluster):
        raise InputError(f"{cluster} belongs to {keeper}, which would replace it. Use `skystack jobs cancel`.")
    refuse_busy_controller(cluster, reporter)


def refuse_busy_controller(cluster: str, reporter: Reporter) -> None:
    if not cluster.startswith(CONTROLLER_PREFIX):
        return
    for pause in ASKING:
        time.sleep(pause)
        if not (code := _ask_for_jobs(cluster, reporter)):
            return
        if code == HAS_JOBS:
            break
    found = "has" if code == HAS_JOBS else "does not answer, and may have"
    raise InputError(
        f"{cluster} {found} managed jobs, whose clusters nobody else would remove. "
        "Run `skystack jobs cancel --all` first, or give them up with `skystack down --purge`."
    )


def _ask_for_jobs(cluster: str, reporter: Reporter) -> int:
    """0 if it has none, or does not run. The node's queue cannot tell: after a reboot that is empty."""
    from skystack.clusters import connect, health, lookup

    try:
        record = lookup.find(cluster, reporter)
        record = record and health.with_current_nodes(record)
    except SkystackError:
        record = index.get(cluster)
    if not record or not record.nodes or record.nodes[0].state is not NodeState.RUNNING:
        return 0
    words = [CONTROLLER_RUN, "-m", "skystack.managed.desk", "any-open"]
    script = f"import os; os.path.exists({CONTROLLER_RUN!r}) and os.execv({CONTROLLER_RUN!r}, {words!r})"
    with suppress(SkystackError), tempfile.TemporaryFile() as errors:
        transport = connect.transport_to(record.cluster, record.nodes[0], reporter)
        asking = transport.start_python(["-I", "-S", "-c", script], errors)
        asking.communicate()
        return asking.returncode
    return 255
