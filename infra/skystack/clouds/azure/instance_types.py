"""What the name of a VM size says about it, as in Standard_NC24ads_A100_v4."""

import re

NAME = re.compile(r"Standard_(?P<family>[A-Z]+)[\d-]+(?P<features>[a-z]*)(_.*?)??(_v(?P<version>\d+))?(_Promo)?")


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
