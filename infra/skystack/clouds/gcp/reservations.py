"""Finds the reservations that a cluster's nodes may take."""

from collections.abc import Collection, Sequence

from skystack.clouds.common.http import Json
from skystack.clouds.gcp import compute, hardware, identity, settings
from skystack.clouds.machines import Machines, Offer
from skystack.errors import CloudError


def ready(project: str, regions: Collection[str]) -> list[Json]:
    return [item for item in compute.everywhere(project, "reservations", "", regions) if item.get("status") == "READY"]


def size(reservation: Json) -> int:
    return int(reservation.get("specificReservation", {}).get("count", 0))


def room(reservation: Json) -> int:
    """Returns how many of its machines are not in use."""
    return size(reservation) - int(reservation.get("specificReservation", {}).get("inUseCount", 0))


def open_ones(project: str, regions: Collection[str]) -> list[Json]:
    """Returns the reservations that a matching instance takes without asking."""
    return [item for item in ready(project, regions) if not item.get("specificReservationRequired")]


def named(project: str, names: Sequence[str], regions: Collection[str]) -> list[Json]:
    """Returns the ready reservations with these names. Each gets a `target`, by which an instance asks for it."""
    matches = filter(None, map(settings.RESERVATION.fullmatch, names))
    wanted = {(match[1] or project, match[2]) for match in matches}
    return [
        item | {"target": item["name"] if holder == project else f"projects/{holder}/reservations/{item['name']}"}
        for holder in sorted({holder for holder, _ in wanted})
        for item in ready(holder, regions)
        if (holder, item["name"]) in wanted
    ]


def fits(reservation: Json, zone: str | None, instance_type: str, gpu: str | None, gpu_count: float) -> bool:
    """Returns whether a reservation is for such machines. `gpu` is one to attach, and not a built-in one."""
    held = reservation.get("specificReservation", {}).get("instanceProperties", {})
    gpus = [
        (compute.last(one["acceleratorType"]), one["acceleratorCount"]) for one in held.get("guestAccelerators", ())
    ]
    has_gpus = hardware.series(instance_type) != "n1" or gpus == ([(gpu, gpu_count)] if gpu else [])
    return (compute.last(reservation["zone"]), held.get("machineType")) == (zone, instance_type) and has_gpus


def covered(offers: Sequence[Offer], count: int) -> Collection[Offer]:
    """Returns the offers that a reservation covers for `count` nodes. Makes no call unless the config file asks."""
    given = settings.SECTION.current()
    names, takes_open = given.get("specific_reservations"), given.get("prioritize_reservations")
    if not (names or takes_open):
        return ()
    regions = {offer.region or "" for offer in offers}
    try:
        project = identity.project()
        usable = named(project, (names or "").split(","), regions)
        if takes_open:
            usable += open_ones(project, regions)
    except CloudError:
        # An attempt will say what is wrong.
        return ()

    def is_covered(machines: Machines) -> bool:
        needs = machines.zone, machines.instance_type, hardware.attached_gpu(machines), machines.gpu_count
        return not machines.use_spot and any(fits(item, *needs) and room(item) >= count for item in usable)

    return {offer for offer in offers if is_covered(Machines.of(offer, 1))}
