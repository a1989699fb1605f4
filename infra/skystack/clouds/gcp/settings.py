"""The `gcp` section of the config file."""

import re
from collections.abc import Mapping
from typing import Any

from skystack.clouds import config
from skystack.clouds.common import settings
from skystack.clouds.machines import Machines
from skystack.task.document import Reader, Value

# The login without OS Login. Google's guest agent makes it.
USER = "gcpuser"
NAME = "[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"
# Old projects have their organisation's domain in front.
PROJECT = re.compile(rf"(?:[-a-z0-9.]+:)?{NAME}")
RESERVATION = re.compile(rf"(?:projects/({PROJECT.pattern})/reservations/)?({NAME})")
EMAIL = re.compile(r"[-a-z0-9]+@[-a-z0-9.]+\.gserviceaccount\.com")
# Not a key of the file. It is `remote_identity` where that names an account, whose change alone replaces the nodes.
ACCOUNT = "service_account"


def _matching(pattern: str, what: str) -> Reader:
    def read(value: Value) -> str:
        text = value.text().strip()
        return text if re.fullmatch(pattern, text) else value.fail(f'expected {what}, found "{text}".')

    return read


def _reservations(value: Value) -> str:
    read = _matching(RESERVATION.pattern, "a reservation's name, or projects/PROJECT/reservations/NAME")
    return ",".join(sorted(set(map(read, value.one_or_more()))))


# These go into a cluster's spec, as text. An empty one is the default.
OF_MACHINES: dict[str, Reader] = {
    "vpc_name": _matching(NAME, "the name of a network in the project"),
    "use_internal_ips": lambda value: "true" * value.boolean(),
    "ssh_ranges": settings.ranges,
    "port_ranges": settings.ranges,
    "specific_reservations": _reservations,
    "os_login": lambda value: str(value.boolean()).lower(),
}
# These are the caller's own business, and are read when they are needed.
OF_CALLER: dict[str, Reader] = {
    "project_id": _matching(PROJECT.pattern, "a project's id"),
    "ssh_proxy_command": settings.proxies,
    "prioritize_reservations": Value.boolean,
}


def _read(section: Value) -> dict[str, Any]:
    return section.record({**OF_MACHINES, **OF_CALLER, **dict.fromkeys(config.COMMON, Value.plain)})


def of_machines(section: Value) -> dict[str, str]:
    return {key: text for key, text in _read(section).items() if key in OF_MACHINES and text}


def current() -> dict[str, Any]:
    return _read(config.section("gcp"))


def names_account() -> bool:
    """Whether `remote_identity` names a service account for clusters of any name."""
    return bool(EMAIL.fullmatch(config.identity("gcp", "")))


def proxy_command(region: str) -> str | None:
    proxies: Mapping[str, str | None] = current().get("ssh_proxy_command", {})
    return proxies.get(region, proxies.get(""))


def listed(machines: Machines, key: str, default: str = "") -> list[str]:
    return [item for item in (machines.setting(key) or default).split(",") if item]
