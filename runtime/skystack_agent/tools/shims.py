"""Shims: commands that install a missing tool when they are first called. Hosts and containers share them.

`tools` is the folder that holds them and `install_to` the folder to install into, both as the scripts will see them.
The `for_*` functions return each file's text by its path in `tools`.
"""

from __future__ import annotations

import os
import shlex
from contextlib import suppress

from skystack_agent import scripts
from skystack_agent.jobs import settings

# The second line of each script, by which a copy in /usr/local/bin is known to be skystack's.
MARK = "# A stand-in of skystack's."
# SkyPilot's images have these.
PACKAGES = {
    "curl": "curl",
    "git": "git",
    "make": "make",
    "patch": "patch",
    "rsync": "rsync",
    "ssh": "openssh-client",
    "wget": "wget",
}
COMPILERS = ("cc", "c++", "gcc", "g++", "{}-linux-gnu-gcc", "{}-linux-gnu-g++")
# The first only installs the Python that a task names.
PYTHON_COMMANDS = ("skystack-python", "python", "python3", "pip", "pip3")


def build(name: str, tools: str, install_to: str, **values: str) -> str:
    """Returns the whole script of the shim `scripts/shims/NAME.sh`."""
    places = f"name=${{0##*/}} tools={shlex.quote(tools)} own={shlex.quote(install_to)}"
    prelude, body = scripts.read("shims/prelude"), scripts.read(f"shims/{name}", **values)
    return f"#!/usr/bin/env bash\n{MARK}\n{places}\n{prelude}\n{body}"


def is_shim(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return MARK.encode() in file.read(100)
    return False


def for_apt(tools: str, install_to: str) -> dict[str, str]:
    """Returns the shims of apt, and of the small programs that it installs."""
    small = {f"last/{name}": build("package", tools, install_to, package=one) for name, one in PACKAGES.items()}
    return {**small, **dict.fromkeys(["apt/apt", "apt/apt-get"], build("apt", tools, install_to))}


def for_building(tools: str, install_to: str) -> dict[str, str]:
    """Returns the shims of the compilers and nvcc, and `build.sh`, which puts them on PATH."""
    compilers = (f"build/{name.format(os.uname().machine)}" for name in COMPILERS)
    return {
        **dict.fromkeys(compilers, build("compiler", tools, install_to)),
        "cuda/bin/nvcc": build("nvcc", tools, install_to),
        "build.sh": "\n" + scripts.read("profile/build", tools=shlex.quote(tools)),
    }


def for_python(tools: str, install_to: str) -> dict[str, str]:
    """Returns the shims of the Python that a task names, and `python.sh`, which puts them on PATH."""
    commands = dict.fromkeys((f"named/{name}" for name in PYTHON_COMMANDS), build("python", tools, install_to))
    folders = {"tools": shlex.quote(tools), "install_to": shlex.quote(install_to)}
    return {**commands, "python.sh": scripts.read("profile/python", python_file=settings.PYTHON_FILE, **folders)}
