"""The optional abilities of the ssh cloud."""

from skystack.clouds.features import Capacity, Credentials, FastNetwork
from skystack.clouds.machines import Machines
from skystack.clouds.model import Fabric, LaunchFailure, Speed


class SshCapacity(Capacity):
    def preflight_replacement(self, machines: Machines) -> LaunchFailure | None:
        from skystack.clouds.ssh import host_selection

        return host_selection.preflight(machines, must_be_free=False)


class SshCredentials(Credentials):
    def verify(self) -> str:
        from skystack.clouds.ssh import host_selection, pools

        return host_selection.describe(pools.configured(), is_thorough=True)


class SshFastNetwork(FastNetwork):
    def fabric(self, machines: Machines) -> Fabric:
        # Nothing stands between a job and its host's adapters, so a pool is not passed over for a cloud that costs.
        return Fabric(Speed.RDMA, "skystack sets up no network in a pool. Jobs use whatever the hosts have.")
