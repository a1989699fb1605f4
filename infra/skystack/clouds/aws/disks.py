"""A node's root volume. Every tier is gp3, so that a change of tier needs no new node."""

from dataclasses import dataclass

from skystack.clouds.machines import Machines

DEFAULT_SIZE, MAX_SIZE = 256, 16384
# IOPS and MiB/s. The first is what gp3 gives without a surcharge.
TIERS = {"low": (3000, 125), "medium": (3500, 218), "high": (7000, 437), "ultra": (16000, 1000), "best": (16000, 1000)}
IOPS_PER_GB = 500
# List prices of us-east-1 in USD a month. Other regions charge up to about twice as much.
PER_GB, PER_IOPS, PER_MIB_S = 0.08, 0.005, 0.04
HOURS_A_MONTH = 730


@dataclass(frozen=True)
class Disk:
    size: int
    iops: int
    throughput: int

    @classmethod
    def of(cls, machines: Machines) -> "Disk":
        size = machines.disk_size or DEFAULT_SIZE
        iops, throughput = TIERS[machines.disk_tier or "medium"]
        iops = min(iops, max(size * IOPS_PER_GB, TIERS["low"][0]))
        return cls(size, iops, min(throughput, iops // 4))

    @property
    def price(self) -> float:
        """In USD an hour."""
        free_iops, free_throughput = TIERS["low"]
        speed = (self.iops - free_iops) * PER_IOPS + (self.throughput - free_throughput) * PER_MIB_S
        return (self.size * PER_GB + speed) / HOURS_A_MONTH
