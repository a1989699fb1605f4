"""GCP's defaults and limits, applied before anything is made."""

from dataclasses import replace
from typing import NoReturn

from skystack.clouds import cluster_tags, config
from skystack.clouds.gcp import disks, images, series, settings
from skystack.clouds.machines import Machines
from skystack.errors import InputError
from skystack.task.model import Resources

# Google allows 64 labels, and skystack and Pulumi keep some for themselves.
MOST_LABELS = 56
RESERVED = (cluster_tags.PREFIX, "goog-")
LONGEST_DAYS = 120


def shape(machines: Machines, resources: Resources) -> Machines:
    def refuse(field: str, problem: str) -> NoReturn:
        raise InputError(f"{resources.places.get(field, field)}: {problem}")

    if series.of(machines.instance_type) == "n1" and machines.accelerator and not series.attached_gpu(machines):
        refuse("accelerator", f"an N1 host takes {', '.join(series.ATTACHED)}, and not {machines.gpu_name}.")
    if machines.image and not images.PATH.fullmatch(machines.image):
        forms = "projects/PROJECT/global/images/NAME, or .../images/family/NAME"
        refuse("image_id", f'"{machines.image}" is no image of gcp. Write {forms}, or leave it out for Ubuntu.')
    size = machines.disk_size or disks.DEFAULT_SIZE
    if not disks.SMALLEST <= size <= disks.LARGEST:
        refuse("disk_size", f"a disk on gcp has {disks.SMALLEST} to {disks.LARGEST} GB.")
    if (machines.ttl or 0) > LONGEST_DAYS * 86400:
        refuse("ttl", f"a lifetime on gcp is at most {LONGEST_DAYS} days.")
    if len(machines.labels) > MOST_LABELS:
        refuse("labels", f"gcp takes at most {MOST_LABELS}.")
    for key, _, value in (label.partition("=") for label in machines.labels):
        if key.startswith(RESERVED):
            refuse("labels", f"the key {key} is reserved: none may start with {' or '.join(RESERVED)}.")
        if not (key[0].isalpha() and _fits_label(key) and _fits_label(value)):
            rule = "at most 63 lower-case letters, digits, _ and -, and a key starts with a letter"
            refuse("labels", f'gcp does not take "{key}: {value}". A key or a value has {rule}.')
    return replace(machines, disk_size=size, settings=_with_account(machines))


def _fits_label(text: str) -> bool:
    """Letters of any script will do."""
    is_plain = all(letter.isalnum() or letter in "_-" for letter in text)
    return is_plain and text == text.lower() and len(text) <= 63 and len(text.encode()) <= 128


def _with_account(machines: Machines) -> tuple[str, ...]:
    others = [pair for pair in machines.settings if not pair.startswith(settings.ACCOUNT + "=")]
    identity = machines.setting(config.IDENTITY)
    if identity is None or identity == config.UPLOAD:
        return tuple(others)
    if not settings.EMAIL.fullmatch(identity):
        raise InputError(
            f'{config.path()}: gcp.remote_identity: "{identity}" is not a service account\'s email address.'
        )
    return tuple(sorted([*others, f"{settings.ACCOUNT}={identity}"]))
