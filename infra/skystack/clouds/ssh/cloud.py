"""What the ssh cloud can do. Its parts load lazily, so that `status` stays quick."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from skystack.clouds.base import Cloud, Observer
from skystack.clouds.model import ClusterRef, Fabric, Placement, Scope, Setback, Speed
from skystack.errors import CloudError, InputError

if TYPE_CHECKING:
    from skystack.clouds.graph import CloudGraph, GraphInputs
    from skystack.clouds.handler import Handler
    from skystack.clouds.machines import Machines, Offer
    from skystack.task.document import Value
    from skystack.task.model import Resources


class SshCloud(Cloud):
    name = "ssh"
    # skystack leaves a host's firewall alone, so a port is as open as the host has it.
    honours = frozenset({"accelerator", "cpus", "memory", "disk_size", "ports", "labels", "max_hourly_cost"})
    replacing = frozenset({"region", "zone"})
    equips_nodes = True
    has_docker = True
    can_stop = True
    patience = 30

    def check(self) -> str:
        from skystack.clouds.ssh import overview

        return overview.describe(is_thorough=False)

    def recheck(self) -> str:
        from skystack.clouds.ssh import overview

        return overview.describe(is_thorough=True)

    def account(self, placement: Placement) -> str:
        from skystack.clouds.ssh import claims

        return claims.account()

    def settings(self, section: Value) -> dict[str, str]:
        from skystack.clouds.ssh import pools

        # The hosts are no part of the hash: a pool can grow under a live cluster.
        pools.read(section)
        return {}

    def offers(self, resources: Resources) -> list[Offer]:
        from skystack.clouds.ssh import host_selection

        placements = _placements(resources)
        # A task that names the cloud compiles without a connection. Whether a host is free is for `preflight`.
        if resources.cloud is None:
            placements = [
                p for p in placements if not host_selection.Search(p, resources, must_be_free=False).failure()
            ]
        return [host_selection.offer_for(resources, placement) for placement in placements]

    def shape(self, machines: Machines, resources: Resources) -> Machines:
        if machines.zone and machines.count > 1:
            cause = f"a host holds one node, and the task has {machines.count}. Name only the pool."
            raise InputError(f"{resources.places.get('zone', 'infra')}: {cause}")
        return machines

    def fabric(self, machines: Machines) -> Fabric:
        # Nothing stands between a job and its host's adapters, so a pool is not passed over for a cloud that costs.
        return Fabric(Speed.RDMA, "skystack sets up no network in a pool. Jobs use whatever the hosts have.")

    def preflight(self, machines: Machines) -> Setback | None:
        return self._lack_of_hosts(machines, must_be_free=True)

    def preflight_successor(self, machines: Machines) -> Setback | None:
        return self._lack_of_hosts(machines, must_be_free=False)

    def _lack_of_hosts(self, machines: Machines, must_be_free: bool) -> Setback | None:
        from skystack.clouds.ssh import host_selection

        search = host_selection.Search(machines.placement, host_selection.demands(machines), must_be_free)
        failure = search.failure(machines.count)
        return self.classify(failure)._replace(is_final=search.is_hopeless(machines.count)) if failure else None

    def classify(self, failure: str) -> Setback:
        from skystack.clouds.ssh.host_selection import NO_VACANCY

        if (start := failure.find(NO_VACANCY)) < 0:
            return super().classify(failure)
        cause = failure[start:].partition("\n")[0]
        names_host = cause[len(NO_VACANCY) :].split()[0].count("/") > 1
        return Setback(Scope.ZONE if names_host else Scope.REGION, cause)

    def exposure(self, machines: Machines) -> None:
        return None

    def observer(self, cluster: ClusterRef) -> Observer:
        from skystack.clouds.ssh.observer import SshObserver

        return SshObserver(cluster)

    def graph(self, inputs: GraphInputs) -> CloudGraph:
        from skystack.clouds.ssh.resources import SshGraph

        return SshGraph(inputs)

    def handlers(self) -> Mapping[str, Handler]:
        from skystack.clouds.ssh.node_handler import NodeHandler

        return {"Node": NodeHandler()}


def _placements(resources: Resources) -> list[Placement]:
    from skystack.clouds.ssh import overview, pools

    # A region without a cloud is some real cloud's.
    if resources.cloud is None and (resources.region or resources.zone):
        return []
    try:
        if resources.region:
            pools.hosts_at(placement := Placement(resources.region, resources.zone))
            return [placement]
        every = overview.configured().items()
    except CloudError as error:
        raise InputError(str(error)) from None
    return [Placement(p, resources.zone) for p, hosts in every if any(resources.zone in (None, h.name) for h in hosts)]
