"""This machine's records of the hosts on which it has claimed a node, or was about to.

A claim is recorded before the host is asked, and dropped once the host has confirmed the release. So a host with
a claim must answer before a cluster counts as gone, and a dead host without one holds nothing up.
"""

import json
from pathlib import Path
from typing import NamedTuple

from skystack.clouds.common.own_machines import account_id
from skystack.clouds.model import Placement
from skystack.errors import CloudError
from skystack.system import home

FORMAT = 1


class HostClaim(NamedTuple):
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
    """Returns the id of this folder of claims, which is complete for the clusters that were created with it."""
    return account_id(home.folder("pools"))


def of(cluster_id: str) -> list[HostClaim]:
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
        found.append(HostClaim(stored["node_id"], stored["pool"]))
    return found


def add(claim: HostClaim) -> None:
    home.write_atomically(_file(claim), json.dumps({"version": FORMAT, **claim._asdict()}))


def drop(claim: HostClaim) -> None:
    _file(claim).unlink(missing_ok=True)


def adopt(claim: HostClaim, cluster_account: str) -> None:
    """Records a node that Pulumi's state or a host has shown, which a teammate may have claimed."""
    add(claim)
    if cluster_account != account():
        (home.folder("pools") / f"{claim.node_id.partition('-')[0]}.adopted").touch()


def has_all_claims(cluster_id: str, cluster_account: str) -> bool:
    """Whether a host without a claim can be assumed not to hold the cluster."""
    return cluster_account == account() or (home.folder("pools") / f"{cluster_id}.adopted").exists()


def _file(claim: HostClaim) -> Path:
    return home.folder("pools") / f"{claim.folder}.json"
