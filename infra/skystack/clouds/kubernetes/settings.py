"""The `kubernetes` section of the config file."""

import json
import re
from typing import Any

from skystack.clouds.common.settings import Section
from skystack.clouds.kubernetes import gpus
from skystack.clouds.machines import RUNCMD, Machines
from skystack.task.document import Reader, Value
from skystack.task.sections import typed_map

NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
SERVICE_TYPES = ("LoadBalancer", "NodePort", "ClusterIP")
# Seconds for which a pod may wait for a host, without an autoscaler and with one.
DEFAULT_TIMEOUT, SCALING_TIMEOUT = 10, 900


def _name(value: Value, form: re.Pattern[str] = NAME) -> str:
    text = value.text().strip()
    return text if form.fullmatch(text) else value.fail("a name is lower-case letters and digits, with - between.")


def _json(value: Value) -> str:
    return json.dumps(typed_map(value), sort_keys=True)


OF_MACHINES: dict[str, Reader] = {
    "image_pull_secrets": lambda value: ",".join(map(_name, value.one_or_more())),
    "ports": lambda value: value.choice(SERVICE_TYPES),
    "provision_timeout": lambda value: str(value.integer(-1)),
    "autoscaler": lambda value: value.choice(gpus.AUTOSCALERS),
    "pod_config": _json,
    "custom_metadata": _json,
    RUNCMD: lambda value: json.dumps([item.script() for item in value.items()]) if value.items() else "",
}
# These choose a placement, which the spec then holds.
OF_CALLER: dict[str, Reader] = {
    "allowed_contexts": lambda value: [item.text() for item in value.one_or_more()],
    "namespace": lambda value: _name(value, NAMESPACE),
}
SECTION = Section("kubernetes", OF_MACHINES, OF_CALLER, takes_ssh_proxy=False)


def layers(machines: Machines, key: str) -> list[dict[str, Any]]:
    """Returns the config file's value for a key and then the task's, leaving out those that are empty."""
    return [layer for layer in (json.loads(machines.setting(key) or "null"), machines.of_task(key)) if layer]


def given_timeout(machines: Machines) -> str | None:
    return machines.setting("task.provision_timeout") or machines.setting("provision_timeout")


def provision_timeout(machines: Machines) -> int:
    """Returns the seconds for which a pod may wait for a host, or -1 for no limit."""
    usual = SCALING_TIMEOUT if machines.setting("autoscaler") else DEFAULT_TIMEOUT
    return int(given_timeout(machines) or usual)
