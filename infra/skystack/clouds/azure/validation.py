"""Azure's defaults and limits, applied before anything is made."""

import re
from dataclasses import replace

from skystack.clouds.azure import hardware, settings
from skystack.clouds.common.validation import Validator
from skystack.clouds.features import Access
from skystack.clouds.machines import Machines
from skystack.clouds.model import Exposure
from skystack.task.model import Resources

# Azure allows 50 tags, and skystack keeps some for itself.
MAX_LABELS = 40


def shape(machines: Machines, resources: Resources) -> Machines:
    check = Validator(machines, resources)
    if machines.zone:
        check.refuse("zone", "a zone cannot be chosen on azure. Name only the region.")
    if machines.image and not hardware.image_reference(machines.image):
        forms = "PUBLISHER:OFFER:SKU:VERSION, or the id of a managed or gallery image"
        check.refuse("image_id", f'"{machines.image}" is no image on azure. Give {forms}.')
    size = check.disk_size(default=hardware.DEFAULT_DISK_SIZE, largest=hardware.MAX_DISK_SIZE)
    image = machines.image or hardware.default_image(machines)
    if size < (least := hardware.min_disk_size(image)):
        check.refuse(
            "disk_size", f"a {machines.instance_type} on azure needs at least {least} GB for its image, {image}."
        )
    seen = set()
    for key in check.labels(most=MAX_LABELS, reserved=["microsoft", "azure", "windows"], lengths=(512, 256)):
        if re.search(r"[<>%&\\?/]", key) or not key.isprintable():
            check.refuse("labels", f"the key {key!r} cannot be used on azure, where none may have < > % & \\ ? or /.")
        if key.lower() in seen:
            check.refuse("labels", f"{key} is given twice, since azure ignores the case of keys.")
        seen.add(key.lower())
    settings.named_identity(machines)
    # The other tiers are one kind of disk, and a change among them must not replace the node.
    tier = "low" if machines.disk_tier == "low" else None
    return replace(machines, disk_size=size, disk_tier=tier)


class AzureAccess(Access):
    def exposure(self, machines: Machines) -> Exposure | None:
        found = super().exposure(machines)
        own = "its own, which may deallocate and delete its VMs"
        return found._replace(identity=found.identity or own) if found else None
