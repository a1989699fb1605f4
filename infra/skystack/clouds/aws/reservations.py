"""Finds the capacity reservations that a cluster's nodes may take."""

from collections.abc import Collection, Sequence

from skystack.clouds.aws import settings, tags
from skystack.clouds.aws.api import Json, Service
from skystack.clouds.machines import Offer
from skystack.errors import CloudError
from skystack.system.parallel import in_parallel


def active(region: str) -> list[Json]:
    wanted = tags.filters({"state": "active"})
    listed = Service("ec2", region).listing("describe_capacity_reservations", "CapacityReservations", Filters=wanted)
    return [item for item in listed if item["InstancePlatform"] == "Linux/UNIX"]


def fits(reservation: Json, instance_type: str, zone: str | None) -> bool:
    zones = reservation.get("AvailabilityZone"), reservation.get("AvailabilityZoneId")
    return reservation["InstanceType"] == instance_type and zone in zones


def covered(offers: Sequence[Offer], count: int) -> Collection[Offer]:
    """Returns the offers that a reservation covers for `count` nodes. Makes no call unless the config file asks."""
    given = settings.SECTION.current()
    named, takes_open = given.get("specific_reservations"), given.get("prioritize_reservations")
    if not (named or takes_open):
        return ()

    def usable(region: str) -> list[Json]:
        try:
            listed = [item for item in active(region) if item["AvailableInstanceCount"] >= count]
        except CloudError:
            # An attempt in that region will say what is wrong with it.
            return []
        return [
            item
            for item in listed
            if item["CapacityReservationId"] in (named or "").split(",")
            or (takes_open and item.get("InstanceMatchCriteria") == "open")
        ]

    regions = {offer.region for offer in offers if offer.region and not offer.use_spot}
    by_region = dict(zip(regions, in_parallel(usable, regions), strict=True))
    return {
        offer
        for offer in offers
        if not offer.use_spot
        and any(fits(item, offer.instance_type, offer.zone) for item in by_region[offer.region or ""])
    }
