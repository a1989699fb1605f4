"""Tells from a host's labels which GPU it has."""

import re
from collections.abc import Callable, Mapping

from skystack_agent.host.hardware import gpu_name, is_same_gpu

RESOURCE = "nvidia.com/gpu"
MEMORY_LABEL = "nvidia.com/gpu.memory"
# The GPU of each family of machines on AWS and Azure, whose stock pools have no label for it.
INSTANCE_TYPES = {
    r"g4dn\..+|Standard_NC\d+as_T4_v3": "T4",
    r"g5\..+": "A10G",
    r"g5g\..+": "T4G",
    r"gr?6\..+": "L4",
    r"g6e\..+": "L40S",
    r"g7e\..+": "RTXPRO6000",
    r"p3\..+|Standard_NC\d+r?s_v3": "V100",
    r"p3dn\..+|Standard_ND40rs_v2": "V100-32GB",
    r"p4d\..+|Standard_ND96asr_v4": "A100",
    r"p4de\..+|Standard_N[CD]\d+a[a-z]+_A100_v4": "A100-80GB",
    r"p5\..+|Standard_N[CD]\d+[a-z]+_H100_v5": "H100",
    r"p5en?\..+|Standard_ND\d+[a-z]+_H200_v5": "H200",
    r"p6-b200\..+": "B200",
    r"p6-b300\..+": "B300",
    r"Standard_NV(36|72)adm?s_A10_v5": "A10",
}


def _product(value: str) -> str:
    """Returns a GPU's name from a product label. A slice or a time share of a GPU gets a name of its own."""
    words = re.sub("[-_]", " ", value.upper())
    whole, is_slice, profile = words.removesuffix(" SHARED").partition(" MIG ")
    suffixes = {"-MEGA": " MEGA" in whole, f"-MIG-{profile}": is_slice, "-SHARED": words.endswith(" SHARED")}
    return gpu_name(whole) + "".join(suffix for suffix, applies in suffixes.items() if applies)


def _of_instance_type(value: str) -> str:
    return next((name for family, name in INSTANCE_TYPES.items() if re.fullmatch(family, value, re.I)), "")


SKYPILOT, GKE, PRODUCT = "skypilot.co/accelerator", "cloud.google.com/gke-accelerator", "nvidia.com/gpu.product"
KARPENTER, EKS_AUTO = "karpenter.k8s.aws/instance-gpu-name", "eks.amazonaws.com/instance-gpu-name"
COREWEAVE, INSTANCE_TYPE = "gpu.nvidia.com/class", "node.kubernetes.io/instance-type"
# How to read each label. The first that a host has gives the name that is shown.
LABELS: dict[str, Callable[[str], str]] = {
    SKYPILOT: str,
    GKE: _product,
    PRODUCT: _product,
    KARPENTER: str,
    EKS_AUTO: str,
    COREWEAVE: _product,
    "nebius.com/gpu-name": str,
    INSTANCE_TYPE: _of_instance_type,
}
GKE_VALUES = {
    **{name: f"nvidia-tesla-{name.lower()}" for name in ("A100", "K80", "P100", "P4", "T4", "V100")},
    "H100": "nvidia-h100-80gb",
    "H100-MEGA": "nvidia-h100-mega-80gb",
    "H200": "nvidia-h200-141gb",
    "RTXPRO6000": "nvidia-rtx-pro-6000",
}
# The label that each autoscaler would give to a host that is not there yet.
AUTOSCALERS: dict[str, Callable[[str], tuple[str, str]]] = {
    "gke": lambda name: (GKE, GKE_VALUES.get(name, f"nvidia-{name.lower()}")),
    "karpenter": lambda name: (KARPENTER, name.lower()),
    "eks-auto": lambda name: (EKS_AUTO, name.lower()),
    "coreweave": lambda name: (COREWEAVE, name),
    "generic": lambda name: (SKYPILOT, name.lower()),
}
# How the start of any host's label, as KEY=VALUE, tells which autoscaler its Kubernetes would have.
AUTOSCALER_LABELS = {
    "cloud.google.com/gke-": "gke",
    "eks.amazonaws.com/compute-type=auto": "eks-auto",
    "karpenter.k8s.aws/": "karpenter",
    "node.coreweave.cloud/": "coreweave",
}


def names(labels: Mapping[str, str]) -> dict[str, str]:
    """Returns the names of a host's GPU in upper case, by label."""
    found = {key: name.upper() for key, read in LABELS.items() if labels.get(key) and (name := read(labels[key]))}
    # The cloud's labels name the whole board, however it is divided.
    is_divided = re.search("-MIG-|-SHARED$", found.get(PRODUCT, ""))
    return {key: name for key, name in found.items() if not is_divided or key in (SKYPILOT, PRODUCT)}


def label_for(name: str, labels: Mapping[str, str]) -> tuple[str, str] | None:
    """Returns the label which shows that a host has this GPU. A label's own value counts as a name too."""
    keys = [key for key, has in names(labels).items() if is_same_gpu(name, has) or name.upper() == labels[key].upper()]
    # Only the product's label tells this host from one with the same board, divided.
    return (PRODUCT, labels[PRODUCT]) if PRODUCT in keys else next(((key, labels[key]) for key in keys), None)
