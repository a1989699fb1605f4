"""Removes from a report whatever identifies the account, the network or the machine.

Two nets: the values that this run knows to be private, and the shapes that such values have in the clouds' errors.
"""

import ipaddress
import os
import re
import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from skystack.clouds import config, registry
from skystack.clouds.base import Cloud
from skystack.clouds.machines import Offer
from skystack.clouds.model import Placement
from skystack.clusters.record import Record
from skystack.engine.backend import Backend
from skystack.errors import SkystackError
from skystack.system import home

CLOUD_VARIABLES = "|".join(re.escape(prefix.rstrip("_")) for prefix in registry.credential_prefixes())
PRIVATE_VARIABLES = re.compile(rf"^({CLOUD_VARIABLES}|PULUMI)|KEY|TOKEN|SECRET|PASS|CREDENTIAL|PROXY$", re.IGNORECASE)
PUBLIC_VARIABLES = re.compile(r"(REGION|ZONE|LOCATION)$")
# Values of settings and variables that say nothing of anybody, and that errors use as plain words.
PLAIN_WORDS = {"true", "false", "yes", "none", "default", "user", "node", "localhost", *registry.BUILT_IN}
# The rest of a word, up to the punctuation that a sentence puts after it.
REST = r"""[^\s"'`<>,;()\[\]]*[^\s"'`<>,;()\[\].:]"""
OWNED = (
    "projects|subscriptions|resourceGroups|tenants|organizations|folders|billingAccounts|serviceAccounts|"
    "storageAccounts|namespaces|users"
)
NAMED = (
    "project|account|subscription|tenant|organization|organisation|user|username|client|principal|profile|"
    "context|namespace|group|host"
)
# In this order: a whole ARN or address goes before the parts of it would.
SHAPES = [
    (r"-----BEGIN [A-Z ]+-----.*?(-----END [A-Z ]+-----|\Z)", "<secret>"),
    (r"\b(Bearer|Basic) [\w.~+/=-]{8,}", r"\1 <secret>"),
    (r"\b(eyJ|ya29\.|pul-|ghp_|gho_|github_pat_|hf_|AIza)[\w.-]{10,}", "<secret>"),
    (r"\b(AKIA|ASIA|AIDA|AROA)[A-Z0-9]{12,}(:[\w+=.@-]*\w)?", "<secret>"),
    (
        r"""(?i:(secret|password|passphrase|token|signature|key)(["']?(?:=|: ?(?=["']))["']?))[^\s"'&;,]+""",
        r"\1\2<secret>",
    ),
    (rf"\barn:aws[\w-]*:{REST}", "<arn>"),
    # A refusal's RBAC name has the namespace in it.
    (rf"\bsystem:serviceaccount:{REST}", "<user>"),
    (rf"\b([a-z][a-z0-9+]*)://{REST}", r"\1://<address>"),
    (r"[\w.+%#-]+@[A-Za-z0-9][\w.-]*\w", "<user>"),
    (r"(?i:\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b)", "<id>"),
    (rf"""(?i:\b({OWNED}))/[^\s/"'`<>,;()\[\]]*\w""", r"\1/<name>"),
    (rf"""(?i:\b({NAMED})s?([ _]?(?:id|name))?(:? |=))(\\?["'`])[^"'`\n]+(["'`])""", r"\1\2\3\4<name>\5"),
    (r"\b(i|vpc|subnet|sg|sgr|eni|vol|snap|igw|rtb|cr|eipalloc)-[0-9a-f]{8,17}\b", r"\1-<id>"),
    # An organisation on AWS, one of its units, and an account as the console writes it.
    (r"(?<![\w-])(o-[a-z0-9]{10,32}|ou-[a-z0-9]{4,32}-[a-z0-9]{8,32})\b", "<id>"),
    (r"(?<!\d)\d{4}-\d{4}-\d{4}(?!\d)", "<id>"),
    # Accounts on AWS, and the numbers of projects and principals on GCP.
    (r"(?<![0-9a-f])\d{10,}(?![0-9a-f])", "<id>"),
    (r"(?<![\d.])(?!0\.0\.0\.0|127\.|169\.254\.)\d{1,3}(\.\d{1,3}){3}(?!\.?\d)", "<address>"),
    # A host's name, unless it is that of one of Google's APIs, which its errors name services by.
    (
        r"(?<![\w.-])(?![a-z]+\.googleapis\.com|nvidia\.com)([\w-]+\.)+"
        r"(com|net|org|io|dev|ai|cloud|edu|gov|internal|local|lan|corp|cn|de|uk|fr|jp)\b(?![.-]?\w)",
        "<host>",
    ),
    (r"\b(ip|ec2)(-\d{1,3}){4}\b", "<address>"),
    # A stack's full name begins with its organisation.
    (r"(?<![\w./-])[\w.-]+(/skystack/sky-check-)", r"<name>\1"),
    (r"(/home|/Users)/[^/\s\"']+", "~"),
    # Keys, signatures, and AWS's encoded refusals, which hold the account.
    (r"(?<![\w+=-])(?=[\w+-]*\d)(?=[\w+-]*[A-Z])(?=[\w+-]*[a-z])[\w+-]{32,}[\w+/=-]*", "<secret>"),
    (r"\b[0-9a-f]{32,}\b", "<secret>"),
]
IPV6 = re.compile(r"(?<![\w:])[0-9A-Fa-f]{0,4}(:[0-9A-Fa-f]{0,4}){2,7}(?![\w:])")
COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Redactor:
    def __init__(self) -> None:
        self._labels: dict[str, str] = {}

    @classmethod
    def for_cloud(cls, cloud: Cloud, offers: Iterable[Offer]) -> "Redactor":
        """Knows the caller, this machine, the config file and the account."""
        redactor = cls()
        variables = (
            name for name in os.environ if PRIVATE_VARIABLES.search(name) and not PUBLIC_VARIABLES.search(name)
        )
        redactor.add("<setting>", *(os.environ[name] for name in variables))
        redactor.add("<setting>", *_texts(config.section(cloud.name).plain()))
        redactor.add("<user>", home.user(), config.owner())
        redactor.add("<host>", socket.gethostname(), socket.gethostname().partition(".")[0])
        redactor.add("<folder>", str(Path.cwd()), str(home.location()))
        redactor.add("~", str(Path.home()))
        backend = Backend.current()
        redactor.add("<backend>", str(backend.folder or urlsplit(backend.url).netloc))
        placements = list(dict.fromkeys(Placement(offer.region, offer.zone) for offer in offers))
        # A cloud with a catalog has one account. Each context or pool of the others has its own.
        for placement in placements[:1] if cloud.traits.uses_catalog else placements:
            redactor._add_place(cloud, placement)
            with suppress(SkystackError):
                redactor.add("<account>", cloud.account(placement))
        return redactor

    def add(self, label: str, *values: str | None) -> None:
        for value in (value.strip() for value in values if value):
            if len(value) > 1 and value.lower() not in PLAIN_WORDS and not (value.isdigit() and len(value) < 6):
                self._labels[value.lower()] = label

    def learn(self, record: Record) -> None:
        """Adds a cluster's account and addresses. It has other addresses after each start."""
        self.add("<account>", record.cluster.account)
        for node in record.nodes:
            self.add("<address>", node.address, node.public_address)
            self.add("<user>", node.login)
        for placement in record.cluster.placements:
            self._add_place(registry.load(record.cluster.cloud), placement)

    def clean(self, text: str) -> str:
        # Long values first, since a shape might take only a part of one. Short ones last, lest they break up a shape.
        text = self._without_values(COLOURS.sub("", text), least=20)
        for shape, replacement in SHAPES:
            text = re.sub(shape, replacement, text, flags=re.DOTALL)
        return self._without_values(IPV6.sub(_without_ipv6, text), least=0)

    def _add_place(self, cloud: Cloud, placement: Placement) -> None:
        if not cloud.traits.uses_catalog:
            self.add("<name>", *placement)
            # gcloud names a context gke_PROJECT_ZONE_CLUSTER.
            if (placement.region or "").startswith("gke_"):
                self.add("<name>", *(placement.region or "").split("_")[1::2])

    def _without_values(self, text: str, least: int) -> str:
        values = sorted((value for value in self._labels if len(value) >= least), key=len, reverse=True)
        if not values:
            return text
        # Whole words only, and not the labels that are there already.
        words = rf"(?<![^\W_])(?:{'|'.join(map(re.escape, values))})(?![^\W_])"
        pattern = re.compile(rf"<[a-z]+>|({words})", re.IGNORECASE)
        return pattern.sub(lambda found: self._labels.get(found[0].lower(), "<name>") if found[1] else found[0], text)


def _texts(value: object) -> Iterator[str]:
    """Yields all the text in a section of the config file."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _without_ipv6(found: re.Match[str]) -> str:
    """Redacts a match only if it is an IPv6 address. A time of day and Pulumi's `::` look much the same."""
    with suppress(ValueError):
        if int(ipaddress.IPv6Address(found[0])) > 1:
            return "<address>"
    return found[0]
