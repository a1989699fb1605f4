"""One resource type of skystack's provider plugin."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar

from skystack.system.reporting import Reporter

Properties = dict[str, Any]


@dataclass(frozen=True)
class Change:
    # Empty if nothing changes.
    fields: Collection[str] = ()
    # A replacement deletes first, since two machines at once need twice the quota.
    replaces: bool = False


class Handler(ABC):
    """`state` is what create, read or update last returned. Raise SkystackError to fail the step."""

    # Outputs that Pulumi must encrypt.
    secret_outputs: ClassVar[Collection[str]] = ()
    # Outputs that no update changes, so a preview can go on with their values.
    stable_outputs: ClassVar[Collection[str]] = ()

    def diff(self, state: Properties, inputs: Properties, reporter: Reporter) -> Change:
        """In a preview, an input that is not yet known is None."""
        return Change([key for key in inputs if inputs[key] != state.get(key)])

    @abstractmethod
    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        """The id and the state."""

    def read(self, resource_id: str, state: Properties, reporter: Reporter) -> Properties | None:
        """The state as it really is; None only if the resource is known to be gone."""
        return state

    def update(self, resource_id: str, state: Properties, inputs: Properties, reporter: Reporter) -> Properties:
        return {**state, **inputs}

    def delete(self, resource_id: str, state: Properties, reporter: Reporter) -> None:  # noqa: B027
        """Must succeed when the resource is already gone."""
