"""The optional abilities of the ssh cloud. Each method imports only what it needs, so that `status` stays quick."""

from __future__ import annotations

from typing import TYPE_CHECKING

from skystack.clouds.features import Capacity, Credentials, FastNetwork
from skystack.clouds.model import Fabric, LaunchFailure, Speed

if TYPE_CHECKING:
    from skystack.clouds.machines import Machines


class SshCapacity(Capacity):
    def preflight_replacement(self, machines: Machines) -> LaunchFailure | None:
        from skystack.clouds.ssh import host_selection

        return host_selection.preflight(machines, must_be_free=False)


class SshCredentials(Credentials):
    def verify(self) -> str:
        from skystack.clouds.ssh import overview

        return overview.describe(is_thorough=True)


class SshFastNetwork(FastNetwork):
    def fabric(self, machines: Machines) -> Fabric:
        # Nothing stands between a job and its host's adapters, so a pool is not passed over for a cloud that costs.
        return Fabric(Speed.RDMA, "skystack sets up no network in a pool. Jobs use whatever the hosts have.")
