"""The hosts on which this machine has claimed a node, or was about to.

An intent is written before the claim and dropped once the host has confirmed the release. So a host with
an intent must answer before a cluster counts as gone, and a dead host without one holds nothing up.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

from skystack.clouds.model import Placement
from skystack.errors import CloudError
from skystack.system import home

FORMAT = 1


class Intent(NamedTuple):
    # CLUSTER_ID-RANDOM-MARK@HOST, where the mark is that of the host's machine and login.
    node_id: str
    pool: str

    @property
    def folder(self) -> str:
        return self.node_id.partition("@")[0]

    @property
    def placement(self) -> Placement:
        return Placement(self.pool, self.node_id.partition("@")[2])


def account() -> str:
    """Names this folder of intents, which is complete for the clusters that were made with it."""
    file = home.folder("pools") / "account"
    if not file.exists():
        home.write_once(file, os.urandom(8).hex())
    return file.read_text()


def of(cluster_id: str) -> list[Intent]:
    found = []
    for file in sorted(home.folder("pools").glob(f"{cluster_id}-*.json")):
        try:
            stored = json.loads(file.read_bytes())
        except FileNotFoundError:
            continue
        except (OSError, ValueError) as error:
            raise CloudError(f"{file} cannot be read: {error}. Remove it once its host is clean.") from None
        if stored["version"] > FORMAT:
            raise CloudError(f"{file} has a newer format than this skystack reads. Upgrade skystack.", is_final=True)
        found.append(Intent(stored["node_id"], stored["pool"]))
    return found


def add(intent: Intent) -> None:
    home.write_atomically(_file(intent), json.dumps({"version": FORMAT, **intent._asdict()}))


def drop(intent: Intent) -> None:
    _file(intent).unlink(missing_ok=True)


def adopt(intent: Intent, cluster_account: str) -> None:
    """For a node that Pulumi's state or a host has shown, which a teammate may have claimed."""
    add(intent)
    if cluster_account != account():
        (home.folder("pools") / f"{intent.node_id.partition('-')[0]}.adopted").touch()


def knows(cluster_id: str, cluster_account: str) -> bool:
    """Whether a host without an intent can be taken not to hold the cluster."""
    return cluster_account == account() or (home.folder("pools") / f"{cluster_id}.adopted").exists()


def _file(intent: Intent) -> Path:
    return home.folder("pools") / f"{intent.folder}.json"
