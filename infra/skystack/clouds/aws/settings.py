"""The `aws` section of the config file."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from skystack.clouds import config
from skystack.clouds.common.settings import Section, firewall_keys, flag, labels, line, matching, set_of
from skystack.clouds.machines import LABELS, RUNCMD, SECURITY_GROUP
from skystack.task.document import Value

# The login on every node, whatever its image calls the default user.
USER = "ubuntu"


def _commands(value: Value) -> str:
    """Reads cloud-init's `runcmd`, whose items are shell commands or lists of arguments. Returns JSON."""
    found = [shlex.join(map(Value.text, item.items())) if item.is_list else item.script() for item in value.items()]
    return json.dumps(found) if found else ""


def _check(section: Value, values: Mapping[str, Any]) -> None:
    if values.get("use_ssm") and values.get("ssh_proxy_command"):
        section.entries()["use_ssm"].fail("cannot be used with ssh_proxy_command. Remove one of them.")


SECTION = Section(
    "aws",
    machine_keys={
        "vpc_name": line,
        "subnet_names": set_of(matching(r"[^,\n]+", "a subnet's name or id, or a list of them")),
        # `config.machine_settings` picks the rule for the cluster's name.
        SECURITY_GROUP: lambda value: json.dumps(config.rules(value, line)),
        "use_ssm": flag,
        LABELS: labels,
        RUNCMD: _commands,
        **firewall_keys(),
        "specific_reservations": set_of(matching("cr-[0-9a-f]+", "a reservation's id such as cr-0123456789abcdef0")),
    },
    caller_keys={"prioritize_reservations": Value.boolean},
    check=_check,
)
