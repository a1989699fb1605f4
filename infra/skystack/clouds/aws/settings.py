"""The `aws` section of the config file."""

import re
from collections.abc import Mapping
from typing import Any

from skystack.clouds import config
from skystack.clouds.common import settings
from skystack.clouds.machines import Machines
from skystack.task.document import Reader, Value

# The login on every node, whatever its image calls the default user.
USER = "ubuntu"


def _reservations(value: Value) -> str:
    for item in value.one_or_more():
        if not re.fullmatch(r"cr-[0-9a-f]+", item.text().strip()):
            item.fail(f'expected a reservation\'s id such as cr-0123456789abcdef0, found "{item.text()}".')
    return ",".join(sorted({item.text().strip() for item in value.one_or_more()}))


# These go into a cluster's spec, as text. An empty one is the default.
OF_MACHINES: dict[str, Reader] = {
    "vpc_name": settings.line,
    "use_internal_ips": lambda value: "true" * value.boolean(),
    "ssh_ranges": settings.ranges,
    "port_ranges": settings.ranges,
    "specific_reservations": _reservations,
}
# These are the caller's own business, and are read when they are needed.
OF_CALLER: dict[str, Reader] = {"ssh_proxy_command": settings.proxies, "prioritize_reservations": Value.boolean}


def _read(section: Value) -> dict[str, Any]:
    return section.record({**OF_MACHINES, **OF_CALLER, **dict.fromkeys(config.COMMON, Value.plain)})


def of_machines(section: Value) -> dict[str, str]:
    return {key: text for key, text in _read(section).items() if key in OF_MACHINES and text}


def current() -> dict[str, Any]:
    return _read(config.section("aws"))


def proxy_command(region: str) -> str | None:
    proxies: Mapping[str, str | None] = current().get("ssh_proxy_command", {})
    return proxies.get(region, proxies.get(""))


def named_profile(machines: Machines) -> str | None:
    """None where the cluster has a role of its own."""
    identity = machines.setting(config.IDENTITY)
    return None if identity == config.UPLOAD else identity


def listed(machines: Machines, key: str, default: str = "") -> list[str]:
    return [item for item in (machines.setting(key) or default).split(",") if item]
