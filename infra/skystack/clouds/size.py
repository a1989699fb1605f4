"""What a machine has, and whether a task fits on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from skystack.task.model import Accelerator, Resources
from skystack_agent.host import hardware

GB = 2**30
# The system and the driver keep some memory for themselves: a "24 GB" L4 reports 22.5.
SLACK = 0.92


def matches(wanted: Accelerator, gpu: hardware.Gpu) -> bool:
    if wanted.memory is None:
        return hardware.is_same_gpu(wanted.name, gpu.name)
    has = gpu.memory_mib / 1024
    is_enough = has >= wanted.memory.value * SLACK and wanted.maker in (None, "nvidia")
    return is_enough and (wanted.memory.rule == "+" or has <= wanted.memory.value / SLACK)


@dataclass(frozen=True)
class Size:
    cpus: int
    memory_gb: float
    disk_gb: float
    gpus: Sequence[hardware.Gpu]

    @classmethod
    def of(cls, measured: Mapping[str, Any]) -> "Size":
        """From what `hardware.measure` returns, here or on another machine."""
        gpus = [hardware.Gpu(*gpu) for gpu in measured["gpus"]]
        return cls(measured["cpus"], measured["memory"] / GB, measured["disk"] / GB, gpus)

    def __str__(self) -> str:
        return f"{self.cpus} CPUs, {self.memory_gb:.0f} GB of memory, {self._gpu_list()}"

    def _gpu_list(self) -> str:
        names = [gpu.name for gpu in self.gpus]
        return ", ".join(f"{name}:{names.count(name)}" for name in dict.fromkeys(names)) or "no GPU"

    def shortfall(self, resources: Resources) -> tuple[str, str] | None:
        """The first field that asks for too much, and what there is. A node is the whole machine."""
        if resources.cpus and resources.cpus.value > self.cpus:
            return "cpus", f"needs {resources.cpus} CPUs, and this machine has {self.cpus}"
        if memory := resources.memory:
            per = (resources.cpus.value if resources.cpus else 1) if memory.rule == "x" else 1
            if memory.value * per * SLACK > self.memory_gb:
                return "memory", f"needs {memory.value * per:g} GB, and this machine has {self.memory_gb:.0f}"
        if resources.disk_size and resources.disk_size * SLACK > self.disk_gb:
            return "disk_size", f"needs {resources.disk_size} GB, and this disk holds {self.disk_gb:.0f}"
        wanted = resources.accelerator
        if wanted and sum(matches(wanted, gpu) for gpu in self.gpus) < wanted.count:
            return "accelerator", f"needs {wanted}, and this machine has {self._gpu_list()}"
        return None
