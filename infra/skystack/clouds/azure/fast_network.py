"""What `network_tier: best` means for each size."""

from skystack.clouds.azure import hardware
from skystack.clouds.machines import Machines
from skystack.clouds.model import Fabric, Speed


def changes_machines(machines: Machines) -> bool:
    return hardware.has_accelerated_networking(machines.instance_type, machines.cpus or 0)


def shares_infiniband(machines: Machines) -> bool:
    """Whether the VMs reach each other over InfiniBand. That takes an availability set, which takes no spot VMs."""
    return hardware.has_infiniband(machines.instance_type) and not machines.use_spot


def fabric(machines: Machines) -> Fabric:
    size = machines.instance_type
    if not changes_machines(machines):
        return Fabric(Speed.USUAL, f"{size} has no faster network, so the nodes get the usual one.")
    if not shares_infiniband(machines):
        lack = "as spot they share no InfiniBand" if hardware.has_infiniband(size) else f"{size} has no InfiniBand"
        return Fabric(Speed.FASTER, f"the nodes get accelerated networking and close placement, but {lack}.")
    if source := machines.own_software:
        return Fabric(Speed.RDMA, f"the nodes share InfiniBand, which works only if {source} has its drivers.")
    if not machines.accelerator or hardware.lacks_driver(machines):
        advice = "Name an image that has them, such as microsoft-dsvm:ubuntu-hpc:2404:latest."
        return Fabric(Speed.RDMA, f"the nodes share InfiniBand, but the default image lacks its drivers. {advice}")
    return Fabric(Speed.RDMA)
