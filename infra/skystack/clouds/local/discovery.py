"""Finds this machine's clusters by the marks in their nodes' folders."""

from skystack.clouds import cluster_tags
from skystack.clouds.local import identity
from skystack.clouds.local.machine import Machine
from skystack.clouds.model import Inventory, Placement


def take(cloud: str, owner: str, region: str | None) -> Inventory:
    here = identity.current()
    census = Inventory([], [])
    for shelf in sorted(identity.root_of(here).glob("regions/*")):
        if region and region not in (shelf.name, shelf.name.partition(".")[0]):
            continue
        # A shelf's name stands for its region and zone together.
        placement = Placement(None if shelf.name == "default" else shelf.name, None)
        try:
            found = [cluster_tags.read(Machine(folder).marks(), cloud, here, placement) for folder in shelf.iterdir()]
        except OSError as error:
            census.failures.append(f"{shelf} cannot be listed: {error.strerror}.")
            continue
        census.clusters.extend(cluster for cluster in found if cluster and cluster.owner == owner)
    return census
