"""Which image a node gets, by its series. Azure resolves `latest` once, when it makes the VM."""

import re

from skystack.clouds.azure import instance_types
from skystack.clouds.machines import Machines

UBUNTU = "Canonical:ubuntu-24_04-lts:server{}:latest"
# These come with drivers, CUDA or ROCm, and InfiniBand.
WITH_DRIVER = {
    r"Standard_ND.*_MI300X_": "microsoft-dsvm:ubuntu-hpc:2404-rocm:latest",
    # NVIDIA's open driver starts with Turing.
    r"Standard_NC\d+r?s_v3|Standard_ND40rs_v2": "microsoft-dsvm:ubuntu-hpc:2204-v100:latest",
    r"Standard_N[CD]\d+[a-z]*_(T4|A100|H100|H200)_|Standard_ND96asr_v4": "microsoft-dsvm:ubuntu-hpc:2404:latest",
}
# A10s are virtual GPUs. Only Azure's extension has their driver, which it builds for this image's kernel.
NEEDS_GRID = re.compile(r"Standard_N[CV]\d+[a-z]*_A10_")
FOR_GRID = "Canonical:0001-com-ubuntu-server-jammy:22_04-lts-gen2:latest"
# Azure refuses a disk that is smaller than its image. In GB, by offer.
SIZES = {"ubuntu-hpc": 64, "ubuntu-24_04-lts": 30, "0001-com-ubuntu-server-jammy": 30}
# The fields of an image reference, by the form of `image_id`.
FORMS = (
    r"(?P<publisher>[\w.-]+):(?P<offer>[\w.-]+):(?P<sku>[\w.-]+):(?P<version>[\w.]+)",
    r"(?P<id>/subscriptions/[\w-]+/resourceGroups/[\w.()-]+/providers/Microsoft\.Compute/(?:images|galleries)/[\w./-]+)",
    r"(?P<community_gallery_image_id>/CommunityGalleries/[\w./-]+)",
    r"(?P<shared_gallery_image_id>/SharedGalleries/[\w./-]+)",
)


def default(machines: Machines) -> str:
    if NEEDS_GRID.match(machines.instance_type):
        return FOR_GRID
    generation = "-gen1" if instance_types.is_first_generation(machines.instance_type) else ""
    return _with_driver(machines) or UBUNTU.format("-arm64" if machines.arch == "arm64" else generation)


def needs_extension(machines: Machines) -> bool:
    return not machines.image and bool(NEEDS_GRID.match(machines.instance_type))


def lacks_driver(machines: Machines) -> bool:
    return bool(machines.accelerator) and not (machines.image or needs_extension(machines) or _with_driver(machines))


def min_disk_size(image: str) -> int:
    """Returns the size in GB of the smallest disk that holds the image, or 0 if that is not known."""
    return SIZES.get((reference(image) or {}).get("offer", "").lower(), 0)


def reference(image: str) -> dict[str, str] | None:
    """Returns the fields of Azure's image reference, or None if the text names no image."""
    return next((found.groupdict() for form in FORMS if (found := re.fullmatch(form, image, re.I))), None)


def _with_driver(machines: Machines) -> str | None:
    return next((image for series, image in WITH_DRIVER.items() if re.match(series, machines.instance_type)), None)
