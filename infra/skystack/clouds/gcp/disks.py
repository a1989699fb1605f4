"""A node's boot disk: its type by series and tier, and its price."""

from dataclasses import dataclass

from skystack.clouds.gcp import instance_types
from skystack.clouds.machines import Machines

DEFAULT_SIZE, MIN_SIZE, MAX_SIZE = 256, 10, 65536
STANDARD, BALANCED, SSD, HYPERDISK = "pd-standard", "pd-balanced", "pd-ssd", "hyperdisk-balanced"
# The types for the tiers low, medium and above, by series or by series and kind. Every newer one takes only Hyperdisk.
TYPES = {
    **dict.fromkeys("a2 c2 c2d e2 f1 g1 m1 m2 n1 n2 n2d t2a t2d".split(), (STANDARD, BALANCED, SSD)),
    **dict.fromkeys("a2-ultragpu a3 c3 c3d g2 m3 z3".split(), (BALANCED, BALANCED, SSD)),
    "h3": (BALANCED,) * 3,
    "a3-ultragpu": (HYPERDISK,) * 3,
}
# A Hyperdisk's IOPS and MiB/s. The first is what it gives without a surcharge.
SPEEDS = {"low": (3000, 140), "medium": (3500, 218), "high": (7000, 437), "ultra": (16000, 1000), "best": (16000, 1000)}
IOPS_PER_GB = 500
# List prices of us-central1 in USD a month.
PER_GB = {STANDARD: 0.04, BALANCED: 0.10, SSD: 0.17, HYPERDISK: 0.08}
PER_IOPS, PER_MIB_S = 0.005, 0.04
HOURS_A_MONTH = 730


@dataclass(frozen=True)
class Disk:
    size: int
    kind: str
    # Only a Hyperdisk has these.
    iops: int | None = None
    throughput: int | None = None

    @classmethod
    def of(cls, machines: Machines) -> "Disk":
        name, size, tier = machines.instance_type, machines.disk_size or DEFAULT_SIZE, machines.disk_tier or "medium"
        kinds = TYPES.get("-".join(name.split("-")[:2])) or TYPES.get(instance_types.series(name))
        kind = kinds[{"low": 0, "medium": 1}.get(tier, 2)] if kinds and not name.endswith("-metal") else HYPERDISK
        if kind != HYPERDISK:
            return cls(size, kind)
        iops, throughput = SPEEDS[tier]
        return cls(size, kind, min(iops, size * IOPS_PER_GB), throughput)

    @property
    def price(self) -> float:
        """In USD an hour."""
        free_iops, free_throughput = SPEEDS["low"]
        iops, throughput = (self.iops or free_iops) - free_iops, (self.throughput or free_throughput) - free_throughput
        return (self.size * PER_GB[self.kind] + iops * PER_IOPS + throughput * PER_MIB_S) / HOURS_A_MONTH
