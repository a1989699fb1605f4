"""Loads a third party's cloud. Its declarations are checked, and its faults become errors that name it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from functools import partial
from types import FunctionType
from typing import Any

from skystack.clouds.base import Cloud, import_object
from skystack.clouds.features import Prices
from skystack.clouds.machines import TASK_PREFIX, Machines
from skystack.errors import CloudError, SkystackError, did_you_mean
from skystack.task.model import Resources

# The modules whose classes declare the methods that skystack calls on a plugin.
INTERFACES = {f"skystack.clouds.{module}" for module in ("base", "features", "graph", "handler", "common.rest")}


def load(name: str, path: str) -> Cloud:
    """Returns the cloud of an entry point. Raises CloudError."""
    plugin = f"The plugin for the cloud {name}"
    try:
        cloud: Cloud = import_object(path)()
        problems = " It ".join(_problems(name, cloud))
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise CloudError(f"{plugin} cannot be loaded: {cause}. Upgrade or uninstall it.") from error
    if problems:
        raise CloudError(f"{plugin} {problems} Upgrade or uninstall it.")
    _guard(plugin, cloud)
    return cloud


def _problems(name: str, cloud: Cloud) -> Iterator[str]:
    if not hasattr(cloud, "supported_fields"):
        # Its traits would be ignored in silence, among them the delay that makes an empty listing credible.
        yield "was written for an older skystack."
        return
    if cloud.name != name:
        yield f"has the `name` {cloud.name!r}, which must be that of its entry point."
    if cloud.traits.uses_catalog and Prices not in cloud.features:
        yield "sets `uses_catalog`, and has no `Prices` in its `features`."
    of_task = (TASK_PREFIX + key for key in (*cloud.traits.task_config, "volumes"))
    of_machines = {*(one.name for one in fields(Machines)), *cloud.traits.setting_names, *of_task}
    for member, given, valid in (
        ("supported_fields", cloud.supported_fields, {one.name for one in fields(Resources)}),
        ("replacing", cloud.replacing, of_machines),
        ("immutable", cloud.traits.immutable, of_machines),
    ):
        for word in sorted(set(given) - valid):
            hint = did_you_mean(word, valid) or f" Choose from: {', '.join(sorted(valid))}."
            yield f"has the unknown name {word!r} in `{member}`.{hint}"


def _guard(plugin: str, thing: Any) -> None:
    """Routes the interface's methods of a cloud, or of what it has returned, through `_call`. Checks listed ids."""
    if isinstance(thing, list | Mapping):
        for item in thing.values() if isinstance(thing, Mapping) else thing:
            is_record = type(item).__module__ in ("skystack.clouds.model", "skystack.clouds.common.rest")
            if is_record and not isinstance(item_id := getattr(getattr(item, "node", item), "id", ""), str):
                raise TypeError(f"an id must be text, and {item_id!r} is not. Use str()")
            _guard(plugin, item)
    for base in type(thing).__mro__:
        for name, member in vars(base).items() if base.__module__ in INTERFACES else ():
            if isinstance(member, FunctionType) and not name.startswith("_"):
                vars(thing).setdefault(name, partial(_call, plugin, name, getattr(thing, name)))


def _call(plugin: str, name: str, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        _guard(plugin, result := method(*args, **kwargs))
    except (SkystackError, OSError):
        raise
    except Exception as error:
        # As a CloudError, a listing that has failed counts as unknown.
        cause = f"{type(error).__name__}: {error}"
        raise CloudError(f"{plugin} has failed in `{name}`: {cause}. Tell its author.", is_final=True) from error
    return result
