"""`network_tier: best`: when it counts, which offers it prefers, and what the user is told."""

from collections.abc import Iterable
from dataclasses import replace

from skystack.clouds import registry
from skystack.clouds.features import FastNetwork
from skystack.clouds.machines import Machines, Offer
from skystack.clouds.model import Speed
from skystack.task.model import Resources

BEST = "best"
# What a faster network may cost, as a multiple of a slower offer's price. It rules out twice the size.
MAX_PRICE_RATIO = 1.6


def is_wanted(resources: Resources, count: int) -> bool:
    """Whether the task asks for the fastest network between its nodes, for which one node has no use."""
    return resources.network_tier == BEST and count > 1


def tier(machines: Machines, resources: Resources, *, is_declared: bool) -> str | None:
    """Returns the network tier for `machines`, which have their new count and their previous tier."""
    if is_wanted(resources, machines.count):
        return BEST if registry.load(machines.cloud).feature(FastNetwork).changes_machines(machines) else None
    # A cluster that shrinks to its head keeps that head.
    is_kept = resources.network_tier == BEST or not (resources.network_tier or is_declared)
    return machines.network_tier if is_kept else None


def speed(offer: Offer, resources: Resources, count: int) -> Speed:
    """Returns the speed by which an offer is ranked. If the task does not ask for one, all offers count as fastest."""
    if not is_wanted(resources, count):
        return Speed.RDMA
    machines = replace(Machines.of(offer, count), disk_size=resources.disk_size)
    return registry.load(offer.cloud).feature(FastNetwork).fabric(machines).speed


def price_bands(offers: Iterable[Offer]) -> dict[float, float]:
    """Maps each price to the lowest of those that count as about the same. Speed decides only within such a band."""
    bands: dict[float, float] = {}
    lowest = None
    for price in sorted({offer.price for offer in offers}):
        bands[price] = lowest = price if lowest is None or price > lowest * MAX_PRICE_RATIO else lowest
    return bands


def warning(machines: Machines, resources: Resources) -> str | None:
    """Returns a warning if these machines will not get the fastest network."""
    if not is_wanted(resources, machines.count):
        return None
    caveat = registry.load(machines.cloud).feature(FastNetwork).fabric(machines).caveat
    return caveat and f"network_tier: best: {caveat}"
