"""Waits for the Outputs among a component's arguments, and keeps track of what is unknown and what is secret."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pulumi

from skystack.compiler.component import UNKNOWN
from skystack.errors import InputError

Place = tuple[str, ...]
VARIABLES = (("envs",), ("secrets",), ("task", "envs"), ("task", "secrets"))
SCRIPTS = (("task", "setup"), ("task", "run"))
LEFT_OUT = object()


@dataclass
class Arguments:
    """The arguments as plain data. See `Request.arguments`."""

    values: dict[str, Any] = field(default_factory=dict, repr=False)
    # The resources that they come from.
    sources: set[pulumi.Resource] = field(default_factory=set)
    incomplete: set[str] = field(default_factory=set)
    are_known: bool = True
    _secret_places: list[Place] = field(default_factory=list)

    @classmethod
    async def of(cls, given: Mapping[str, object]) -> "Arguments":
        """Raises InputError for a secret anywhere but in a variable. A secret in `envs` moves to `secrets`."""
        found = cls()
        values = await found._plain(given, (), is_secret=False)
        found.values = {key: value for key, value in values.items() if value is not None}
        for *section, name in found._secret_places:
            owner = found.values["task"] if section[0] == "task" else found.values
            if section[-1] == "envs":
                secrets = owner.get("secrets") or {}
                # A task may list its secrets by name.
                secrets = secrets if isinstance(secrets, dict) else dict.fromkeys(secrets)
                owner["secrets"] = secrets | {name: owner["envs"].pop(name)}
        return found

    async def _plain(self, value: object, place: Place, *, is_secret: bool) -> Any:
        if isinstance(value, pulumi.Output) or inspect.isawaitable(value):
            output: pulumi.Output[object] = pulumi.Output.from_input(value)
            self.sources |= await output.resources()
            is_secret = is_secret or await output.is_secret()
            if await output.is_known():
                return await self._plain(await output.future(), place, is_secret=is_secret)
            self.are_known = False
            if place[:-1] not in VARIABLES and place not in SCRIPTS:
                self.incomplete.add(place[0])
                return LEFT_OUT
            value = UNKNOWN
        if isinstance(value, Mapping):
            entries = {str(k): await self._plain(v, (*place, str(k)), is_secret=is_secret) for k, v in value.items()}
            return {key: entry for key, entry in entries.items() if entry is not LEFT_OUT}
        if isinstance(value, list | tuple):
            items = [await self._plain(v, (*place, str(n)), is_secret=is_secret) for n, v in enumerate(value)]
            return [item for item in items if item is not LEFT_OUT]
        if is_secret and place[:-1] not in VARIABLES:
            raise InputError(
                f"{'.'.join(place)} is a secret, and would be stored in the clear. "
                "Give it in `secrets`, and have the script read it from its environment."
            )
        if is_secret:
            self._secret_places.append(place)
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if not isinstance(value, str | int | float | None):
            raise InputError(
                f"{'.'.join(place)}: expected text, a number, a list or a map, not {type(value).__name__}."
            )
        return value
