"""The container on a cluster's machines: what a task and the config file say about it."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from skystack.clouds import registry
from skystack.clouds.config import RUN_OPTIONS
from skystack.clouds.machines import TASK_PREFIX, Machines
from skystack.compiler.codec import from_pairs, to_pairs
from skystack.errors import InputError
from skystack.task.containers import HUB, LOGIN, SERVER, login_server, registry_of
from skystack.task.model import Resources, Task


class Container(NamedTuple):
    image: str
    options: tuple[str, ...]

    def __str__(self) -> str:
        return shlex.join([self.image, *self.options])


def with_container(machines: Machines, kept: Machines, task: Task, resources: Resources) -> Machines:
    """Returns the machines with the task's container image, or else that of `kept`, and its run options.

    Run options are kept only with an image, so that those in the config file do not change the hash of other clusters.
    """
    has_docker = registry.load(machines.cloud).traits.has_docker
    image = (resources.container_in(machines.region) or kept.container) if has_docker else None
    settings = from_pairs(machines.settings)
    section = task.config.get("docker")
    if isinstance(section, Mapping) and "run_options" in section:
        settings[TASK_PREFIX + RUN_OPTIONS] = json.dumps(section["run_options"])
    # As in SkyPilot, the task's replace the config file's.
    if TASK_PREFIX + RUN_OPTIONS in settings or not image:
        settings.pop(RUN_OPTIONS, None)
    if not image:
        settings.pop(TASK_PREFIX + RUN_OPTIONS, None)
    elif resources.image_id and not re.fullmatch(r"\w[\w.:/@\[\]-]*", image, re.ASCII):
        raise InputError(f'{resources.places["image_id"]}: "{image}" is not a valid name for a container image.')
    else:
        _check_login_is_complete(task)
    return replace(machines, container=image, settings=to_pairs(settings))


def _check_login_is_complete(task: Task) -> None:
    given = {name: kind for kind in ("envs", "secrets") for name in LOGIN if name in getattr(task, kind)}
    if given and (missing := [name for name in LOGIN if name not in given]):
        name, kind = next(iter(given.items()))
        place = task.places.get(f"{kind}.{name}", name)
        raise InputError(f"{place}: a registry's login also needs {' and '.join(missing)}.")


def for_machines(machines: Machines, variables: Mapping[str, str]) -> Container | None:
    """Returns the machines' container. As in SkyPilot, an image without a registry is taken from the login's server."""
    if not (image := machines.container):
        return None
    server = login_server(variables.get(SERVER, ""))
    if server and server != HUB and not registry_of(image):
        image = f"{server}/{image}"
    options: Sequence[str] | None = machines.of_task(RUN_OPTIONS)
    return Container(image, tuple(json.loads(machines.setting(RUN_OPTIONS) or "[]") if options is None else options))


def describe_loss(before: Container | None, after: Container | None) -> str | None:
    """Describes the change if it discards an existing container, and otherwise returns None."""
    return f"{before} -> {after or '(none)'}" if before and before != after else None
