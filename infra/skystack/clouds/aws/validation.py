"""AWS's defaults and limits, applied before anything is made."""

import re
from dataclasses import replace

from skystack.clouds.aws import fast_network, hardware
from skystack.clouds.common.validation import Validator
from skystack.clouds.features import Access
from skystack.clouds.machines import Machines
from skystack.task.model import Resources

# AWS allows 50 tags, and skystack keeps some for itself.
MAX_LABELS = 40


def shape(machines: Machines, resources: Resources) -> Machines:
    check = Validator(machines, resources)
    if machines.image and not re.fullmatch(r"ami-[0-9a-f]{8,17}", machines.image):
        check.refuse("image_id", f'"{machines.image}" is no AMI id. Give one, or leave it out for the current Ubuntu.')
    if "" in (resources.image_id or {}) and not (resources.region or resources.zone):
        check.refuse("image_id", "an AMI is in one region. Name that in infra, or write image_id as a map by region.")
    size = check.disk_size(default=hardware.DEFAULT_DISK_SIZE, largest=hardware.MAX_DISK_SIZE)
    check.labels(most=MAX_LABELS, reserved=["aws:"], lengths=(128, 256))
    return replace(machines, disk_size=size)


class AwsAccess(Access):
    def grants_for_autostop(self, machines: Machines, *, is_down: bool) -> bool:
        if machines.ttl:
            return not is_down
        return is_down and bool(machines.network_tier) and fast_network.needs_elastic_addresses(machines)
