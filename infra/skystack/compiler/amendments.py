"""What a policy changes in a task. It is data, so a stack file can hold it for a machine that has no policy."""

import importlib
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, field, fields, replace
from functools import cache

from skystack.clouds import config, registry
from skystack.clouds.machines import Machines
from skystack.compiler.codec import from_pairs, to_pairs
from skystack.errors import InputError, PolicyError, did_you_mean
from skystack.system.reporting import Reporter
from skystack.task import quantities, variables
from skystack.task.document import Value
from skystack.task.model import Resources, Task
from skystack.task.resources import FIELDS, read_resources

LABEL, ENV = "labels.", "envs."
ORIGIN = "the policy"


@dataclass(frozen=True)
class PolicyRequest:
    """What a policy's callable is given."""

    cluster: str
    # Its secrets have names and no values.
    task: Task


@dataclass(frozen=True)
class Amendments:
    """Both map a field of `resources`, `labels.KEY` or `envs.NAME` to a value as it would be typed."""

    # For machines that have none: `ttl` and labels only.
    defaults: Mapping[str, str] = field(default_factory=dict)
    # Whatever the task says.
    forced: Mapping[str, str] = field(default_factory=dict)

    def beside(self, other: "Amendments") -> "Amendments":
        """What these have filled in is no gap for the other to fill."""
        return Amendments({**other.defaults, **self.defaults}, {**self.forced, **other.forced})

    def applied(self, task: Task) -> Task:
        """Raises InputError."""
        if not self.forced:
            return task
        labels, envs = _under(LABEL, self.forced), _under(ENV, self.forced)
        given = {key: Value(text, ORIGIN, key) for key, text in self.forced.items() if not key.startswith((LABEL, ENV))}
        for key in given.keys() - FIELDS:
            given[key].fail(f"is no field of resources, and no {LABEL}KEY or {ENV}NAME.{did_you_mean(key, FIELDS)}")
        for name in envs:
            if not variables.NAME.fullmatch(name) or name in task.secrets:
                raise InputError(f"{ORIGIN}: {ENV}{name}: is a secret of the task, or is no valid name.")
        layers, _ = read_resources(None, given, registry.names)
        if len(layers) > 1:
            raise InputError(f"{ORIGIN}: accelerators: expected a single one.")
        alternatives = tuple(_overlaid(one, layers[0], labels) for one in task.resources)
        return replace(task, resources=alternatives, envs={**task.envs, **envs})

    def filled(self, machines: Machines) -> Machines:
        if not self.defaults:
            return machines
        honours = registry.load(machines.cloud).honours
        if "ttl" in self.defaults and "ttl" in honours and not machines.ttl:
            machines = replace(machines, ttl=quantities.lifetime(Value(self.defaults["ttl"], ORIGIN, "ttl")))
        labels = _under(LABEL, self.defaults) if "labels" in honours else {}
        return replace(machines, labels=to_pairs(labels | from_pairs(machines.labels)))

    def in_effect(self, machines: Machines) -> "Amendments":
        """Without the defaults that these machines, as the task has them, do not need."""
        items = self.defaults.items()
        return replace(self, defaults={k: v for k, v in items if Amendments({k: v}).filled(machines) != machines})

    def announce(self, reporter: Reporter) -> None:
        # A variable's value may be long, or not for a log.
        pairs = [*to_pairs(self.defaults), *(k if k.startswith(ENV) else f"{k}={v}" for k, v in self.forced.items())]
        if pairs:
            reporter.note(f"The policy sets {', '.join(pairs)}.")


def _under(prefix: str, values: Mapping[str, str]) -> dict[str, str]:
    return {key.removeprefix(prefix): text for key, text in values.items() if key.startswith(prefix)}


def _overlaid(below: Resources, above: Resources, labels: Mapping[str, str]) -> Resources:
    changes = {f.name: getattr(above, f.name) for f in fields(above) if f.name in above.places}
    places = {**below.places, **above.places}
    if labels:
        changes["labels"], places = {**(below.labels or {}), **labels}, {"labels": f"{ORIGIN}: labels", **places}
    return replace(below, **changes, places=places)


def ask(target: Value, cluster: str, task: Task) -> dict[str, str]:
    """What the callable sets. Whatever goes wrong in it is a PolicyError."""
    request = PolicyRequest(cluster, replace(task, secrets=dict.fromkeys(task.secrets)))
    try:
        # Standard output may be promised to JSON.
        with redirect_stdout(sys.stderr):
            forced = _texts(_load(target.text(), str(config.path().parent))(request))
        Amendments(forced=forced).applied(task)
    except PolicyError as error:
        raise PolicyError(f"The policy at {target.origin} refuses this:\n  {error}") from None
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise PolicyError(
            f"{target.place}: {target.text()} failed: {cause}\n"
            "Nothing is launched or deployed until the policy is mended."
        ) from error
    return forced


def _texts(answer: object) -> dict[str, str]:
    if answer is None:
        return {}
    if not isinstance(answer, Mapping):
        raise InputError(f"it must return None or a map of amendments, not {type(answer).__name__}.")
    for key, value in answer.items():
        if not isinstance(key, str) or "=" in key or not isinstance(value, str | int | float):
            raise InputError(f"{key}: an amendment is a field's name with text, a number or a boolean.")
    return {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in answer.items()}


@cache
def _load(target: str, folder: str) -> Callable[[PolicyRequest], object]:
    place, _, name = target.rpartition(":")
    if not place or not name.isidentifier():
        raise InputError("expected MODULE:FUNCTION or FILE.py:FUNCTION.")
    if place.endswith(".py"):
        import runpy

        found = runpy.run_path(os.path.join(folder, os.path.expanduser(place)))
    else:
        found = vars(importlib.import_module(place))
    if not callable(function := found.get(name)):
        raise InputError(f"{place} has no function {name}.")
    loaded: Callable[[PolicyRequest], object] = function
    return loaded
