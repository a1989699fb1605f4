"""The `azure` section of the config file."""

import ipaddress
import re
from collections.abc import Mapping
from typing import Any

from skystack.clouds import config
from skystack.clouds.common import settings
from skystack.clouds.machines import Machines
from skystack.errors import InputError
from skystack.task.document import Reader, Value

# Azure makes this login on any image.
USER = "ubuntu"
IN_GROUP = "/subscriptions/ID/resourceGroups/GROUP/providers/"
SUBNET = IN_GROUP + "Microsoft.Network/virtualNetworks/NETWORK/subnets/NAME"
IDENTITY = IN_GROUP + "Microsoft.ManagedIdentity/userAssignedIdentities/NAME"


def _has_form(text: str, form: str) -> bool:
    return bool(re.fullmatch(re.sub(r"\b[A-Z]{2,}\b", lambda _: r"[\w.()-]+", form), text, re.IGNORECASE))


def _subnet(value: Value) -> str:
    return text if _has_form(text := value.text().strip(), SUBNET) else value.fail(f"expected {SUBNET}.")


def _ranges(value: Value) -> str:
    """Azure refuses a rule whose ranges overlap."""
    networks = map(ipaddress.IPv4Network, settings.ranges(value).split(","))
    return ",".join(map(str, ipaddress.collapse_addresses(networks)))


# These go into a cluster's spec, as text. An empty one is the default.
OF_MACHINES: dict[str, Reader] = {
    "subnet_id": _subnet,
    "use_internal_ips": lambda value: "true" * value.boolean(),
    "ssh_ranges": _ranges,
    "port_ranges": _ranges,
}


def _read(section: Value) -> dict[str, Any]:
    of_caller: dict[str, Reader] = {"ssh_proxy_command": settings.proxies, "storage_account": Value.text}
    given = section.record({**OF_MACHINES, **of_caller, **dict.fromkeys(config.COMMON, Value.plain)})
    if given.get("use_internal_ips") and not given.get("subnet_id"):
        section.entries()["use_internal_ips"].fail("needs subnet_id. Nothing leads into a cluster's own network.")
    return given


def of_machines(section: Value) -> dict[str, str]:
    return {key: text for key, text in _read(section).items() if key in OF_MACHINES and text}


def proxy_command(region: str) -> str | None:
    proxies: Mapping[str, str | None] = _read(config.section("azure")).get("ssh_proxy_command", {})
    return proxies.get(region, proxies.get(""))


def storage_account() -> str | None:
    return _read(config.section("azure")).get("storage_account")


def named_identity(machines: Machines) -> str | None:
    """None where the cluster has an identity of its own."""
    identity = machines.setting(config.IDENTITY)
    if identity is None or identity == config.UPLOAD:
        return None
    if not _has_form(identity, IDENTITY):
        raise InputError(f'{config.path()}: azure.remote_identity: expected {IDENTITY}, found "{identity}".')
    return identity
