"""The interface to one resource type of skystack's Pulumi plugin."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar

from skystack.system.reporting import Reporter

Properties = dict[str, Any]


@dataclass(frozen=True)
class Change:
    """How a resource's inputs differ from its state."""

    # Empty if nothing changes.
    fields: Collection[str] = ()
    # A replacement deletes first, since two machines at once need twice the quota.
    replaces: bool = False


class Handler(ABC):
    """Creates, reads, updates and deletes resources of one type. Raise SkystackError to fail the step.

    `state` is what create, read or update last returned.
    """

    # Outputs that Pulumi must encrypt.
    secret_outputs: ClassVar[Collection[str]] = ()
    # Outputs that no update changes, so a preview can go on with their values.
    stable_outputs: ClassVar[Collection[str]] = ()
    # Inputs whose change replaces the resource.
    replacing_inputs: ClassVar[Collection[str]] = ()

    def diff(self, state: Properties, inputs: Properties, reporter: Reporter) -> Change:
        """Compares new inputs with the state. In a preview, an input that is not yet known is None."""
        changed = [key for key in inputs if inputs[key] != state.get(key)]
        return Change(changed, replaces=any(key in self.replacing_inputs for key in changed))

    @abstractmethod
    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        """Creates the resource, and returns its id and state."""

    def read(self, resource_id: str, state: Properties, reporter: Reporter) -> Properties | None:
        """Returns the state as it really is, or None only if the resource is known to be gone."""
        return state

    def update(self, resource_id: str, state: Properties, inputs: Properties, reporter: Reporter) -> Properties:
        return {**state, **inputs}

    def delete(self, resource_id: str, state: Properties, reporter: Reporter) -> None:  # noqa: B027
        """Deletes the resource. Must succeed when it is already gone."""
