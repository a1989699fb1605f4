"""The offers of a cloud whose prices are in the catalog."""

from collections.abc import Sequence
from dataclasses import replace

from skystack.catalog import filters, matching, no_match, source
from skystack.catalog.filters import IsZoneName, NoMatch
from skystack.clouds.base import Cloud
from skystack.clouds.features import Prices
from skystack.clouds.machines import Offer
from skystack.clouds.prices import Row, Shape
from skystack.task.model import Resources


def search_catalog(cloud: Cloud, resources: Resources) -> tuple[list[Offer], list[str]]:
    """Returns the offers, cheapest first, or if there are none, the lines that say why."""
    found = _search(cloud, resources)
    if isinstance(found, list):
        return found, []
    return [], [found, *starter_hint(cloud.name)]


def starter_hint(*clouds: str) -> list[str]:
    """Returns a line of advice if any of these clouds has only its starter table, and a fuller list to import."""
    names = ", ".join(prices.cloud for prices in source.price_lists(*clouds) if source.can_be_completed(prices))
    hint = f"The prices of {names} are from a small starter table. Fetch them all with `skystack catalog update`."
    return [hint] if names else []


def _search(cloud: Cloud, resources: Resources) -> list[Offer] | str:
    rows = source.rows(cloud.name)
    if not rows:
        prices = source.price_list(cloud.name)
        return f"{prices.path if prices else 'The catalog'} lists no offers of {cloud.name}."
    wanted = resources.accelerator
    if wanted and not wanted.memory and wanted.name.upper() not in {(row.shape.gpu or "").upper() for row in rows}:
        # Against every cloud's names, so that a short name means one GPU wherever the task goes.
        names = source.gpu_names()
        meant = matching.matching_gpu_names(wanted.name, names)
        if len(meant) != 1:
            return no_match.with_location(resources, "accelerator", no_match.unknown_gpu(wanted.name, names))
        resources = replace(resources, accelerator=replace(wanted, name=meant[0]))
    kept = filters.filter_rows(rows, resources, cloud)
    if isinstance(kept, NoMatch):
        no_such_place = no_match.unknown_place(cloud.name, rows, resources, cloud.feature(Prices).is_zone_name)
        return no_such_place or no_match.explain(cloud.name, resources, kept)
    return _offers(cloud.name, kept, resources, cloud.feature(Prices).is_zone_name, source.main_regions(cloud.name))


def _offers(
    cloud: str, rows: Sequence[Row], resources: Resources, is_zone_name: IsZoneName, main_regions: Sequence[str]
) -> list[Offer]:
    prices: dict[tuple[Shape, str, str | None], float] = {}
    for row in rows:
        price = filters.price_of(row, resources) or 0.0
        for zone in filters.zones_of(row, resources.zone, is_zone_name):
            # An account's name for a zone may stand for any of the region's, so the highest price is the safe one.
            key = row.shape, row.region, zone
            if price >= prices.get(key, 0):
                prices[key] = price
    region_rank = {region: place for place, region in enumerate(main_regions)}

    def order(entry: tuple[tuple[Shape, str, str | None], float]) -> tuple[float, int, str, str, str]:
        (shape, region, zone), price = entry
        return price, region_rank.get(region, len(region_rank)), region, shape.instance_type, zone or ""

    spot = bool(resources.use_spot)
    return [
        Offer(cloud, region, zone, s.instance_type, spot, price, s.accelerator, s.cpus, s.memory, s.gpu_memory, s.arch)
        for (s, region, zone), price in sorted(prices.items(), key=order)
    ]
