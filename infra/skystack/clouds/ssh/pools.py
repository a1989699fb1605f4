"""Reads the pools of hosts in the config file."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Any

from skystack.clouds import config
from skystack.clouds.model import Placement
from skystack.errors import CloudError, InputError, did_you_mean
from skystack.task.document import Reader, Value

# ssh puts both into a proxy command unquoted, and reads a leading dash as an option.
NAME = re.compile(r"[\w.:@][\w.:@-]*")


@dataclass(frozen=True)
class Host:
    ip: str
    user: str | None = None
    identity_file: str | None = None
    port: int | None = None
    ssh_proxy_command: str | None = None
    # Where the cluster's other nodes reach it.
    internal_ip: str | None = None

    @property
    def name(self) -> str:
        """The host as tasks, node ids and messages name it."""
        return self.ip if self.port in (None, 22) else f"{self.ip}:{self.port}"


def _name(value: Value) -> str:
    if not NAME.fullmatch(text := value.text().strip()):
        value.fail("may have only letters, digits and . : @ _ -, and cannot start with -.")
    return text


def _line(value: Value) -> str:
    if not (text := value.text().strip()) or "\n" in text:
        value.fail("expected one line of text.")
    return text


def _address(value: Value) -> str:
    try:
        return str(ipaddress.IPv4Address(value.text().strip()))
    except ValueError:
        value.fail(f'expected an IPv4 address such as 10.0.0.5, found "{value.text()}".')


def _password(value: Value) -> None:
    value.fail("skystack keeps no passwords and never prompts. Log in with a key, and name it in identity_file.")


LOGIN_FIELDS: dict[str, Reader] = {
    "user": _name,
    "identity_file": _line,
    "port": lambda value: value.integer(1, 65535),
    "ssh_proxy_command": _line,
    "password": _password,
}
HOST_FIELDS: dict[str, Reader] = LOGIN_FIELDS | {"ip": _name, "internal_ip": _address}


def read(section: Value) -> dict[str, list[Host]]:
    given = section.fields(["pools", *config.COMMON]).get("pools")
    return {_name(pool.with_text(name)): _pool(pool) for name, pool in given.entries().items()} if given else {}


def _pool(value: Value) -> list[Host]:
    shared = value.record(LOGIN_FIELDS | {"hosts": Value.one_or_more}, required=["hosts"])
    hosts: dict[str, Host] = {}
    for item in shared.pop("hosts") or value.fail("has no hosts."):
        own: dict[str, Any] = item.record(HOST_FIELDS, ["ip"]) if item.is_map else {"ip": _name(item)}
        host = Host(**shared | own)
        if hosts.setdefault(host.name, host) is not host:
            item.fail(f"{host.name} is in the pool twice.")
    return list(hosts.values())


def current() -> dict[str, list[Host]]:
    return read(config.section("ssh"))


def hosts_at(placement: Placement) -> list[Host]:
    """Returns a pool's hosts, or the one named. Raises CloudError if the config file lacks them."""
    try:
        pools = current()
    except InputError as error:
        raise CloudError(str(error)) from None
    pool, name = placement.region or "", placement.zone
    if pool not in pools:
        raise CloudError(f"{config.path()}: ssh.pools has no pool {pool}.{did_you_mean(pool, pools) or ' Add it.'}")
    if hosts := [host for host in pools[pool] if name in (None, host.name)]:
        return hosts
    listed = ", ".join(host.name for host in pools[pool])
    raise CloudError(f"{config.path()}: the pool {pool} has no host {name}, only {listed}. Add it.")


def configured() -> dict[str, list[Host]]:
    """Returns the pools. Raises CloudError if there are none."""
    if found := current():
        return found
    raise CloudError(f"There are no pools. List your own machines under ssh.pools in {config.path()}.")
