"""Which image a node gets when the task names none: the current one that its vendor publishes."""

from skystack.clouds.machines import Machines

UBUNTU = "/aws/service/canonical/ubuntu/server/24.04/stable/current/{debian_arch}/hvm/ebs-gp3/ami-id"
WITH_NVIDIA = "/aws/service/deeplearning/ami/{arch}/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
# NVIDIA's open driver starts with Turing, and other makers' chips need drivers of their own.
WITHOUT_DRIVER = ("V100", "K80", "K520", "M60", "INFERENTIA", "TRAINIUM", "GAUDI", "RADEON", "QUALCOMM", "AI100", "U30")


def lacks_driver(machines: Machines) -> bool:
    """Whether the default image cannot drive the accelerator. A part of a GPU needs NVIDIA's vGPU driver."""
    return 0 < machines.gpu_count < 1 or (machines.gpu_name or "").upper().startswith(WITHOUT_DRIVER)


def parameter(has_gpu: bool, arch: str) -> str:
    """Returns the public parameter that holds the image's id in each region."""
    return (WITH_NVIDIA if has_gpu else UBUNTU).format(arch=arch, debian_arch="amd64" if arch == "x86_64" else arch)
