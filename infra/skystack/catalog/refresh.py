"""Fetches prices during a launch, if they are stale or missing and the network allows."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from skystack.catalog import source
from skystack.system import home
from skystack.system.reporting import Reporter

STALE_AFTER = 7 * 86400
# So that launches without a network do not each wait for one.
RETRY_AFTER = 3600


def is_due(now: float, fetched: float | None, tried: float | None) -> bool:
    """Whether to fetch prices now. A time far in the future comes from a wrong clock, and does not delay that."""
    is_fresh = fetched is not None and abs(now - fetched) < STALE_AFTER
    return not is_fresh and (tried is None or abs(now - tried) >= RETRY_AFTER)


def refresh_if_stale(clouds: Sequence[str], reporter: Reporter) -> None:
    """Fetches the prices of these clouds where that is due. A failure is reported, and the old prices are used."""
    if source.named():
        return
    for cloud in clouds:
        prices = source.price_list(cloud) if source.is_published(cloud) else None
        if prices and is_due(time.time(), prices.as_of if prices.kind == "imported" else None, _last_attempt(cloud)):
            _refresh(cloud, reporter)


def _refresh(cloud: str, reporter: Reporter) -> None:
    # Imported here, since the HTTP client takes longer to load than the catalog.
    from skystack.catalog.update import Timeouts, update

    try:
        result = update(cloud, Timeouts(silence=3, deadline=20), reporter)
        if result.outcome == "updated":
            return
        problem = result.detail if result.outcome == "kept" else "`skystack catalog update` says why."
    except OSError as error:
        problem = f"{error}."
    reporter.note(f"The prices of {cloud} were not refreshed, so older ones are used. {problem}")
    with suppress(OSError):
        home.folder("catalog")
        _attempt_file(cloud).touch()


def _attempt_file(cloud: str) -> Path:
    return source.imported(cloud).with_name(f".{cloud}.tried")


def _last_attempt(cloud: str) -> float | None:
    try:
        return _attempt_file(cloud).stat().st_mtime
    except OSError:
        return None
