"""A node's OS disk. Azure has no faster kind for one than Premium SSD, whose speed grows with its size."""

from skystack.clouds.azure import instance_types
from skystack.clouds.machines import Machines

DEFAULT_SIZE, MAX_SIZE = 256, 4095
PREMIUM, STANDARD = "Premium_LRS", "StandardSSD_LRS"
# List prices of eastus in USD a month, by the size in GB that a disk is billed as.
PRICES = {
    PREMIUM: {32: 5.28, 64: 10.21, 128: 19.71, 256: 38.02, 512: 73.22, 1024: 135.17, 2048: 259.05, 4096: 495.57},
    STANDARD: {32: 2.4, 64: 4.8, 128: 9.6, 256: 19.2, 512: 38.4, 1024: 76.8, 2048: 153.6, 4096: 307.2},
}
HOURS_A_MONTH = 730


def kind(machines: Machines) -> str:
    return (
        PREMIUM
        if machines.disk_tier != "low" and instance_types.takes_premium_disks(machines.instance_type)
        else STANDARD
    )


def price(machines: Machines) -> float:
    """Returns the disk's price in USD an hour."""
    size = machines.disk_size or DEFAULT_SIZE
    return next(monthly for billed, monthly in PRICES[kind(machines)].items() if size <= billed) / HOURS_A_MONTH
