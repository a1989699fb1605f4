"""The image from which a clone boots. An image is the project's, so it serves in every region."""

import os

from skystack.clouds import clones, cluster_tags
from skystack.clouds.common.http import Json
from skystack.clouds.gcp import compute, observer, tags
from skystack.clouds.gcp.api import COMPUTE
from skystack.clouds.handler import Properties
from skystack.clouds.model import NodeState
from skystack.system.reporting import Reporter


class DiskImage(clones.DiskImage):
    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        node_id, image_tags = clones.split(inputs["diskFrom"])[1], inputs["marks"]
        reporter.step(f"Copying the disk of node {node_id}, which takes some minutes")
        seen: list[Json | None] = [None]

        def node_state() -> NodeState:
            seen[0] = instance = COMPUTE.find(node_id)
            return observer.as_node(instance).state if instance else NodeState.GONE

        clones.wait_until_stopped(node_id, node_state)
        assert seen[0]
        folder = f"projects/{inputs['account']}/global/images"
        image = {
            "name": f"{tags.PREFIX}{image_tags[cluster_tags.ID]}-{os.urandom(4).hex()}",
            "description": tags.description(image_tags, inputs["region"]),
            "sourceDisk": next(disk["source"] for disk in seen[0]["disks"] if disk.get("boot")),
            "storageLocations": [inputs["region"]],
        }
        operation = COMPUTE.call("POST", folder, image)
        link = compute.path_of(operation["selfLink"])
        clones.wait(f"the image {image['name']}", lambda: COMPUTE.call("GET", link)["status"] == "DONE")
        compute.finish(operation)
        return (path := f"{folder}/{image['name']}"), inputs | {"image": path}
