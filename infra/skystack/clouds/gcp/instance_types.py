"""What each series of machines needs: how it gets its GPUs, and how it may be scheduled."""

from skystack.clouds.machines import Machines

# The GPUs that attach to an N1 host. Every other comes with its machine type.
ATTACHED = {"T4": "nvidia-tesla-t4", "V100": "nvidia-tesla-v100", "P100": "nvidia-tesla-p100", "P4": "nvidia-tesla-p4"}
NEVER_MIGRATED = ("h3", "h4d")
# Google sells none of these on demand.
ONLY_SPOT = ("a3-highgpu-1g", "a3-highgpu-2g", "a3-highgpu-4g")
SPOT_OR_RESERVED = ("a3-ultragpu", "a4")


def series(instance_type: str) -> str:
    return instance_type.partition("-")[0]


def attached_gpu(machines: Machines) -> str | None:
    """Returns Google's name for the GPU, unless it comes with the machine type."""
    return ATTACHED.get((machines.gpu_name or "").upper()) if series(machines.instance_type) == "n1" else None


def nic_type(machines: Machines) -> str | None:
    """Returns the type that the first interface must have, if the machine type allows only one."""
    return "GVNIC" if machines.instance_type.startswith(("a3-ultragpu", "a4-")) else None


def stops_for_maintenance(machines: Machines) -> bool:
    """Whether Google refuses to make the machines with its default, live migration."""
    kind = machines.instance_type
    return bool(machines.accelerator) or machines.use_spot or series(kind) in NEVER_MIGRATED or kind.endswith("-metal")
