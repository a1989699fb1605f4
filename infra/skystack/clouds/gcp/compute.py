"""What is particular to Compute Engine's API: links, listings across zones, and operations."""

import time
from collections.abc import Collection

from skystack.clouds.common.http import ApiError, Json
from skystack.clouds.gcp.api import COMPUTE
from skystack.errors import CloudError


def path_of(link: str) -> str:
    """Returns a link's path, as in `projects/P/zones/Z/instances/N`. That is also Pulumi's id for the resource."""
    return link[link.index("projects/") :]


def last(link: str) -> str:
    """Returns the name at the end of a link or path."""
    return link.rpartition("/")[2]


def region_of(place: str) -> str:
    """Returns the region of a zone or a region, given by name or link."""
    return "-".join(last(place).split("-")[:2])


def everywhere(project: str, collection: str, wanted: str, regions: Collection[str] = ()) -> list[Json]:
    """Lists a collection in all zones with one request. `wanted` is a filter, or empty.

    Raises CloudError if Google could not reach a zone in `regions`, or in any region if none is given.
    """
    found: list[Json] = []
    missed: list[str] = []
    is_partial = False
    for page in COMPUTE.pages(f"projects/{project}/aggregated/{collection}", **({"filter": wanted} if wanted else {})):
        missed += page.get("unreachables", ())
        is_partial |= _is_partial(page)
        for place, part in page.get("items", {}).items():
            found += part.get(collection, ())
            if _is_partial(part):
                missed.append(place)
    if is_partial and not missed:
        raise CloudError(f"GCP could not list all the {collection} of {project}.")
    if missed := sorted({last(place) for place in missed if not regions or region_of(place) in regions}):
        raise CloudError(f"GCP could not list the {collection} of {', '.join(missed)}.")
    return found


def _is_partial(listing: Json) -> bool:
    return listing.get("warning", {}).get("code") in ("UNREACHABLE", "PARTIAL_SUCCESS")


def is_done(operation: Json) -> bool:
    """Fetches an operation's state and returns whether it has ended. Raises ApiError if it has failed."""
    if operation["status"] != "DONE":
        operation = COMPUTE.call("GET", path_of(operation["selfLink"]))
    if errors := operation.get("error", {}).get("errors"):
        causes = "; ".join(f"{error.get('code')}: {error.get('message')}" for error in errors)
        what = f"{operation['operationType']} {last(operation['targetLink'])}"
        status = operation.get("httpErrorStatusCode", 0)
        raise ApiError(f"GCP failed to {what}: {causes}", status, errors[0].get("code", ""))
    return bool(operation["status"] == "DONE")


def finish(operation: Json, timeout: float = 900) -> None:
    """Waits for an operation to succeed."""
    deadline, pause = time.monotonic() + timeout, 0.1
    while not is_done(operation):
        if time.monotonic() > deadline:
            raise CloudError(f"GCP has not finished {operation['name']} within {timeout:g} s.")
        time.sleep(pause)
        pause = min(pause * 2, 2)
