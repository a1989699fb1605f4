"""The attempts that a launch has made, and the offers that they rule out."""

from dataclasses import dataclass

from skystack.clouds.machines import Offer
from skystack.clouds.model import LaunchFailure, Placement, Scope


@dataclass(frozen=True)
class Attempt:
    offer: Offer
    setback: LaunchFailure

    def __str__(self) -> str:
        offer, scope = self.offer, self.setback.scope
        # A cause that holds for a whole region is not one zone's.
        zone = None if scope in (Scope.REGION, Scope.QUOTA, Scope.WHOLE_REGION, Scope.CLOUD) else offer.zone
        where = offer.cloud if scope is Scope.CLOUD_QUOTA else Placement(offer.region, zone).within(offer.cloud)
        return f"{where} {offer.instance_type}{' (spot)' * offer.use_spot}: {self.setback.cause}"

    def rules_out(self, other: Offer) -> bool:
        tried = self.offer
        in_cloud = other.cloud == tried.cloud
        in_region = in_cloud and other.region == tried.region
        in_market = in_region and other.use_spot == tried.use_spot
        is_same_type = in_market and other.instance_type == tried.instance_type
        is_as_large = _model(other) == _model(tried) and (other.cpus or 0) >= (tried.cpus or 0)
        match self.setback.scope:
            case Scope.NOTHING:
                return False
            case Scope.ZONE:
                return is_same_type and other.zone == tried.zone
            case Scope.REGION:
                return is_same_type
            case Scope.QUOTA:
                return in_market and is_as_large
            case Scope.CLOUD_QUOTA:
                return in_cloud and other.use_spot == tried.use_spot and is_as_large
            case Scope.WHOLE_ZONE:
                return in_region and other.zone == tried.zone
            case Scope.WHOLE_REGION:
                return in_region
            case Scope.CLOUD:
                return in_cloud
            case Scope.EVERYTHING:
                return True


def _model(offer: Offer) -> str:
    return (offer.accelerator or "").rpartition(":")[0]
