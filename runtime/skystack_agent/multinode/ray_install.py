"""Installs Ray into an environment of its own, where nothing that a task installs can reach it."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Mapping

from skystack_agent.errors import AgentError
from skystack_agent.node import Node
from skystack_agent.tools import bootstrap, commands
from skystack_agent.tools.install import run
from skystack_agent.wire import Wire

# ray_node.py and scripts/ray/raylet.sh are tested with just this release.
RELEASE = "2.61.0"
OLDEST_PYTHON, NEWEST_PYTHON = (3, 10), (3, 13)


def folder(node: Node) -> str:
    return os.path.join(node.state, f"ray-{RELEASE}")


def python(node: Node) -> str:
    return os.path.join(folder(node), "bin", "python")


def is_installed(node: Node) -> bool:
    return os.path.exists(_installed_flag(node)) and os.path.exists(python(node))


def begin(node: Node, wire: Wire) -> None:
    """Creates Ray's environment. This part needs a client, which sends pip."""
    shutil.rmtree(folder(node), ignore_errors=True)
    if _suits_ray():
        bootstrap.make_environment(node, folder(node), sys.executable, sys.version_info[:2], wire, is_isolated=True)


def finish(node: Node, variables: Mapping[str, str]) -> None:
    """Installs Ray. `variables` are the task's settings for pip and uv, such as a mirror."""
    wanted = ["--only-binary=:all:", f"ray=={RELEASE}"]
    try:
        if _suits_ray():
            pip = [python(node), "-I", "-m", "pip", "install", "--disable-pip-version-check", "--no-compile"]
            run("`pip install ray`", [*pip, "--no-user", *wanted], variables)
        else:
            uv, versions = commands.uv(node, "uv"), ">={}.{},<={}.{}".format(*OLDEST_PYTHON, *NEWEST_PYTHON)
            run("finding a Python for Ray", [uv, "venv", "--no-project", "--python", versions, folder(node)], variables)
            run("`uv pip install ray`", [uv, "pip", "install", "--python", python(node), *wanted], variables)
    except AgentError as error:
        raise AgentError(
            f"{error}\nTo install from a mirror, set PIP_INDEX_URL in the task's envs or secrets"
        ) from None
    open(_installed_flag(node), "w").close()


def _suits_ray() -> bool:
    return OLDEST_PYTHON <= sys.version_info[:2] <= NEWEST_PYTHON


def _installed_flag(node: Node) -> str:
    return os.path.join(folder(node), "installed")
