"""The image from which a clone boots, and its snapshot. For a clone in another region, there are two for a while."""

import os
from collections.abc import Mapping

from skystack.clouds import clones, cluster_tags
from skystack.clouds.aws import identity, observer, tags
from skystack.clouds.aws.api import Json, Service
from skystack.clouds.handler import Properties
from skystack.clouds.model import NodeState
from skystack.errors import CloudError
from skystack.system.reporting import Reporter


class DiskImage(clones.DiskImage):
    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        identity.identify().require_account(inputs["account"], "The cluster")
        (origin, node_id), region = clones.split(inputs["diskFrom"]), inputs["region"]
        reporter.step(f"Copying the disk of node {node_id}, which takes some minutes")
        image_id = _create_image(origin, node_id, inputs["marks"])
        if region != origin:
            reporter.step(f"Copying its image to {region}")
            copy = Service("ec2", region).call(
                "copy_image", SourceRegion=origin, SourceImageId=image_id, **_name_and_tags(inputs["marks"])
            )
            image_id = _wait_until_available(region, copy["ImageId"])
            try:
                remove_all(origin, inputs["marks"][cluster_tags.ID])
            except CloudError as error:
                reporter.warn(f"The image in {origin} stays until the cluster goes. {error}")
        return image_id, inputs | {"image": image_id}


def _create_image(region: str, node_id: str, image_tags: Mapping[str, str]) -> str:
    seen: list[Json] = []

    def node_state() -> NodeState:
        seen[:] = observer.list_instances(region, tags.filters({"instance-id": node_id}))
        return observer.as_node(seen[0]).state if seen else NodeState.GONE

    clones.wait_until_stopped(node_id, node_state)
    devices = {mapping["DeviceName"] for mapping in seen[0]["BlockDeviceMappings"]} - {seen[0]["RootDeviceName"]}
    made = Service("ec2", region).call(
        "create_image",
        InstanceId=node_id,
        # Should somebody start it in this very moment.
        NoReboot=True,
        # A disk that the user has attached would be copied too, and its copies would outlive the clone.
        BlockDeviceMappings=[{"DeviceName": device, "NoDevice": ""} for device in sorted(devices)],
        **_name_and_tags(image_tags),
    )
    return _wait_until_available(region, made["ImageId"])


def _name_and_tags(image_tags: Mapping[str, str]) -> Json:
    pairs = [{"Key": key, "Value": value} for key, value in image_tags.items()]
    return {
        # The name of an image that has just been removed is not free at once.
        "Name": f"{cluster_tags.PREFIX}{image_tags[cluster_tags.ID]}-{os.urandom(4).hex()}",
        "TagSpecifications": [{"ResourceType": kind, "Tags": pairs} for kind in ("image", "snapshot")],
    }


def _wait_until_available(region: str, image_id: str) -> str:
    seen: list[Json] = []

    def has_ended() -> bool:
        seen[:] = Service("ec2", region).listing("describe_images", "Images", ImageIds=[image_id])
        if not seen:
            raise CloudError(f"AWS does not list the image {image_id}.")
        return seen[0]["State"] not in ("pending", "transient")

    clones.wait(f"the image {image_id}", has_ended)
    if seen[0]["State"] != "available":
        cause = seen[0].get("StateReason", {}).get("Message", seen[0]["State"])
        raise CloudError(f"AWS could not make the image {image_id}: {cause}")
    return image_id


def remove_all(region: str, cluster_id: str) -> None:
    """Removes a cluster's images and snapshots. A snapshot stays in use for a while after its image has gone."""

    def is_done() -> bool:
        for remove in observer.find_images(region, cluster_id).values():
            remove()
        return True

    clones.wait(f"the removal of the image in {region}", is_done)
