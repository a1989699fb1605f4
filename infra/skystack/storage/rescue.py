"""Copies writes that a bucket refuses to this machine, from nodes that cannot keep them by stopping.

Such a node bills in full while it waits for its bucket, and after a day it goes with the files. Once this machine has
them, its autostop lets it go at once.
"""

import math
import shutil
from functools import partial

from skystack.clouds.model import Node, NodeState
from skystack.clusters import bucket_records, connect, download_notices, health, index, watching
from skystack.clusters.record import ABSENT, DOWN, Record
from skystack.errors import UnreachableError, UnsavedError
from skystack.remote import download
from skystack.system.reporting import SILENT, Reporter
from skystack_agent.sync.writer import RESERVE

KIND = "rescue"


def watch(name: str) -> None:
    """Has the supervisor watch a cluster whose autostop may be held up by a bucket."""
    # The controller of a managed job or a replica does this at its teardown.
    if (record := index.get(name)) and bucket_records.has_any(record.cluster) and not index.managed_job_of(name):
        watching.add(KIND, record.cluster, f"{__name__}:check")


def check(name: str, cluster_id: str) -> bool:
    """Runs one check in a worker. Returns whether there is nothing left to watch."""
    record = index.get(name)
    if not (record and record.cluster.id == cluster_id and (record.autostop or {}).get("down")):
        return True
    record = health.with_current_nodes(record, read_only=True)
    for rank, node in enumerate(record.nodes):
        try:
            if node.state is NodeState.RUNNING and _is_held(record, node):
                _copy_from(record, rank, SILENT)
        except UnreachableError:
            continue
    return record.is_settled and all(node.state in DOWN + ABSENT for node in record.nodes)


def _is_held(record: Record, node: Node) -> bool:
    with connect.open_agent(record.cluster, node, SILENT) as agent:
        return bool(agent.condition().autostop_failure) and agent.is_idle()


def copy_all(record: Record, reporter: Reporter) -> list[str]:
    """Copies the unsaved writes of each running node, and returns sentences on where they are.

    Raises SkystackError unless this machine then has them all.
    """
    record = health.with_current_nodes(record, read_only=True)
    running = [rank for rank, node in enumerate(record.nodes) if node.state is NodeState.RUNNING]
    return [notice for rank in running if (notice := _copy_from(record, rank, reporter))]


def _copy_from(record: Record, rank: int, reporter: Reporter) -> str | None:
    open_agent = partial(connect.open_agent, record.cluster, record.nodes[rank], reporter)
    with open_agent() as agent:
        if not (unsaved := agent.lay_out_unsaved()):
            return None
        # The same at each try, so that a transfer which has broken off goes on.
        suffix = f"-node{rank}" if rank else ""
        folder = download.rescued_folder() / f"{record.name}-{record.cluster.id[:8]}{suffix}"
        problem = f"The writes that the buckets of {record.name} have refused cannot be copied to {folder}."
        if (needed := unsaved.size + RESERVE) > shutil.disk_usage(folder.parent).free:
            raise UnsavedError(f"{problem} Its disk needs {math.ceil(needed / 2**20):,} MB free.")
        if errors := download.download({unsaved.folder: f"{folder}/"}, [open_agent], reporter).errors:
            raise UnsavedError(" ".join([problem, *errors]))
        notice = f"A bucket has refused writes of {record.name}. They are saved in {folder}, so upload them from there."
        download_notices.add_lines(folder.name, [notice])
        agent.confirm_rescued(unsaved.versions)
    return notice
