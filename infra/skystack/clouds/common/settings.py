"""A VM cloud's section of the config file: the keys that AWS, GCP and Azure share, and how a section is read."""

import ipaddress
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from skystack.clouds import config
from skystack.clouds.machines import Machines
from skystack.task.document import Reader, Value

EVERYWHERE = "0.0.0.0/0"


@dataclass(frozen=True)
class Section:
    cloud: str
    # These go into a cluster's spec, as text. Empty text stands for the default.
    machine_keys: Mapping[str, Reader]
    # These concern only the caller, and are read when they are needed.
    caller_keys: Mapping[str, Reader]
    # Refuses keys that do not go together. It gets the section, and the values that were read from it.
    check: Callable[[Value, Mapping[str, Any]], None] | None = None
    takes_ssh_proxy: bool = True

    def of_machines(self, section: Value) -> dict[str, str]:
        """Checks the whole section, and returns the settings that go into a spec."""
        return {key: text for key, text in self._read(section).items() if key in self.machine_keys and text}

    def current(self) -> dict[str, Any]:
        """Returns the values in the caller's config file."""
        return self._read(config.section(self.cloud))

    def proxy_command(self, region: str) -> str | None:
        proxies: Mapping[str, str | None] = self.current().get("ssh_proxy_command", {})
        return proxies.get(region, proxies.get(""))

    def _read(self, section: Value) -> dict[str, Any]:
        proxy = {"ssh_proxy_command": _proxy_commands} if self.takes_ssh_proxy else {}
        shared = {**proxy, **dict.fromkeys(config.COMMON, Value.plain)}
        values = section.record({**self.machine_keys, **self.caller_keys, **shared})
        if self.check:
            self.check(section, values)
        return values


def line(value: Value) -> str:
    text = value.text().strip()
    if len(text.splitlines()) != 1:
        value.fail("must be one line of text.")
    if odd := next((character for character in text if not character.isprintable()), None):
        value.fail(f"holds the invisible character U+{ord(odd):04X}. Type it anew.")
    return text


def matching(pattern: str, expected: str) -> Reader:
    """Returns a reader of text that must match a pattern, which `expected` describes for the error."""

    def read(value: Value) -> str:
        text = value.text().strip()
        return text if re.fullmatch(pattern, text) else value.fail(f'expected {expected}, found "{text}".')

    return read


def set_of(read: Reader) -> Reader:
    """Returns a reader of one item or a list of them. It sorts them, and joins them with commas."""
    return lambda value: ",".join(sorted(set(map(read, value.one_or_more()))))


def flag(value: Value) -> str:
    return "true" if value.boolean() else ""


def labels(value: Value) -> str:
    """Reads the default labels, as JSON. An empty value takes away the label of a layer below."""
    found = config.labels(replace(value, content={key: one for key, one in value.entries().items() if not one.is_null}))
    return json.dumps(found, sort_keys=True) if found else ""


def address_ranges(value: Value) -> str:
    return str(set_of(_address_range)(value)) or value.fail("needs at least one range.")


def firewall_keys(read_ranges: Reader = address_ranges) -> dict[str, Reader]:
    """Returns the readers of the keys that say who may reach the nodes."""
    return {
        "use_internal_ips": flag,
        "ssh_ranges": read_ranges,
        "port_ranges": read_ranges,
    }


def _address_range(value: Value) -> str:
    try:
        return str(ipaddress.IPv4Network(value.text().strip()))
    except ValueError as error:
        value.fail(f"expected an IPv4 address or range such as 203.0.113.0/24: {error}.")


def _proxy_commands(value: Value) -> Mapping[str, str | None]:
    """Reads one command, or a map of them by region. The empty name stands for every region."""
    if not value.is_map:
        return {"": line(value)}
    return {region.lower(): None if item.is_null else line(item) for region, item in value.entries().items()}


def items(machines: Machines, key: str) -> list[str]:
    """Returns the items of a setting that `set_of` has read."""
    return [item for item in (machines.setting(key) or "").split(",") if item]


def named_identity(machines: Machines) -> str | None:
    """Returns the identity that `remote_identity` names, or None if the cluster gets one of its own."""
    identity = machines.setting(config.IDENTITY)
    return None if identity == config.UPLOAD else identity


class PortRule(NamedTuple):
    # TCP ports, each as 80 or 8000-8010.
    ports: list[str]
    source_ranges: list[str]


def port_rules(machines: Machines) -> dict[str, PortRule]:
    """Returns what the firewall lets in from outside. The rules' names are in users' state."""
    rules = {"ssh": PortRule(["22"], ranges)} if (ranges := machines.ssh_ranges) else {}
    if machines.ports:
        rules["ports"] = PortRule(list(machines.ports), items(machines, "port_ranges") or [EVERYWHERE])
    return rules
