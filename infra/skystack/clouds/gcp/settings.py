"""The `gcp` section of the config file."""

import re

from skystack.clouds import config
from skystack.clouds.common.settings import Section, firewall_keys, labels, matching, set_of
from skystack.clouds.machines import LABELS
from skystack.task.document import Value

# The login without OS Login. Google's guest agent makes it.
USER = "gcpuser"
NAME = "[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"
# Old projects have their organisation's domain in front.
PROJECT = re.compile(rf"(?:[-a-z0-9.]+:)?{NAME}")
RESERVATION = re.compile(rf"(?:projects/({PROJECT.pattern})/reservations/)?({NAME})")
# How a resource's id or self link begins.
IN_PROJECT = rf"(?:https://[-a-z.]+/compute/\w+/)?projects/{PROJECT.pattern}/"
EMAIL = re.compile(r"[-a-z0-9]+@[-a-z0-9.]+\.gserviceaccount\.com")
# Not a key of the file. It is `remote_identity` where that names an account, whose change alone replaces the nodes.
ACCOUNT = "service_account"
SECTION = Section(
    "gcp",
    machine_keys={
        "vpc_name": matching(f"(?:{IN_PROJECT}global/networks/)?{NAME}", "the name or id of a network in the project"),
        "subnet_names": set_of(
            matching(f"(?:{IN_PROJECT}regions/{NAME}/subnetworks/)?{NAME}", "a subnet's name or id, or a list of them")
        ),
        LABELS: labels,
        **firewall_keys(),
        "specific_reservations": set_of(
            matching(RESERVATION.pattern, "a reservation's name, or projects/PROJECT/reservations/NAME")
        ),
        "os_login": lambda value: str(value.boolean()).lower(),
    },
    caller_keys={"project_id": matching(PROJECT.pattern, "a project's id"), "prioritize_reservations": Value.boolean},
)


def names_account() -> bool:
    """Whether `remote_identity` names a service account for clusters of any name."""
    return bool(EMAIL.fullmatch(config.identity("gcp", "")))
