"""A task's `volumes`: claims that the user has, and claims that live as long as the pod."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from skystack.clouds.kubernetes import settings
from skystack.clouds.kubernetes.api import Json
from skystack.clouds.kubernetes.hosts import Host
from skystack.clouds.machines import Machines

OPTIONS = ("storage_class_name", "access_mode")


@dataclass(frozen=True)
class Volume:
    path: str
    name: str | None = None
    sub_path: str | None = None
    size: int | None = None
    type: str = "k8s-pvc"
    host_path: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)

    def problem(self) -> str | None:
        if not self.path.startswith("/"):
            return "a volume's path must be absolute"
        if self.host_path or self.type != "k8s-pvc":
            return "only persistent volume claims are supported. Mount anything else through pod_config"
        if bool(self.name) == bool(self.size):
            return "give either the name of a claim, or the size of one that goes with the cluster"
        if self.name and (self.labels or self.config):
            return "skystack does not change a claim that it has not made, so it takes no labels and no config"
        if self.name and not settings.NAME.fullmatch(self.name):
            return f'"{self.name}" is not a valid name for a claim'
        unknown = sorted(self.config.keys() - OPTIONS)
        return f"config.{unknown[0]} is not supported, only {' and '.join(OPTIONS)}" if unknown else None

    def source(self, metadata: Json) -> Json:
        """Returns the pod's volume source. Only a claim that is created here gets the cluster's tags and is deleted."""
        if self.name:
            return {"persistentVolumeClaim": {"claimName": self.name}}
        spec = {
            "accessModes": [self.config.get("access_mode") or "ReadWriteOnce"],
            "resources": {"requests": {"storage": f"{self.size}Gi"}},
        }
        if self.config.get("storage_class_name") is not None:
            spec["storageClassName"] = self.config["storage_class_name"]
        labelled = metadata | {"labels": self.labels | metadata["labels"]}
        return {"ephemeral": {"volumeClaimTemplate": {"metadata": labelled, "spec": spec}}}


def of(machines: Machines) -> list[Volume]:
    given = (machines.of_task("volumes") or {}).items()
    return [Volume(path, **entry) if isinstance(entry, dict) else Volume(path, entry) for path, entry in given]


def can_be_shared(claim: Json, hosts: Sequence[Host] | None, machines: Machines) -> bool:
    """Whether several pods may be able to mount a claim. ReadWriteOnce lets them if they share a host."""
    modes = set(claim["spec"].get("accessModes", ()))
    if modes & {"ReadWriteMany", "ReadOnlyMany"}:
        return True
    is_unknown = hosts is None or bool(machines.setting("autoscaler"))
    return "ReadWriteOnce" in modes and (is_unknown or any(h.room(machines) >= machines.count for h in hosts or ()))
