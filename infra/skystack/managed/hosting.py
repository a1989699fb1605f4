"""The task of a controller's own cluster, which gets the very code that this client runs."""

import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import skystack
import skystack_agent
from skystack.clouds import config, registry
from skystack.clouds.features import Credentials
from skystack.clouds.machines import Machines
from skystack.clusters.ownership import CONTROLLER_BASE, CONTROLLER_PREFIX, CONTROLLER_RUN
from skystack.engine import install
from skystack.errors import InputError
from skystack.managed.desk import SERVE
from skystack.system import durations, home
from skystack.system.reporting import Reporter
from skystack.task import reader
from skystack.task.document import Value
from skystack.task.model import Autostop, Quantity, Resources, Task

# On the node, from its home.
BASE: str = CONTROLLER_BASE
RUN: str = CONTROLLER_RUN
HOME, INCOMING = f"{BASE}/home", f"{BASE}/incoming"
IDLE_MINUTES = 10
LAUNCHER = f"""\
#!/bin/sh
base=$HOME/{BASE}
code=$(CDPATH= cd "${{{{0%/*}}}}" && pwd)
export SKYSTACK_HOME="$base/home" PYTHONPATH="$code" PULUMI_HOME="$base/pulumi" PATH={{path}}"$PATH"
cd "$base" && exec {{python}} -P "$@"
"""
# The libraries' versions are known to work on this one. Left to itself, uv would fetch the newest.
SAME_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
ADOPT = f"~/{INCOMING}/run -m skystack.managed.upgrading"
INSTALL = f"""\
set -e
cd ~/{BASE}
[ -x python/bin/python ] || uv venv --quiet --python {SAME_PYTHON} python || uv venv --quiet --python '>=3.11' python
uv pip install --quiet --python python/bin/python --requirement incoming/requirements.txt
incoming/run -c 'from skystack.engine import install; from skystack.system.reporting import SILENT
install.ensure(SILENT)'
{ADOPT}
"""
REQUIREMENT = re.compile(r"(?P<name>[\w.-]+)(?P<extras>\[.*?\])?")


def cluster_name() -> str:
    return CONTROLLER_PREFIX + config.owner()


def task(section: Value, reporter: Reporter) -> Task:
    """Call with the lock of the code's copy. Raises InputError."""
    given = reader.from_value(section, registry.names)
    clouds = {one.cloud for one in given.resources}
    if len(clouds) > 1 or not (name := clouds.pop()) or not registry.has(name):
        section.fail(f"its resources need an infra that names one of: {', '.join(registry.names())}.")
    if any(one.use_spot for one in given.resources):
        section.fail("a controller on a spot machine would be lost with all its jobs.")
    cloud = registry.load(name)
    # A node that is not given tools is on this machine, where this Python and this Pulumi serve.
    code = stage(None if cloud.traits.installs_tools else install.ensure(reporter))
    return replace(
        given,
        resources=tuple(_sized(one) for one in given.resources),
        file_mounts={f"~/{INCOMING}": str(code)},
        setup=INSTALL if cloud.traits.installs_tools else ADOPT,
        places={**given.places, f"file_mounts.~/{INCOMING}": section.place},
    )


def _sized(asked: Resources) -> Resources:
    cloud = registry.load(asked.cloud or "")
    places = {**dict.fromkeys(["autostop", "cpus", "memory", "disk_size"], asked.places["cloud"]), **asked.places}
    if cloud.traits.uses_catalog and not (asked.instance_type or asked.cpus or asked.memory):
        asked = replace(asked, cpus=Quantity(2, "+"), memory=Quantity(8, "+"))
    if cloud.traits.has_sized_disks:
        asked = replace(asked, disk_size=asked.disk_size or 50)
    # The hook returns only when no job is left. So after a reboot too, the node carries on before it stops.
    idle = asked.autostop.idle_minutes if asked.autostop else IDLE_MINUTES
    autostop = (
        Autostop(idle, wait_for="jobs", hook=SERVE, hook_timeout=durations.LONGEST) if cloud.traits.can_stop else None
    )
    return replace(asked, autostop=autostop, places=places)


def refuse_unfit(controller: Machines, section: Value, clouds: set[str]) -> None:
    """`clouds` are those that a job will start on."""
    if controller.ttl:
        section.fail("a controller cannot have a lifetime, which would end it while it has jobs.")
    needy = sorted(name for name in clouds if registry.load(name).feature(Credentials).files())
    if needy and not controller.setting(config.IDENTITY):
        raise InputError(
            f"{section.place}: the controller would have no rights on {', '.join(needy)}, and no credential is sent "
            f"unless you ask. Under {controller.cloud}.{config.IDENTITY}, give {CONTROLLER_PREFIX}* the name of an "
            f"identity that may make clusters, or {config.UPLOAD} to upload your credential files."
        )


def stage(pulumi: Path | None) -> Path:
    """A folder that holds all that the node needs. Without a Pulumi, the node installs its own and its own Python."""
    python = shlex.quote(sys.executable) if pulumi else '"$base/python/bin/python"'
    files = {
        "run": LAUNCHER.format(python=python, path=f"{shlex.quote(str(pulumi.parent))}:" if pulumi else "").encode(),
        "requirements.txt": "".join(sorted(set(_requirements()))).encode(),
    }
    for package in skystack, skystack_agent:
        root = Path(package.__path__[0])
        sources = (path for path in root.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        files |= {str(path.relative_to(root.parent)): path.read_bytes() for path in sources}
    folder = home.folder("managed", "code")
    for path in folder.rglob("*"):
        if path.is_file() and files.get(str(path.relative_to(folder))) != path.read_bytes():
            path.unlink()
    for name, content in files.items():
        if not (path := folder / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            home.write_atomically(path, content, 0o700 if name == "run" else 0o600)
    return folder


def _requirements() -> Iterator[str]:
    """skystack's own, in the versions that are installed here. A task may name any cloud, for nodes or buckets."""
    for found in filter(None, map(REQUIREMENT.match, metadata.requires("skystack") or ())):
        if found["name"] != "skystack":
            with suppress(metadata.PackageNotFoundError):
                yield f"{found['name']}{found['extras'] or ''}=={metadata.version(found['name'])}\n"
