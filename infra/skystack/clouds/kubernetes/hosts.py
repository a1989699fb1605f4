"""The machines on which pods run, and which of them are large enough."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from skystack.clouds import config
from skystack.clouds.common import own_machines
from skystack.clouds.common.errors import ignore
from skystack.clouds.kubernetes import gpus
from skystack.clouds.kubernetes.api import Api, Json
from skystack.clouds.machines import Machines
from skystack.task import quantities
from skystack.task.document import Value
from skystack_agent.host.hardware import Gpu

UNITS = {
    **{unit: 1000.0**power for power, unit in enumerate(["n", "u", "m", "", "k", "M", "G", "T", "P", "E"], -3)},
    **{f"{unit}i": 1024.0**power for power, unit in enumerate("KMGTPE", 1)},
}
# The resources under which device plugins advertise EFA and RDMA.
DEVICE = re.compile(r"vpc\.amazonaws\.com/efa|rdma/.+|nvidia\.com/(rdma_.+|mlnxnics)")
NONE_FITS = "No host fits in the Kubernetes context"
# What is left for the daemons that run on every host, which ask for a part too: CPUs, GB, and the largest share.
DAEMON_CPUS, DAEMON_MEMORY, DAEMON_SHARE = 1, 2, 0.25
# The taints of a host that is joining, leaving or unwell, which pass by themselves.
TEMPORARY_TAINT = re.compile(r"node\.(\w+\.)?kubernetes\.io/|karpenter\.sh/|ToBeDeleted|.*not-ready$")


def parse_quantity(quantity: str) -> float:
    number, unit = re.split(r"(?=[a-zA-Z]*$)", quantity, maxsplit=1)
    return float(number) * UNITS[unit]


@dataclass(frozen=True)
class Host:
    name: str
    labels: Mapping[str, str]
    cpus: float
    # Both in GB.
    memory: float
    disk: float
    gpus: int
    is_open: bool
    devices: Mapping[str, int] = field(default_factory=dict)
    # Its CPUs and memory as it is sold. `cpus` and `memory` are what Kubernetes leaves of those for pods.
    capacity: tuple[float, float] | None = None
    taints: Sequence[Json] = ()

    @classmethod
    def of(cls, node: Json) -> "Host":
        status = node.get("status", {})
        cpus, memory, disk, count = (
            parse_quantity(status.get("allocatable", {}).get(name, "0"))
            for name in ("cpu", "memory", "ephemeral-storage", gpus.RESOURCE)
        )
        is_ready = any((c["type"], c["status"]) == ("Ready", "True") for c in status.get("conditions", ()))
        is_open = is_ready and not node.get("spec", {}).get("unschedulable")
        labels = node["metadata"].get("labels", {})
        advertised = {
            key: int(parse_quantity(n)) for key, n in status.get("allocatable", {}).items() if DEVICE.fullmatch(key)
        }
        devices = {name: number for name, number in advertised.items() if number}
        sizes = cpus, memory / own_machines.GB, disk / own_machines.GB, int(count)
        whole = {name: parse_quantity((status.get("capacity") or {}).get(name, "0")) for name in ("cpu", "memory")}
        capacity = (whole["cpu"], whole["memory"] / own_machines.GB) if status.get("capacity") else None
        taints = node.get("spec", {}).get("taints") or ()
        return cls(node["metadata"]["name"], labels, *sizes, is_open, devices, capacity, taints)

    @property
    def is_autopilot(self) -> bool:
        return self.name.startswith("gk3-")

    @property
    def gpu_name(self) -> str:
        return next(iter(gpus.names(self.labels).values()), "unlabelled")

    def __str__(self) -> str:
        gpu = f"{self.gpu_name}:{self.gpus}" if self.gpus else "no GPU"
        cpus, memory = self.capacity or (self.cpus, self.memory)
        return f"{cpus:g} CPUs, {memory:.0f} GB of memory, {self.disk:.0f} GB of disk and {gpu}"

    def label_for(self, accelerator: str) -> tuple[str, str] | None:
        (wanted,) = quantities.accelerators(Value(accelerator, "accelerator"))
        if not wanted.memory:
            return gpus.label_for(wanted.name, self.labels)
        mib = self.labels.get(gpus.MEMORY_LABEL, "")
        is_wanted = mib.isdigit() and own_machines.is_wanted_gpu(wanted, Gpu("", "", int(mib)))
        return (gpus.MEMORY_LABEL, mib) if is_wanted else None

    def room(self, machines: Machines) -> int:
        """Returns how many of the pods it could hold if it were empty."""
        if machines.accelerator and not self.label_for(machines.accelerator):
            return 0
        needs = machines.cpus, machines.memory, machines.disk_size, math.ceil(machines.gpu_count)
        cpus, memory = self.capacity or (self.cpus, self.memory)
        has = cpus, memory / own_machines.USABLE_SHARE if self.capacity else memory, self.disk, self.gpus
        # The margin is for tenths of a CPU, which floats do not hold exactly.
        times = (int(there / needed + 1e-9) for needed, there in zip(needs, has, strict=True) if needed)
        return min(times, default=machines.count)

    def spare(self) -> "Host":
        """Returns the host less what its daemons use."""
        cpus = self.cpus - min(DAEMON_CPUS, self.cpus * DAEMON_SHARE)
        memory = self.memory - min(DAEMON_MEMORY, self.memory * DAEMON_SHARE)
        return replace(self, cpus=cpus, memory=memory, capacity=None)

    def untolerated(self, tolerations: Sequence[Json]) -> list[Json]:
        """Returns its permanent taints that keep a pod with these tolerations off it."""
        lasting = (t for t in self.taints if t["effect"] != "PreferNoSchedule" and not TEMPORARY_TAINT.match(t["key"]))
        return [taint for taint in lasting if not any(_tolerates(one, taint) for one in tolerations)]


def _tolerates(toleration: Json, taint: Json) -> bool:
    is_about_it = all(toleration.get(part) in (None, "", taint[part]) for part in ("key", "effect"))
    is_any_value = toleration.get("operator") == "Exists"
    return is_about_it and (is_any_value or toleration.get("value", "") == taint.get("value", ""))


def list_hosts(api: Api) -> list[Host] | None:
    """Lists the hosts. Returns None for a user who is confined to a namespace."""
    with ignore("Forbidden"):
        return [Host.of(node) for node in api.listing("nodes")]
    return None


def shortfall(hosts: Sequence[Host] | None, machines: Machines, autoscaler: str | None) -> str | None:
    """Returns why the hosts can never hold the pods, if so. Whether they have room just now is the scheduler's call."""
    lead = f"{NONE_FITS} {machines.region}"
    if autoscaler or (hosts is None and not machines.accelerator):
        return None
    if hosts is None:
        return f"{lead}: finding a GPU needs the right to list nodes, or `autoscaler` in the config file."
    if (room := sum(host.room(machines) for host in hosts)) >= machines.count:
        return None
    if room:
        problem = f"the task needs {machines.count} pods of {machines.instance_type}, and all hosts hold {room}."
    else:
        disk = f" with {machines.disk_size} GB of disk" if machines.disk_size else ""
        kinds = list(dict.fromkeys(map(str, sorted(hosts, key=lambda host: (-host.gpus, -host.cpus)))))
        problem = f"the task needs {machines.instance_type}{disk}. The largest: {'; '.join(kinds[:5]) or 'none'}."
    return f"{lead}: {problem} {_advice(hosts, machines)}"


def _advice(hosts: Sequence[Host], machines: Machines) -> str:
    for host in hosts:
        if machines.accelerator and not host.gpus and host.label_for(machines.accelerator):
            return f"{host.name} has that GPU and offers none: install NVIDIA's device plugin or GPU Operator."
        if machines.accelerator and host.gpus and not gpus.names(host.labels):
            command = f"kubectl --context={machines.region} label node {host.name} {gpus.SKYPILOT}=NAME"
            return f"Name the GPU of each unlabelled host, such as l4 or a100-80gb, with `{command}`."
    return autoscaler_advice(hosts, machines)


def autoscaler_advice(hosts: Sequence[Host], machines: Machines) -> str:
    labels = {f"{key}={value}" for host in hosts for key, value in host.labels.items()}
    kind = next(
        (kind for sign, kind in gpus.AUTOSCALER_LABELS.items() if any(one.startswith(sign) for one in labels)),
        "generic",
    )
    advice = f"If an autoscaler can add hosts, set kubernetes.autoscaler to {kind if hosts else 'its kind'}"
    if kind == "generic" and hosts and machines.gpu_name:
        return f"{advice} in {config.path()}, and give the pool the label {gpus.SKYPILOT}={machines.gpu_name.lower()}."
    return f"{advice} in {config.path()}."
