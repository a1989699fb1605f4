"""Where a cloud's prices come from: the file that SKYSTACK_CATALOG names, the imported list, or the starter table."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Literal

from skystack.catalog import csv_file
from skystack.catalog.table import Table
from skystack.clouds import registry
from skystack.clouds.features import Prices
from skystack.clouds.prices import Row
from skystack.errors import InputError
from skystack.system import home

Kind = Literal["named", "imported", "starter"]


@dataclass(frozen=True)
class PriceList:
    """Where one cloud's prices are from."""

    cloud: str
    kind: Kind
    path: str
    # Seconds since 1970: when the prices were fetched or, if the file does not say, when it last changed.
    as_of: float


def starter_table(cloud: str) -> Path | None:
    return registry.load(cloud).feature(Prices).starter_table if registry.has(cloud) else None


def is_published(cloud: str) -> bool:
    """Whether the cloud has a public price list to import."""
    return registry.has(cloud) and bool(registry.load(cloud).feature(Prices).columns)


def can_be_completed(prices: PriceList) -> bool:
    """Whether these prices are a starter table that `catalog update` would replace."""
    return prices.kind == "starter" and is_published(prices.cloud)


def published() -> list[str]:
    return list(filter(is_published, registry.loadable()))


def named() -> Path | None:
    name = os.environ.get("SKYSTACK_CATALOG")
    return Path(os.path.expanduser(name)) if name else None


def imported(cloud: str) -> Path:
    return home.location() / "catalog" / f"{cloud}.csv"


def clouds() -> list[str]:
    """Lists the clouds that have prices."""
    return table("named", file).clouds if (file := named()) else list(filter(starter_table, registry.loadable()))


def rows(cloud: str) -> list[Row]:
    found = _locate(cloud)
    if found is None:
        return []
    try:
        return table(*found).rows(cloud)
    except InputError as error:
        if found[0] != "imported":
            raise
        raise InputError(f"{error} `skystack catalog update {cloud} --force` replaces the file.") from None


def price_lists(*names: str) -> list[PriceList]:
    """Returns where the prices of these clouds, or of all, are from, and how old they are."""
    return [prices for name in names or clouds() if (prices := price_list(name.lower()))]


def price_list(cloud: str) -> PriceList | None:
    found = _locate(cloud)
    if found is None:
        return None
    kind, file = found
    return PriceList(cloud, kind, str(file), moment(table(kind, file).notes.get("date")) or file.stat().st_mtime)


def moment(text: str | None) -> float | None:
    try:
        date = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def gpu_names() -> set[str]:
    return {row.shape.gpu for cloud in clouds() for row in rows(cloud) if row.shape.gpu}


def main_regions(cloud: str) -> Sequence[str]:
    return registry.load(cloud).feature(Prices).main_regions if registry.has(cloud) else ()


def _locate(cloud: str) -> tuple[Kind, Path] | None:
    if file := named():
        return "named", file
    if imported(cloud).exists():
        return "imported", imported(cloud)
    return ("starter", file) if (file := starter_table(cloud)) else None


def table(kind: Kind, file: Path) -> Table:
    try:
        stat = file.stat()
    except OSError as error:
        lead = "SKYSTACK_CATALOG: " if kind == "named" else ""
        raise InputError(f"{lead}{file}: cannot be read: {error.strerror}.") from error
    return _read(file, (stat.st_ino, stat.st_size, stat.st_ctime_ns))


@lru_cache(maxsize=4)
def _read(file: Path, _version: object) -> Table:
    return Table(csv_file.read(file), str(file))
