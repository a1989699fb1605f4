"""What `network_tier: best` adds to a pod: the RDMA or EFA devices that its hosts advertise."""

import math
from collections import Counter
from collections.abc import Sequence

from skystack.clouds.features import FastNetwork
from skystack.clouds.kubernetes import hosts
from skystack.clouds.kubernetes.api import Api, Json
from skystack.clouds.kubernetes.hosts import Host
from skystack.clouds.machines import Machines
from skystack.clouds.model import Fabric, Speed
from skystack.errors import CloudError

CAPABILITY = "IPC_LOCK"
EFA = "vpc.amazonaws.com/efa"
# libfabric would use the host's huge pages, which kill a pod that has asked for none.
FOR_EFA = {"FI_EFA_USE_HUGE_PAGE": "0"}
# There NCCL would also pick the host's other adapters, which lead nowhere.
COREWEAVE = "ib.coreweave.cloud/"
FOR_COREWEAVE = {"NCCL_IB_HCA": "ibp", "NCCL_SOCKET_IFNAME": "eth0", "UCX_NET_DEVICES": "eth0", "UCX_TLS": "tcp"}
ADVICE = "The pods get the usual network, unless pod_config gives them what yours needs."
Share = tuple[tuple[str, int], ...]


def pod_layer(listed: Sequence[Host] | None, machines: Machines) -> Json:
    """Returns the devices as a `pod_config`. It is empty unless hosts with the same devices can hold all the pods."""
    room: Counter[Share] = Counter()
    for host in listed or ():
        if share := _share(host, machines):
            room[share] += min(host.room(machines), *(host.devices[name] // number for name, number in share))
    if not (usable := [share for share in sorted(room) if room[share] >= machines.count]):
        return {}
    share = max(usable, key=room.__getitem__)
    variables = FOR_EFA if EFA in dict(share) else {}
    if any(key.startswith(COREWEAVE) for host in listed or () for key in host.labels):
        variables = FOR_COREWEAVE
    container = {
        "resources": {"limits": {name: str(number) for name, number in share}},
        # RDMA pins memory, far beyond a container's usual limit.
        "securityContext": {"capabilities": {"add": [CAPABILITY]}},
        "env": [{"name": name, "value": value} for name, value in variables.items()],
    }
    return {"spec": {"containers": [container]}}


def _share(host: Host, machines: Machines) -> Share:
    """Returns how many of each of a host's devices one pod asks for.

    One of an `rdma/` resource stands for all the adapters behind it. The others count adapters, as GPUs do.
    """
    part = math.ceil(machines.gpu_count) / (host.gpus or 1)
    devices = sorted(host.devices.items())
    return tuple((name, 1 if name.startswith("rdma/") else max(int(number * part), 1)) for name, number in devices)


class KubernetesFastNetwork(FastNetwork):
    def changes_machines(self, machines: Machines) -> bool:
        return True

    def fabric(self, machines: Machines) -> Fabric:
        try:
            listed = hosts.list_hosts(Api(machines.region))
        except CloudError:
            unseen = "the hosts cannot be listed now. The pods get RDMA or EFA only if those advertise it then."
            return Fabric(Speed.USUAL, unseen)
        return fabric_on(listed, machines)


def fabric_on(listed: Sequence[Host] | None, machines: Machines) -> Fabric:
    if pod_layer(listed, machines):
        return Fabric(Speed.RDMA)
    if listed is None:
        return Fabric(Speed.USUAL, f"finding RDMA or EFA needs the right to list nodes. {ADVICE}")
    lack = f"the hosts of {machines.region} do not advertise RDMA or EFA for {machines.count} such pods."
    if any(key.startswith("cloud.google.com/") for host in listed for key in host.labels):
        lack += " skystack does not set up GPUDirect."
    return Fabric(Speed.USUAL, f"{lack} {ADVICE}")
