"""AWS's defaults and limits, applied before anything is made."""

import re
from dataclasses import replace
from typing import NoReturn

from skystack.clouds import cluster_tags
from skystack.clouds.aws import disks
from skystack.clouds.machines import Machines
from skystack.errors import InputError
from skystack.task.model import Resources

# AWS allows 50 tags, and skystack keeps some for itself.
MOST_LABELS = 40


def shape(machines: Machines, resources: Resources) -> Machines:
    def refuse(field: str, problem: str) -> NoReturn:
        raise InputError(f"{resources.places.get(field, field)}: {problem}")

    if machines.image and not re.fullmatch(r"ami-[0-9a-f]{8,17}", machines.image):
        refuse("image_id", f'"{machines.image}" is no AMI id. Give one, or leave it out for the current Ubuntu.')
    if "" in (resources.image_id or {}) and not (resources.region or resources.zone):
        refuse("image_id", "an AMI is in one region. Name that in infra, or write image_id as a map by region.")
    if (machines.disk_size or 0) > disks.LARGEST:
        refuse("disk_size", f"a disk on aws has at most {disks.LARGEST} GB.")
    if len(machines.labels) > MOST_LABELS:
        refuse("labels", f"aws takes at most {MOST_LABELS}.")
    for key, _, value in (label.partition("=") for label in machines.labels):
        if key.lower().startswith(("aws:", cluster_tags.PREFIX)):
            refuse("labels", f"the key {key} is reserved: none may start with aws: or {cluster_tags.PREFIX}.")
        if len(key) > 128 or len(value) > 256:
            refuse("labels", f"{key[:128]} is too long. A key has at most 128 characters, and a value 256.")
    return replace(machines, disk_size=machines.disk_size or disks.DEFAULT_SIZE)
