"""Finding a host of a pool that is free and large enough."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future, as_completed, wait
from dataclasses import dataclass, field
from typing import Any

from skystack.clouds.machines import Machines, Offer
from skystack.clouds.model import LaunchFailure, Placement, Scope
from skystack.clouds.size import Size
from skystack.clouds.ssh import calls, pools
from skystack.clouds.ssh.pools import Host
from skystack.errors import CloudError
from skystack.task import quantities
from skystack.task.document import Value
from skystack.task.model import Quantity, Resources

NO_VACANCY = "No host is free and fits in"


def offer_for(resources: Resources, placement: Placement) -> Offer:
    """The demands themselves, since no host is asked or chosen before the node is made."""
    cpus = resources.cpus.value if resources.cpus else None
    memory = resources.memory.value * ((cpus or 1) if resources.memory.rule == "x" else 1) if resources.memory else None
    gpu = str(resources.accelerator) if resources.accelerator else None
    # Failover rules out a type, and must not rule out a smaller demand along with a larger one.
    kind = "-".join(filter(None, ["host", f"{cpus:g}CPU" if cpus else None, f"{memory:g}GB" if memory else None, gpu]))
    return Offer("ssh", *placement, kind, False, 0.0, gpu, cpus, memory)


def demands(machines: Machines) -> Resources:
    gpu = quantities.accelerators(Value(machines.accelerator, "accelerator"))[0] if machines.accelerator else None
    cpus, memory = (Quantity(size, "+") if size else None for size in (machines.cpus, machines.memory))
    return Resources(accelerator=gpu, cpus=cpus, memory=memory, disk_size=machines.disk_size)


def shortfall(seen: Mapping[str, Any], wanted: Resources) -> str | None:
    lacking = Size.of(seen["size"]).shortfall(wanted)
    return f"the task {lacking[1]}" if lacking else None


@dataclass
class Search:
    placement: Placement
    wanted: Resources
    must_be_free: bool = True
    reasons: dict[Host, str] = field(default_factory=dict)
    # What each host that has answered calls itself.
    names: dict[Host, str] = field(default_factory=dict)
    too_small: set[Host] = field(default_factory=set)

    def candidates(self) -> Iterator[tuple[Host, str]]:
        """Each host that would do, with its mark. Those with the fewest GPUs come first, and slow ones last."""
        asked = calls.call_all(pools.hosts_at(self.placement), "look", measure=True)
        wait(asked.values(), calls.COURTESY)
        prompt = [host for host, future in asked.items() if future.done()]
        slow = {future: host for host, future in asked.items() if host not in prompt}
        fitting = [host for host in prompt if self._fits(host, asked[host])]
        for host in sorted(fitting, key=lambda host: len(asked[host].result()["size"]["gpus"])):
            yield host, asked[host].result()["mark"]
        for future in as_completed(slow):
            if self._fits(slow[future], future):
                yield slow[future], future.result()["mark"]

    def failure(self, count: int = 1) -> str | None:
        """Why there are fewer candidates than this, if there are."""
        # One machine may be listed under two names, and machines copied from one image may have one mark.
        marks = set()
        for host, mark in self.candidates():
            marks.add((mark, self.names[host]))
            if len(marks) == count:
                return None
        if not marks:
            return str(self)
        lead = f"{NO_VACANCY} {self.placement.within('ssh')} for node {len(marks) + 1} of {count}."
        return " ".join([lead, *self.reasons.values()])

    def is_hopeless(self, count: int) -> bool:
        """After a search: whether there would be too few hosts even if all were free and answered."""
        return len(set(pools.hosts_at(self.placement)) - self.too_small) < count

    def refuse(self, host: Host, reason: str) -> None:
        self.reasons[host] = f"Host {host.name}: {reason}."

    def __str__(self) -> str:
        return " ".join([f"{NO_VACANCY} {self.placement.within('ssh')}.", *self.reasons.values()])

    def _fits(self, host: Host, answer: "Future[Any]") -> bool:
        try:
            self.names[host] = answer.result().get("name", "")
            if reason := shortfall(answer.result(), self.wanted):
                self.too_small.add(host)
                self.refuse(host, reason)
            elif self.must_be_free and (holder := answer.result()["holder"]):
                self.refuse(host, f"held by {holder}")
        except CloudError as error:
            self.reasons[host] = str(error)
        return host not in self.reasons


def preflight(machines: Machines, must_be_free: bool) -> LaunchFailure | None:
    search = Search(machines.placement, demands(machines), must_be_free)
    failure = search.failure(machines.count)
    return classify(failure)._replace(is_final=search.is_hopeless(machines.count)) if failure else None


def classify(failure: str) -> LaunchFailure:
    if (start := failure.find(NO_VACANCY)) < 0:
        return LaunchFailure(Scope.EVERYTHING, failure)
    cause = failure[start:].partition("\n")[0]
    names_host = cause[len(NO_VACANCY) :].split()[0].count("/") > 1
    return LaunchFailure(Scope.ZONE if names_host else Scope.REGION, cause)
