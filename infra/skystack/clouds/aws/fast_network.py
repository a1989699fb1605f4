"""What `network_tier: best` means for each instance type: Elastic Fabric Adapters, on some of its network cards."""

import re

from skystack.clouds.machines import Machines
from skystack.clouds.model import Fabric, Speed

# The families whose sizes have EFA from Nxlarge up, by N.
FAMILIES = {
    3: "trn2",
    4: "hpc7g p5",
    8: "g4dn g5 g6 g6e g7 g7e gr6",
    9: "c5n",
    12: "hpc7a i3en m5zn",
    16: "c6gn c7g c7gd c7gn c8gn m7g m7gd m8gn r7g r7gd r8gn",
    24: "c8g c8gd inf1 m5dn m5n m8g m8gd p3dn p4d p4de r5dn r5n r8g r8gd",
    32: "c6i c6id c6in hpc6id i4i m6i m6id m6idn m6in r6i r6id r6idn r6in trn1 trn1n",
    48: "c6a c7a c7i c8a c8i hpc6a m6a m7a m7i m8a m8i p5e p5en p6-b200 p6-b300 r6a r7a r7i r8a r8i",
    96: "hpc8a",
}
# The cards that take one, where that is not the first alone.
CARDS = {
    r"p5e?\.48xlarge": range(32),
    r"(p5en|trn2)\.48xlarge|trn1n\..*": range(16),
    r"p6-b300\..*": range(1, 17),
    r"(p6-b200|trn1)\..*": range(8),
    r"p4de?\..*|g[67]e\.48xlarge": range(4),
    r"g[67]e\.24xlarge|g7\.(48xlarge|metal)|[cmr]8gn\..*48xl.*|([cmr]6id?n|hpc6id|hpc7a|hpc8a)\..*": range(2),
}


def cards(instance_type: str) -> range:
    """Returns the indexes of the network cards that take an EFA."""
    family, _, size = instance_type.partition(".")
    least = next((least for least, families in FAMILIES.items() if family in families.split()), None)
    multiple = re.search(r"(\d+)xl", size)
    if least is None or not (size == "metal" or (multiple and int(multiple[1]) >= least)):
        return range(0)
    return next((found for form, found in CARDS.items() if re.fullmatch(form, instance_type)), range(1))


def interfaces(instance_type: str) -> list[tuple[int, int, str]]:
    """Returns each interface's card, device and type. Only the first has an address, so the guest needs no routes."""
    own = cards(instance_type)
    # The provider takes any interface that is device 0 for the primary one.
    return [(0, 0, "efa" if 0 in own else "interface"), *((card, 1, "efa-only") for card in own if card)]


def needs_elastic_addresses(machines: Machines) -> bool:
    """Whether the nodes need Elastic IPs. AWS gives an instance with several interfaces no public address."""
    return len(interfaces(machines.instance_type)) > 1 and not machines.setting("use_internal_ips")


def changes_machines(machines: Machines) -> bool:
    return bool(cards(machines.instance_type))


def fabric(machines: Machines) -> Fabric:
    kind = machines.instance_type
    if not cards(kind):
        return Fabric(Speed.USUAL, f"skystack knows of no EFA on {kind}, so the nodes get the usual network.")
    if source := machines.own_software:
        return Fabric(Speed.RDMA, f"the nodes get EFA, which works only if {source} has AWS's EFA software.")
    if not machines.accelerator:
        advice = "Install it in setup, or name an image that has it."
        return Fabric(Speed.RDMA, f"the nodes get EFA, but the default image lacks AWS's EFA software. {advice}")
    return Fabric(Speed.RDMA)
