"""Lengths of time and moments, as people write and read them."""

import math
import re
import time

UNITS = {"w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}
LONGEST = 3650 * UNITS["d"]
AMOUNT = r"(?:\d{1,15}(?:\.\d{0,15})?|\.\d{1,15})"


def parse(text: str) -> int | None:
    """Returns the seconds, rounded up, or None if the text is no duration. A bare number is minutes, as in SkyPilot."""
    text = text.strip().lower()
    if re.fullmatch(AMOUNT, text, re.ASCII):
        text += "m"
    part = rf"({AMOUNT}) *([wdhms]) *"
    if not re.fullmatch(f"(?:{part}){{1,5}}", text, re.ASCII):
        return None
    return math.ceil(round(sum(float(amount) * UNITS[unit] for amount, unit in re.findall(part, text)), 3))


def exact(seconds: float) -> str:
    """Formats seconds as `parse` reads them, such as 1h30m."""
    rest, text = round(seconds), ""
    for unit in "dhms":
        count, rest = divmod(rest, UNITS[unit])
        text += f"{count}{unit}" if count else ""
    return text or "0m"


def rough(seconds: float) -> str:
    """Formats seconds in one unit, rounded down, such as 3h."""
    for unit in "dhm":
        if seconds >= 2 * UNITS[unit]:
            return f"{int(seconds // UNITS[unit])}{unit}"
    return f"{max(int(seconds), 0)}s"


def moment(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(timestamp))
