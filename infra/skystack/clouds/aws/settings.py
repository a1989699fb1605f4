"""The `aws` section of the config file."""

from skystack.clouds.common.settings import Section, firewall_keys, line, matching, set_of
from skystack.task.document import Value

# The login on every node, whatever its image calls the default user.
USER = "ubuntu"
SECTION = Section(
    "aws",
    machine_keys={
        "vpc_name": line,
        **firewall_keys(),
        "specific_reservations": set_of(matching("cr-[0-9a-f]+", "a reservation's id such as cr-0123456789abcdef0")),
    },
    caller_keys={"prioritize_reservations": Value.boolean},
)
