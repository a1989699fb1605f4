"""Finds the hosts of a pool that are free and large enough."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future, as_completed, wait
from dataclasses import dataclass, field
from typing import Any

from skystack.clouds.common.errors import ErrorTable, Rule
from skystack.clouds.common.own_machines import MachineSize, is_for_a_real_cloud
from skystack.clouds.features import Capacity
from skystack.clouds.machines import Machines, Offer
from skystack.clouds.model import LaunchFailure, Placement, Scope
from skystack.clouds.ssh import pools, transport
from skystack.clouds.ssh.pools import Host
from skystack.errors import CloudError, InputError, SkystackError
from skystack.task import quantities
from skystack.task.document import Value
from skystack.task.model import Quantity, Resources

# The codes of a failed search, which rules out the host that was named, or else the pool.
HOST_FULL, POOL_FULL = "host-full", "pool-full"
ERRORS = ErrorTable([Rule(Scope.ZONE, code=HOST_FULL), Rule(Scope.REGION, code=POOL_FULL)])


def offers(resources: Resources) -> list[Offer]:
    placements = _placements(resources)
    # A task that names the cloud compiles without a connection. Whether a host is free is for `preflight`.
    if resources.cloud is None:
        placements = [one for one in placements if not HostSearch(one, resources, must_be_free=False).failure()]
    return [offer_for(resources, placement) for placement in placements]


def _placements(resources: Resources) -> list[Placement]:
    if is_for_a_real_cloud(resources):
        return []
    try:
        if resources.region:
            pools.hosts_at(placement := Placement(resources.region, resources.zone))
            return [placement]
        every = pools.configured().items()
    except CloudError as error:
        raise InputError(str(error)) from None
    return [Placement(p, resources.zone) for p, hosts in every if any(resources.zone in (None, h.name) for h in hosts)]


def offer_for(resources: Resources, placement: Placement) -> Offer:
    """Returns an offer of exactly what the task asks for, since no host is chosen before the node is created."""
    cpus = resources.cpus.value if resources.cpus else None
    memory = resources.memory.value * ((cpus or 1) if resources.memory.rule == "x" else 1) if resources.memory else None
    gpu = str(resources.accelerator) if resources.accelerator else None
    # Failover rules out a type, and must not rule out a smaller size along with a larger one.
    kind = "-".join(filter(None, ["host", f"{cpus:g}CPU" if cpus else None, f"{memory:g}GB" if memory else None, gpu]))
    return Offer("ssh", *placement, kind, False, 0.0, gpu, cpus, memory)


def required_resources(machines: Machines) -> Resources:
    gpu = quantities.accelerators(Value(machines.accelerator, "accelerator"))[0] if machines.accelerator else None
    cpus, memory = (Quantity(size, "+") if size else None for size in (machines.cpus, machines.memory))
    return Resources(accelerator=gpu, cpus=cpus, memory=memory, disk_size=machines.disk_size)


def shortfall(seen: Mapping[str, Any], wanted: Resources) -> str | None:
    """Returns why the host that gave this answer is too small, if it is."""
    lacking = MachineSize.of(seen["size"]).shortfall(wanted)
    return f"the task {lacking[1]}" if lacking else None


@dataclass
class HostSearch:
    placement: Placement
    wanted: Resources
    must_be_free: bool = True
    reasons: dict[Host, str] = field(default_factory=dict)
    # What each host that has answered calls itself.
    names: dict[Host, str] = field(default_factory=dict)
    too_small: set[Host] = field(default_factory=set)

    def candidates(self) -> Iterator[tuple[Host, str]]:
        """Yields each host that fits, with the mark of its machine and login. Fewest GPUs first, slow hosts last."""
        asked = transport.call_all(pools.hosts_at(self.placement), "look", measure=True)
        wait(asked.values(), transport.OPTIONAL_HOST_TIMEOUT)
        answered = [host for host, future in asked.items() if future.done()]
        slow = {future: host for host, future in asked.items() if host not in answered}
        fitting = [host for host in answered if self._fits(host, asked[host])]
        for host in sorted(fitting, key=lambda host: len(asked[host].result()["size"]["gpus"])):
            yield host, asked[host].result()["mark"]
        for future in as_completed(slow):
            if self._fits(slow[future], future):
                yield slow[future], future.result()["mark"]

    def failure(self, count: int = 1) -> SkystackError | None:
        """Returns why fewer than `count` hosts fit, or None if enough do."""
        # One machine may be listed under two names, and machines copied from one image may have one mark.
        marks = set()
        for host, mark in self.candidates():
            marks.add((mark, self.names[host]))
            if len(marks) == count:
                return None
        return self.error(f" for node {len(marks) + 1} of {count}" if marks else "")

    def is_hopeless(self, count: int) -> bool:
        """Whether the search found that there would be too few hosts even if all were free and answered."""
        return len(set(pools.hosts_at(self.placement)) - self.too_small) < count

    def reject(self, host: Host, reason: str) -> None:
        self.reasons[host] = f"Host {host.name}: {reason}."

    def error(self, node: str = "") -> SkystackError:
        lead = f"No host is free and fits in {self.placement.within('ssh')}{node}."
        return SkystackError(
            " ".join([lead, *self.reasons.values()]), code=HOST_FULL if self.placement.zone else POOL_FULL
        )

    def _fits(self, host: Host, answer: "Future[Any]") -> bool:
        try:
            self.names[host] = answer.result().get("name", "")
            if reason := shortfall(answer.result(), self.wanted):
                self.too_small.add(host)
                self.reject(host, reason)
            elif self.must_be_free and (holder := answer.result()["holder"]):
                self.reject(host, f"held by {holder}")
        except CloudError as error:
            self.reasons[host] = str(error)
        return host not in self.reasons


def preflight(machines: Machines, must_be_free: bool) -> LaunchFailure | None:
    search = HostSearch(machines.placement, required_resources(machines), must_be_free)
    failure = search.failure(machines.count)
    return ERRORS.classify(failure)._replace(is_final=search.is_hopeless(machines.count)) if failure else None


def describe(every: Mapping[str, list[Host]], *, is_thorough: bool) -> str:
    """Describes the pools' hosts, and raises CloudError if none answers. Unless thorough, one answer is enough."""
    asked = transport.call_all({host for hosts in every.values() for host in hosts}, "look", measure=is_thorough)
    if not is_thorough and any(not answer.exception() for answer in as_completed(asked.values())):
        return f"pools: {', '.join(every)}"

    def line(host: Host) -> str:
        if error := asked[host].exception():
            return str(error)
        seen = asked[host].result()
        use = f"held by {seen['holder']}" if seen["holder"] else "free"
        return f"Host {host.name}: {MachineSize.of(seen['size'])}; {use}."

    text = " ".join(f"Pool {pool}: {' '.join(map(line, hosts))}" for pool, hosts in every.items())
    if all(answer.exception() for answer in asked.values()):
        raise CloudError(text)
    return text


class SshCapacity(Capacity):
    def preflight_replacement(self, machines: Machines) -> LaunchFailure | None:
        return preflight(machines, must_be_free=False)
