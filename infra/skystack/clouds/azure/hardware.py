"""What a VM of each size gets: its image, its OS disk, and the features that the size's name tells of."""

import re

from skystack.clouds.machines import Machines

# As in Standard_NC24ads_A100_v4.
NAME = re.compile(r"Standard_(?P<family>[A-Z]+)[\d-]+(?P<features>[a-z]*)(_.*?)??(_v(?P<version>\d+))?(_Promo)?")

# Azure resolves `latest` once, when it makes the VM.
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
IMAGE_SIZES = {"ubuntu-hpc": 64, "ubuntu-24_04-lts": 30, "0001-com-ubuntu-server-jammy": 30}
# The fields of an image reference, by the form of `image_id`.
IMAGE_FORMS = (
    r"(?P<publisher>[\w.-]+):(?P<offer>[\w.-]+):(?P<sku>[\w.-]+):(?P<version>[\w.]+)",
    r"(?P<id>/subscriptions/[\w-]+/resourceGroups/[\w.()-]+/providers/Microsoft\.Compute/(?:images|galleries)/[\w./-]+)",
    r"(?P<community_gallery_image_id>/CommunityGalleries/[\w./-]+)",
    r"(?P<shared_gallery_image_id>/SharedGalleries/[\w./-]+)",
)

DEFAULT_DISK_SIZE, MAX_DISK_SIZE = 256, 4095
# Azure has no faster OS disk than Premium SSD, whose speed grows with its size.
PREMIUM, STANDARD = "Premium_LRS", "StandardSSD_LRS"
# List prices of eastus in USD a month, by the size in GB that a disk is billed as.
DISK_PRICES = {
    PREMIUM: {32: 5.28, 64: 10.21, 128: 19.71, 256: 38.02, 512: 73.22, 1024: 135.17, 2048: 259.05, 4096: 495.57},
    STANDARD: {32: 2.4, 64: 4.8, 128: 9.6, 256: 19.2, 512: 38.4, 1024: 76.8, 2048: 153.6, 4096: 307.2},
}
HOURS_A_MONTH = 730


def takes_premium_disks(size: str) -> bool:
    parts = NAME.fullmatch(size)
    return not parts or "s" in parts["features"] or parts["family"] in ("DS", "GS")


def is_first_generation(size: str) -> bool:
    """Whether the size cannot boot an image that needs UEFI."""
    parts = NAME.fullmatch(size)
    return bool(parts and not takes_premium_disks(size) and int(parts["version"] or 1) <= 3)


def has_infiniband(size: str) -> bool:
    """Whether the size has usable InfiniBand. The NC sizes that have it are too old for today's drivers."""
    parts = NAME.fullmatch(size)
    return bool(parts and "r" in parts["features"] and parts["family"] in ("ND", "HB", "HC", "HX"))


def has_accelerated_networking(size: str, cpus: float) -> bool:
    """Whether the size is sure to have it. Only some of the older and the confidential sizes do."""
    if not (parts := NAME.fullmatch(size)) or parts["family"] in ("DC", "EC"):
        return False
    version = int(parts["version"] or 1)
    return has_infiniband(size) or version >= 5 or (version >= 2 and cpus >= 4 and parts["family"] != "A")


def default_image(machines: Machines) -> str:
    if NEEDS_GRID.match(machines.instance_type):
        return FOR_GRID
    generation = "-gen1" if is_first_generation(machines.instance_type) else ""
    return _with_driver(machines) or UBUNTU.format("-arm64" if machines.arch == "arm64" else generation)


def needs_extension(machines: Machines) -> bool:
    return not machines.image and bool(NEEDS_GRID.match(machines.instance_type))


def lacks_driver(machines: Machines) -> bool:
    return bool(machines.accelerator) and not (machines.image or needs_extension(machines) or _with_driver(machines))


def min_disk_size(image: str) -> int:
    """Returns the size in GB of the smallest disk that holds the image, or 0 if that is not known."""
    return IMAGE_SIZES.get((image_reference(image) or {}).get("offer", "").lower(), 0)


def image_reference(image: str) -> dict[str, str] | None:
    """Returns the fields of Azure's image reference, or None if the text names no image."""
    return next((found.groupdict() for form in IMAGE_FORMS if (found := re.fullmatch(form, image, re.I))), None)


def _with_driver(machines: Machines) -> str | None:
    return next((image for series, image in WITH_DRIVER.items() if re.match(series, machines.instance_type)), None)


def disk_type(machines: Machines) -> str:
    return PREMIUM if machines.disk_tier != "low" and takes_premium_disks(machines.instance_type) else STANDARD


def disk_price(machines: Machines) -> float:
    """Returns the disk's price in USD an hour."""
    size, prices = machines.disk_size or DEFAULT_DISK_SIZE, DISK_PRICES[disk_type(machines)]
    return next(monthly for billed, monthly in prices.items() if size <= billed) / HOURS_A_MONTH
