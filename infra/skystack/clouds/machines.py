"""The machines of a cluster: what is offered, and what was chosen."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from skystack.clouds.model import Placement

# Leads the keys of settings that come from the task. Their values are JSON.
TASK_PREFIX = "task."
# Settings that shared code acts on. The last two are JSON.
SECURITY_GROUP, LABELS, RUNCMD = "security_group_name", "labels", "post_provision_runcmd"


def each_port(spans: Iterable[str]) -> list[int]:
    ends = (span.partition("-") for span in spans)
    return [port for first, _, last in ends for port in range(int(first), int(last or first) + 1)]


@dataclass(frozen=True)
class Offer:
    cloud: str
    region: str | None
    zone: str | None
    instance_type: str
    use_spot: bool
    # USD an hour for one node.
    price: float
    # As NAME:COUNT.
    accelerator: str | None = None
    # The rest is None where the cloud does not say. Memory is in GB; an accelerator's is that of one.
    cpus: float | None = None
    memory: float | None = None
    accelerator_memory: float | None = None
    # x86_64 or arm64.
    arch: str | None = None


@dataclass(frozen=True, kw_only=True)
class Machines:
    """The machines that a cluster has chosen.

    They are the first layer of the config hash. A field at its default is not hashed, so fields can be added.
    """

    cloud: str
    region: str | None = None
    zone: str | None = None
    instance_type: str
    accelerator: str | None = None
    # As the offer had them, so that no catalog is needed to tell whether the machines still fit a task.
    cpus: float | None = None
    memory: float | None = None
    accelerator_memory: float | None = None
    arch: str | None = None
    use_spot: bool = False
    count: int
    disk_size: int | None = None
    disk_tier: str | None = None
    # `best`, and only where that changes what is made.
    network_tier: str | None = None
    # None for the cloud's current default, which is resolved once, when the nodes are made.
    image: str | None = None
    # As REGION/NODE: the node whose disk these start as a copy of, in place of the image.
    disk_from: str | None = None
    # The image of the container that scripts run in, on a cloud that has Docker.
    container: str | None = None
    ports: tuple[str, ...] = ()
    # The lifetime in seconds, which begins when the cluster is made.
    ttl: int | None = None
    # Sorted, as KEY=VALUE.
    labels: tuple[str, ...] = ()
    # What the config file and the task's sections say about these machines. Sorted, as KEY=VALUE.
    settings: tuple[str, ...] = ()

    @classmethod
    def of(cls, offer: Offer, count: int) -> "Machines":
        return cls(count=count, **{name: value for name, value in vars(offer).items() if name != "price"})

    def offer(self, price: float) -> Offer:
        return Offer(price=price, **{f.name: getattr(self, f.name) for f in fields(Offer) if f.name != "price"})

    @property
    def placement(self) -> Placement:
        return Placement(self.region, self.zone)

    @property
    def gpu_name(self) -> str | None:
        return self.accelerator.rpartition(":")[0] if self.accelerator else None

    @property
    def gpu_count(self) -> float:
        return float(self.accelerator.rpartition(":")[2]) if self.accelerator else 0

    @property
    def own_software(self) -> str | None:
        """The container, cloned disk or image that jobs get their libraries from. None for the cloud's default."""
        return self.container or (self.disk_from and "the cloned disk") or self.image

    @property
    def label_map(self) -> dict[str, str]:
        return {key: value for key, _, value in (label.partition("=") for label in self.labels)}

    @property
    def ssh_ranges(self) -> list[str]:
        """The addresses that may reach SSH. Session Manager needs no open port."""
        given = self.setting("ssh_ranges")
        return given.split(",") if given else [] if self.setting("use_ssm") else ["0.0.0.0/0"]

    def setting(self, key: str) -> str | None:
        return next((pair.partition("=")[2] for pair in self.settings if pair.startswith(key + "=")), None)

    def of_task(self, key: str) -> Any:
        """Returns the task's `volumes`, or a key of its `config` for this cloud. None if it has none."""
        return json.loads(self.setting(TASK_PREFIX + key) or "null")

    def value(self, name: str) -> object:
        """Returns the field of this name, or else the setting."""
        return getattr(self, name) if name in vars(self) else self.setting(name)
