"""Downloads from a cluster that is about to be destroyed."""

import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from skystack.clusters import connect
from skystack.clusters.record import Record
from skystack.remote.download import download
from skystack.system import home
from skystack.system.reporting import Reporter


def fetch_results(record: Record, downloads: Mapping[str, str], reporter: Reporter) -> list[str]:
    """Fetches from every node, and returns the errors. What cannot go to its place is saved in skystack's home."""

    def rescue_folder() -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{record.name}-", dir=home.folder("rescued")))

    nodes = [partial(connect.open_agent, record.cluster, node, reporter) for node in record.nodes]
    return download(downloads, nodes, reporter, rescue_folder=rescue_folder)
