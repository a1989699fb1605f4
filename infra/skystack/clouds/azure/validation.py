"""Azure's defaults and limits, applied before anything is made."""

import re
from dataclasses import replace
from typing import NoReturn

from skystack.clouds import cluster_tags
from skystack.clouds.azure import disks, images, settings
from skystack.clouds.machines import Machines
from skystack.errors import InputError
from skystack.task.model import Resources

# Azure allows 50 tags, and skystack keeps some for itself.
MOST_LABELS = 40
RESERVED = ("microsoft", "azure", "windows", cluster_tags.PREFIX)


def shape(machines: Machines, resources: Resources) -> Machines:
    def refuse(field: str, problem: str) -> NoReturn:
        raise InputError(f"{resources.places.get(field, field)}: {problem}")

    if machines.zone:
        refuse("zone", "a zone cannot be chosen on azure. Name only the region.")
    if machines.image and not images.reference(machines.image):
        forms = "PUBLISHER:OFFER:SKU:VERSION, or the id of a managed or gallery image"
        refuse("image_id", f'"{machines.image}" is no image on azure. Give {forms}.')
    if (machines.disk_size or 0) > disks.LARGEST:
        refuse("disk_size", f"a disk on azure has at most {disks.LARGEST} GB.")
    image = machines.image or images.default(machines)
    if machines.disk_size and machines.disk_size < (least := images.size(image)):
        refuse("disk_size", f"a {machines.instance_type} on azure needs at least {least} GB for its image, {image}.")
    if len(machines.labels) > MOST_LABELS:
        refuse("labels", f"azure takes at most {MOST_LABELS}.")
    seen = set()
    for key, _, value in (label.partition("=") for label in machines.labels):
        if key.lower().startswith(RESERVED):
            refuse("labels", f"the key {key} is reserved: none may start with {', '.join(RESERVED)}.")
        if re.search(r"[<>%&\\?/]", key) or not key.isprintable():
            refuse("labels", f"the key {key!r} cannot be used on azure, where none may have < > % & \\ ? or /.")
        if len(key) > 512 or len(value) > 256:
            refuse("labels", f"{key[:128]} is too long. A key has at most 512 characters, and a value 256.")
        if key.lower() in seen:
            refuse("labels", f"{key} is given twice, since azure ignores the case of keys.")
        seen.add(key.lower())
    settings.named_identity(machines)
    # The other tiers are one kind of disk, and a change among them must not replace the node.
    tier = "low" if machines.disk_tier == "low" else None
    return replace(machines, disk_size=machines.disk_size or disks.DEFAULT_SIZE, disk_tier=tier)
