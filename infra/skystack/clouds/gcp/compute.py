"""What is particular to Compute Engine's API: links, listings across zones, and operations."""

import time
from collections.abc import Collection

from skystack.clouds.common.http import ApiError, Json
from skystack.clouds.gcp.api import COMPUTE
from skystack.errors import CloudError


def path_of(link: str) -> str:
    """As `projects/P/zones/Z/instances/N`, which is also Pulumi's id for the thing."""
    return link[link.index("projects/") :]


def last(link: str) -> str:
    return link.rpartition("/")[2]


def region_of(place: str) -> str:
    """Of a zone or a region, by name or link."""
    return "-".join(last(place).split("-")[:2])


def everywhere(project: str, collection: str, wanted: str, regions: Collection[str] = ()) -> list[Json]:
    """One listing for all zones. Fails if Google could not ask one in these regions, or without regions in any."""
    found: list[Json] = []
    missed: list[str] = []
    is_partial = False
    for page in COMPUTE.pages(f"projects/{project}/aggregated/{collection}", **({"filter": wanted} if wanted else {})):
        missed += page.get("unreachables", ())
        is_partial |= _is_partial(page)
        for place, part in page.get("items", {}).items():
            found += part.get(collection, ())
            missed += [place] * _is_partial(part)
    if is_partial and not missed:
        raise CloudError(f"GCP could not list all the {collection} of {project}.")
    if missed := sorted({last(place) for place in missed if not regions or region_of(place) in regions}):
        raise CloudError(f"GCP could not list the {collection} of {', '.join(missed)}.")
    return found


def _is_partial(listing: Json) -> bool:
    return listing.get("warning", {}).get("code") in ("UNREACHABLE", "PARTIAL_SUCCESS")


def is_done(operation: Json) -> bool:
    """Asks for its present state, and raises if it has failed."""
    if operation["status"] != "DONE":
        operation = COMPUTE.call("GET", path_of(operation["selfLink"]))
    if errors := operation.get("error", {}).get("errors"):
        causes = "; ".join(f"{error.get('code')}: {error.get('message')}" for error in errors)
        what = f"{operation['operationType']} {last(operation['targetLink'])}"
        status = operation.get("httpErrorStatusCode", 0)
        raise ApiError(f"GCP failed to {what}: {causes}", status, errors[0].get("code", ""))
    return bool(operation["status"] == "DONE")


def finish(operation: Json, patience: float = 900) -> None:
    deadline, pause = time.monotonic() + patience, 0.1
    while not is_done(operation):
        if time.monotonic() > deadline:
            raise CloudError(f"GCP has not finished {operation['name']} within {patience:g} s.")
        time.sleep(pause)
        pause = min(pause * 2, 2)
