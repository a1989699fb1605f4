"""The small languages inside `resources`: sizes, counts, ports, durations and accelerators."""

import re

from skystack.system import durations
from skystack.task.document import Value
from skystack.task.model import Accelerator, LocalDisk, Quantity

AMOUNT = r"(\d{1,15}\.?\d*|\.\d+)"
SIZE = re.compile(AMOUNT + r"\s*(?:([kmgtp])(?:b|ib?))?\s*([+x]?)", re.IGNORECASE | re.ASCII)
IN_GB = {"k": 2**-20, "m": 2**-10, "g": 1, "t": 2**10, "p": 2**20}


def cpus(value: Value) -> Quantity:
    match = re.fullmatch(AMOUNT + r"\s*(\+?)", value.text().strip(), re.ASCII)
    if not match or not float(match[1]):
        value.fail(f'expected a count above 0, such as 4 or 4+, found "{value.text()}".')
    return Quantity(float(match[1]), match[2])


def _size(value: Value, rules: str, examples: str) -> Quantity:
    match = SIZE.fullmatch(value.text().strip())
    if not match or not float(match[1]) or match[3].lower() not in rules:
        value.fail(f'expected a size above 0, such as {examples}, found "{value.text()}".')
    return Quantity(float(match[1]) * IN_GB[(match[2] or "g").lower()], match[3].lower())


def memory(value: Value) -> Quantity:
    return _size(value, "+x", "16, 16+, 512MB or 4x")


def whole_gb(value: Value) -> int:
    size = _size(value, "", "256, 512GB or 1TB").value
    if size != int(size):
        value.fail(f"{value.text()} is not a whole number of GB.")
    return int(size)


def local_disk(value: Value) -> LocalDisk:
    first, colon, size = value.text().strip().partition(":")
    if not colon:
        first, size = ("nvme", first) if first[:1].isdigit() else (first, "100+")
    return LocalDisk(value.with_text(first).choice(["nvme", "ssd"]), _size(value.with_text(size), "+", "100+"))


def seconds(value: Value) -> int:
    if (found := durations.parse(value.text())) is None:
        value.fail(f'expected minutes, or a time such as 90s, 45m, 1h30m, 2d or 1w, found "{value.text()}".')
    return found if found <= durations.LONGEST else value.fail("is longer than ten years.")


def minutes(value: Value) -> float:
    return round(seconds(value) / 60, 4)


def lifetime(value: Value) -> int:
    return seconds(value) or value.fail("a lifetime must be above 0. Leave it out for none.")


def ports(value: Value) -> tuple[str, ...] | None:
    """Reads ports and ranges, and returns them sorted and merged."""
    spans = []
    for item in value.one_or_more():
        for part in item.text().split(","):
            first, dash, last = part.partition("-")
            low, high = (item.with_text(end).integer(1, 65535) for end in (first, last if dash else first))
            if low > high:
                item.fail(f"the range {part.strip()} runs backwards.")
            spans.append((low, high))
    merged: list[tuple[int, int]] = []
    for low, high in sorted(spans):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return tuple(str(low) if low == high else f"{low}-{high}" for low, high in merged) or None


def accelerators(value: Value) -> list[Accelerator]:
    """Reads a single accelerator, a list to try in order, or a map to choose from."""
    if not value.is_map:
        return [_accelerator(item) for item in value.one_or_more()]
    return [
        _accelerator(count.with_text(name if count.is_null else f"{name}:{count.text()}"))
        for name, count in value.entries().items()
    ]


def _accelerator(value: Value) -> Accelerator:
    parts = [part.strip() for part in value.text().split(":")]
    sized = [n for n, part in enumerate(parts[:2]) if (m := SIZE.fullmatch(part)) and m[2]]
    length = sized[0] + 1 if sized else 1
    if not parts[0] or len(parts) > length + 1:
        value.fail(f'expected NAME, NAME:COUNT or a memory size such as 80GB+, found "{value.text()}".')
    count = value.with_text(parts[length]).number(positive=True) if len(parts) > length else 1
    if not sized:
        return Accelerator(parts[0], count)
    size = _size(value.with_text(parts[length - 1]), "+", "80GB or 80GB+")
    return Accelerator(":".join(parts[:length]), count, size, parts[0].lower() if length == 2 else None)
