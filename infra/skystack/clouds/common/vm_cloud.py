"""The base of AWS, GCP and Azure. Their folders use the same names, and each module is imported when it is needed."""

# mypy: disable-error-code=no-any-return
from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from skystack.clouds.base import Cloud, Traits
from skystack.clouds.features import Discovery, FastNetwork
from skystack.clouds.model import ClusterRef, Fabric, Inventory, LaunchFailure, Node
from skystack.errors import CloudError

if TYPE_CHECKING:
    from skystack.clouds.machines import Machines
    from skystack.task.document import Value
    from skystack.task.model import Resources


def _own(cloud: Cloud, path: str) -> Any:
    """Returns MODULE:NAME of the cloud's own folder."""
    module, _, name = path.partition(":")
    return getattr(importlib.import_module(f"skystack.clouds.{cloud.name}.{module}"), name)


class VmCloud(Cloud):
    supported_fields = frozenset({
        "instance_type", "accelerator", "cpus", "memory", "use_spot", "disk_size", "disk_tier", "max_hourly_cost",
        "ports", "image_id", "labels", "autostop", "ttl",
    })  # fmt: skip
    traits = Traits(
        uses_catalog=True,
        installs_tools=True,
        has_docker=True,
        can_stop=True,
        visibility_delay=5,
        # Large GPU and bare-metal machines, and those with many local SSDs, take many minutes to boot and to go.
        # On Azure an interface also stays reserved for three minutes after a failed create.
        state_change_timeout=1200,
        boot_timeout=600,
    )

    def check(self) -> str:
        return _own(self, "identity:describe")(may_remember=True)

    def settings(self, section: Value) -> dict[str, str]:
        return _own(self, "settings:SECTION").of_machines(section)

    def shape(self, machines: Machines, resources: Resources) -> Machines:
        return _own(self, "validation:shape")(machines, resources)

    def preflight(self, machines: Machines) -> LaunchFailure | None:
        return _own(self, "preflight:check")(machines)

    def classify(self, failure: str) -> LaunchFailure:
        return _own(self, "errors:TABLE").classify(failure)


class VmDiscovery(Discovery):
    def list_nodes(self, clusters: Sequence[ClusterRef]) -> dict[str, list[Node] | CloudError]:
        return _own(self.cloud, "instances:list_nodes")(clusters)

    def find_clusters(self, owner: str, region: str | None) -> Inventory:
        return _own(self.cloud, "discovery:find_clusters")(owner, region)


class VmFastNetwork(FastNetwork):
    def changes_machines(self, machines: Machines) -> bool:
        return _own(self.cloud, "fast_network:changes_machines")(machines)

    def fabric(self, machines: Machines) -> Fabric:
        return _own(self.cloud, "fast_network:fabric")(machines)
