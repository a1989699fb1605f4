"""`catalog update`."""

import time
from dataclasses import dataclass
from typing import Literal, NamedTuple

from skystack.catalog import download, importing, source, stored
from skystack.clouds.prices import Row
from skystack.errors import InputError, SkystackError, did_you_mean
from skystack.system.reporting import SILENT, Reporter


class Patience(NamedTuple):
    """Seconds for each address: without a byte, and in all."""

    silence: float
    deadline: float


PATIENT = Patience(20, 180)


@dataclass(frozen=True)
class CatalogUpdate:
    cloud: str
    # "kept" is a file that the user edited. After "failed", the prices are as they were.
    outcome: Literal["updated", "kept", "failed"]
    detail: str


def update_catalog(*clouds: str, force: bool = False, reporter: Reporter = SILENT) -> list[CatalogUpdate]:
    """Imports SkyPilot's public prices of these clouds, or of all. Needs no credentials.

    `force` replaces a file that was edited, and accepts a list that has shrunk.
    """
    names = list(dict.fromkeys(cloud.lower() for cloud in clouds)) or list(source.PUBLISHED)
    for name in names:
        if name not in source.PUBLISHED:
            hint = did_you_mean(name, source.PUBLISHED) or f" Choose from: {', '.join(source.PUBLISHED)}."
            raise InputError(f"There is no price list of {name} to import.{hint}")
    if file := source.named():
        reporter.warn(f"SKYSTACK_CATALOG names {file}. While it does, imported prices are not used.")
    return [update(name, PATIENT, reporter, force=force) for name in names]


def update(cloud: str, patience: Patience, reporter: Reporter, *, force: bool = False) -> CatalogUpdate:
    file = source.imported(cloud)
    kept = CatalogUpdate(cloud, "kept", f"{file} was edited. `skystack catalog update {cloud} --force` replaces it.")
    if not force and stored.is_edited(cloud):
        return kept
    reporter.step(f"Fetching the prices of {cloud}")
    failures = []
    for url in download.urls(cloud):
        try:
            rows = importing.convert(cloud, download.fetch(url, *patience), url)
            with stored.locked():
                if not force:
                    # The download took a while.
                    if stored.is_edited(cloud):
                        return kept
                    importing.refuse_shrunken(rows, _imported_rows(cloud), url)
                stored.write(cloud, rows, url, time.time())
        except SkystackError as error:
            failures.append(str(error))
            continue
        types, regions = len({row.shape.instance_type for row in rows}), len({row.region for row in rows})
        return CatalogUpdate(cloud, "updated", f"{types} types in {regions} regions, from {url}")
    return CatalogUpdate(cloud, "failed", " ".join(failures))


def _imported_rows(cloud: str) -> list[Row]:
    file = source.imported(cloud)
    return source.table("imported", file).rows(cloud) if file.exists() else []
