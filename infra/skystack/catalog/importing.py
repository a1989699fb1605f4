"""SkyPilot's public price list of a cloud, checked and turned into rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from skystack.catalog import csv_file, matching
from skystack.clouds import registry
from skystack.clouds.features import Prices
from skystack.clouds.prices import Record, Row, Shape
from skystack.errors import InputError

# The columns that are read if a list has them.
OPTIONAL = ("GpuInfo",)
# A list that lost more than this share of its machines and regions is more likely broken than true.
MAX_LOSS = 0.5


def convert(cloud: str, data: bytes, origin: str) -> list[Row]:
    """Turns a downloaded price list into rows. Raises InputError if the list cannot be trusted."""
    text = csv_file.decode(data, origin)
    if text.lstrip().startswith("<"):
        raise InputError(f"{origin}: is a web page, not a price list.")
    if not text.endswith("\n"):
        raise InputError(f"{origin}: is cut short: " + ("its last line has no end." if text else "it is empty."))
    importer = registry.load(cloud).feature(Prices)
    records = _Records(csv_file.CsvFile(text, origin, importer.columns), importer.columns)
    try:
        rows = _merged(row for row in importer.convert(records) if _is_for_sale(row))
    except ValueError as error:
        raise InputError(f"{origin}:{records.line}: {error}.") from None
    if not any(row.price for row in rows):
        raise InputError(f"{origin}: lists no prices.")
    return rows


def check_not_shrunk(new: Sequence[Row], old: Sequence[Row], origin: str) -> None:
    # Rows are not counted, since their number depends on how many zones share a spot price.
    now, before = (len({(row.shape.instance_type, row.region) for row in rows}) for rows in (new, old))
    if now < before * (1 - MAX_LOSS):
        raise InputError(
            f"{origin}: lists {now} offers where there were {before}, so it may be broken. "
            "`skystack catalog update --force` takes it anyway."
        )


class _Records:
    """The lines of a price list as records. It remembers the current line's number, for errors."""

    def __init__(self, found: csv_file.CsvFile, columns: Sequence[str]) -> None:
        self._sheet, self.line = found, 0
        self._at = {name: index for name in (*columns, *OPTIONAL) if (index := found.column(name)) is not None}

    def __iter__(self) -> Iterator[Record]:
        width, is_last_read = len(self._sheet.header), len(self._sheet.header) - 1 in self._at.values()
        for number, cells in self._sheet.lines():
            self.line = number
            if csv_file.is_blank(cells):
                continue
            # Some lists leave a comma unquoted in their last column, as in Azure's V1,V2.
            if len(cells) < width or (len(cells) > width and is_last_read):
                raise ValueError(f"has {len(cells)} cells, and the header has {width}")
            yield {name: cells[index].strip() for name, index in self._at.items()}


def _is_for_sale(row: Row) -> bool:
    return bool(row.shape.instance_type and row.region and (row.price or row.spot_price))


def _merged(rows: Iterable[Row]) -> list[Row]:
    """Joins the zones that have the same prices into one row."""
    zones: dict[Row, set[str]] = defaultdict(set)
    for row in rows:
        zones[Row(_with_gpu_memory(row.shape), row.region, (), row.price, row.spot_price)].update(row.zones)
    return [row._replace(zones=tuple(sorted(found))) for row, found in zones.items()]


def _with_gpu_memory(shape: Shape) -> Shape:
    """Fills in the memory of a well-known GPU, which some lists, such as Azure's, do not give."""
    if shape.gpu is None or shape.gpu_memory or not shape.gpu_count:
        return shape
    whole = matching.GPU_MEMORY.get(shape.gpu.upper())
    return shape._replace(gpu_memory=whole and round(whole * min(shape.gpu_count, 1.0), 2))
