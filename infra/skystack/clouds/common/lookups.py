"""Pulumi resources that make nothing. Each looks things up once and keeps the answers in the stack's state.

A program that looked them up on every run would move a live cluster to the newest image, or to another subnet.
"""

import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, TypeVar

from skystack.clouds.common.http import Json
from skystack.clouds.handler import Change, Handler, Properties
from skystack.errors import CloudError, InputError
from skystack.system.reporting import Reporter

# Seconds for a network that the same update is making to become usable. A NAT gateway takes about two minutes.
NEW_NETWORK_TIMEOUT = 180
T = TypeVar("T")


class NotFoundError(CloudError):
    """A network, subnet or group that the settings name is not there, or cannot be used yet."""


def patiently(
    find: Callable[[], T], inputs: Properties, reporter: Reporter, sleep: Callable[[float], None] = time.sleep
) -> T:
    """Returns what `find` does. If the input `mayBeNew` is set, it first waits for what is not found.

    A program hands over its network's id as soon as that exists, while Pulumi is still making its subnets and routes.
    """
    for _ in range(NEW_NETWORK_TIMEOUT // 2 if inputs.get("mayBeNew") else 0):
        try:
            return find()
        except NotFoundError as error:
            reporter.step(f"Waiting for the network. {error}")
            sleep(2)
    return find()


class NodeLookup(Handler):
    """Looks up what the nodes are made from and where they go. It looks again only when they are replaced."""

    # The inputs whose change replaces the nodes.
    replacing_inputs: ClassVar[tuple[str, ...]]

    @abstractmethod
    def look_up(self, inputs: Properties, previous: Properties, reporter: Reporter) -> Properties:
        """Returns the outputs. `previous` is the state for the nodes that are being replaced, or empty."""

    def diff(self, state: Properties, inputs: Properties, reporter: Reporter) -> Change:
        return Change([key for key in self.replacing_inputs if inputs.get(key) != state.get(key)])

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        return "site", inputs | self.look_up(inputs, {}, reporter)

    def update(self, resource_id: str, state: Properties, inputs: Properties, reporter: Reporter) -> Properties:
        return inputs | self.look_up(inputs, state, reporter)


class Reservation(NamedTuple):
    name: str
    free: int
    total: int
    # It is full of the very nodes that are being replaced, so all of it will be free.
    is_ours: bool
    # As the cloud describes it.
    details: Json


def choose_reservation(candidates: Sequence[Reservation], inputs: Properties, reporter: Reporter) -> Json:
    """Returns the details of the first reservation that can take all the nodes, or else warns and returns {}."""
    count = inputs.get("count", 1)
    for candidate in candidates:
        if (candidate.total if candidate.is_ours else candidate.free) >= count:
            return candidate.details
    for name, free, *_ in candidates:
        reporter.warn(f"The reservation {name} has room for {free} of {count:g} nodes, so it is not asked for.")
    return {}


def check_image(name: str, arch: str, size: int, inputs: Properties) -> None:
    """Raises InputError if an image is for another architecture than the nodes', or is larger than their disks."""
    if arch != inputs["arch"]:
        raise InputError(f"image_id: {name} is for {arch}, and {inputs['instanceType']} is {inputs['arch']}.")
    if size > inputs["diskSize"]:
        raise InputError(f"disk_size: the image {name} needs {size} GB, and the task gives {inputs['diskSize']}.")
