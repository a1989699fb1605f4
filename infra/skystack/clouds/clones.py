"""What the clouds share for nodes that start as a copy of another cluster's disk.

The copy is an image with the new cluster's tags. It is removed once the nodes have been created from it, since a node
that destroys itself could not do that. Until then it depends on the Guard, whose verifier removes it whether or not
Pulumi's state has it.
"""

import json
import time
from collections.abc import Callable
from pathlib import Path

from skystack.clouds import cluster_tags, credentials, registry
from skystack.clouds.handler import Change, Handler, Properties
from skystack.clouds.model import ClusterRef, NodeState, Placement
from skystack.errors import CloudError, InputError
from skystack.system import templates
from skystack.system.reporting import Reporter

# Seconds. A full disk of a few terabytes takes hours, and a short outage must not waste those.
COPY_TIMEOUT, OUTAGE_TIMEOUT = 12 * 3600, 300
# Seconds for which a launch tries to remove the image. Its nodes bill meanwhile.
REMOVAL_TIMEOUT = 60


class DiskImage(Handler):
    """Inputs: cloud, account, region, services, count, diskFrom, marks. Output: image.

    The image is made again only if more nodes are to be made after it has been removed.
    """

    def diff(self, state: Properties, inputs: Properties, reporter: Reporter) -> Change:
        # A refresh asks with the stored inputs, and those of an earlier release have no count.
        if not inputs.get("count"):
            return Change()
        places, given = (Placement(state["region"], None),), state["marks"]
        identity = given[cluster_tags.NAME], given[cluster_tags.ID], inputs["cloud"], state["account"]
        observer = registry.load(inputs["cloud"]).observer(ClusterRef(*identity, places, tuple(inputs["services"])))
        try:
            alive = [node for node in observer.nodes() if node.state not in (NodeState.GONE, NodeState.TERMINATING)]
            if len(alive) >= inputs["count"] or any(item.id == state["image"] for item in observer.leftovers()):
                return Change()
        except CloudError:
            # The Guard warns of that.
            return Change()
        return Change(["count"])

    def update(self, resource_id: str, state: Properties, inputs: Properties, reporter: Reporter) -> Properties:
        try:
            return self.create(inputs, reporter)[1]
        except InputError as error:
            raise InputError(f"A clone's new nodes need another copy of its source's disk. {error}") from error


def remove_image(cluster: ClusterRef) -> None:
    """Removes a clone's image and snapshots, which the disks made from them do not need. Raises CloudError."""
    observer, deadline = registry.load(cluster.cloud).observer(cluster), time.monotonic() + REMOVAL_TIMEOUT
    while True:
        try:
            for item in observer.leftovers():
                if item.kind in ("image", "snapshot"):
                    observer.delete(item)
            return
        except CloudError as error:
            # For a moment after its image has gone, AWS says that a snapshot is in use.
            if error.is_final or time.monotonic() > deadline:
                raise
        time.sleep(2)


def split(disk_from: str) -> tuple[str, str]:
    """Returns the region and the node id in `Machines.disk_from`."""
    region, _, node_id = disk_from.partition("/")
    return region, node_id


def wait_until_stopped(node_id: str, current_state: Callable[[], NodeState]) -> None:
    """Waits for the source's node to stop, since a disk that is being written to would give a broken copy."""
    wait(f"the stop of node {node_id}", lambda: current_state() is not NodeState.STOPPING)
    if (state := current_state()) is not NodeState.STOPPED:
        raise InputError(f"--clone-disk-from: its node {node_id} is {state}, and must be stopped.")


def wait(what: str, is_done: Callable[[], bool]) -> None:
    """Polls `is_done` through brief outages. Raises CloudError if `what` takes too long."""
    began = answered = time.monotonic()
    pause = 0.1
    while time.monotonic() < began + COPY_TIMEOUT:
        try:
            if is_done():
                return
            answered = time.monotonic()
        except CloudError as error:
            if error.is_final or time.monotonic() > answered + OUTAGE_TIMEOUT:
                raise
        time.sleep(pause)
        pause = min(pause * 2, 10)
    raise CloudError(f"After {COPY_TIMEOUT // 3600} hours, {what} has not finished.")


def boot_command(cluster_id: str, public_key: str) -> str:
    """Returns the command that root runs at every boot of a clone. It acts only at the first."""
    given = {"cluster": cluster_id, "key": public_key.split()[1], "credentials": credentials.node_paths()}
    source = Path(__file__).with_name("cloned_disk.py").read_text()
    return templates.render("clouds/common/templates/clone_cleanup.sh.j2", argument=json.dumps(given), program=source)
