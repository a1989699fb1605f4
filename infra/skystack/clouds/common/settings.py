"""Readers for the config keys that say who may reach a cloud's VMs, and how."""

import ipaddress
from collections.abc import Mapping

from skystack.task.document import Value

EVERYWHERE = "0.0.0.0/0"


def ranges(value: Value) -> str:
    found = set()
    for item in value.one_or_more():
        try:
            found.add(str(ipaddress.IPv4Network(item.text().strip())))
        except ValueError as error:
            item.fail(f"expected an IPv4 address or range such as 203.0.113.0/24: {error}.")
    return ",".join(sorted(found)) or value.fail("needs at least one range.")


def line(value: Value) -> str:
    text = value.text().strip()
    if len(text.splitlines()) != 1:
        value.fail("must be one line of text.")
    if odd := next((mark for mark in text if not mark.isprintable()), None):
        value.fail(f"holds the invisible character U+{ord(odd):04X}. Type it anew.")
    return text


def proxies(value: Value) -> Mapping[str, str | None]:
    """By region. The empty name stands for all of them."""
    if not value.is_map:
        return {"": line(value)}
    return {region.lower(): None if item.is_null else line(item) for region, item in value.entries().items()}
