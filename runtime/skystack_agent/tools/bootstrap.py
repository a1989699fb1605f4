"""Gives a node `python`, `pip`, and shims for the other tools that tasks assume."""

from __future__ import annotations

import io
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from glob import escape, glob

from skystack_agent import scripts
from skystack_agent.containers import docker
from skystack_agent.database import Database
from skystack_agent.errors import AgentError
from skystack_agent.host import system
from skystack_agent.host.sudo import sudo
from skystack_agent.node import STATE, Node
from skystack_agent.tools import shims
from skystack_agent.tools.install import download, run, write_program
from skystack_agent.wire import Wire

HOOK = f"[ ! -f ~/{STATE}/tools/profile.sh ] || . ~/{STATE}/tools/profile.sh  # skystack: python, pip, uv and conda\n"
SYSTEM_BIN, SYSTEM_CUDA = "/usr/local/bin", "/usr/local/cuda"
GET_PIP = "https://bootstrap.pypa.io/pip/{}.{}/get-pip.py"
# Prints a line for the Python that runs it: whether pip can install into it, its version and its path.
PROBE = """\
import importlib.util as u, os, sys, sysconfig as c
is_managed = os.path.exists(os.path.join(c.get_path("stdlib"), "EXTERNALLY-MANAGED"))
is_open = sys.prefix != sys.base_prefix or (not is_managed and os.access(sys.prefix, os.W_OK))
print("\\nskystack-python", int(is_open and bool(u.find_spec("pip"))), *sys.version_info[:2], sys.executable)
"""


def install_tools(node: Node, db: Database, wire: Wire, ticks: Iterator[None]) -> list[str]:
    """Installs the tools, and returns warnings. A node that lacks one can still run a task that does not need it."""
    warnings = []
    if system.is_booting():
        wire.send({"waiting": "cloud-init"})
        if not system.wait_for_boot(ticks):
            warnings.append("cloud-init has not finished, and setup may find apt's lock taken")
    db.set_fact("logout_kills", system.logout_kills())
    if db.fact("logout_kills") and (cause := system.leave_session()):
        warnings.append(f"jobs will end with their SSH connection ({cause}). Set KillUserProcesses=no in logind.conf")
    _write_commands(node)
    if node.is_dedicated and (cause := _install_system_shims(node)):
        warnings.append(f"`apt install` may need an `apt update`, and missing tools stay missing: {cause}")
    _add_hook(os.path.join(node.home, ".bashrc"))
    if not db.fact("has_python"):
        try:
            _provide_python(node, wire)
            db.set_fact("has_python", True)
        except AgentError as error:
            warnings.append(f"there is no `pip`: {error}")
    return warnings


def _provide_python(node: Node, wire: Wire) -> None:
    folder = os.path.join(node.tools, "python")
    # Written last. On a cloned disk, the environment holds what the source's setup has installed.
    if os.path.exists(os.path.join(folder, "bin", "pip3")):
        return
    shutil.rmtree(folder, ignore_errors=True)
    is_usable, version, python = _find_python(node)
    # On a host of the user's own, even a usable Python is not the node's to change.
    if node.is_guest or not is_usable:
        make_environment(node, folder, python, version, wire)


def write_tools(node: Node, texts: dict[str, str]) -> None:
    for name, text in texts.items():
        write_program(os.path.join(node.tools, name), text)


def _provide_command(node: Node) -> str:
    return shlex.join(node.command("provide", node.home))


def _install_system_shims(node: Node) -> str | None:
    """Puts shims where sudo finds them too, on a machine that was made for the cluster. Returns why it failed."""
    # A pod's user may have no way to root.
    if not os.path.exists("/usr/bin/apt-get") or (os.getuid() and sudo("true")):
        return None
    texts = shims.for_apt(node.tools, node.tools)
    if os.path.isdir("/run/systemd/system"):
        values = {"provide": _provide_command(node), "socket": docker.SOCKET, "gpu_hook": docker.GPU_HOOK}
        texts["apt/docker"] = shims.build("docker", node.tools, node.tools, **values)
    write_tools(node, texts)
    copies = [
        os.path.join(node.tools, name) for name in texts if name.startswith("apt/") and _needs_copy(name, texts[name])
    ]
    commands = [["install", "-D", "-m", "755", "-t", SYSTEM_BIN, *copies]] if copies else []
    if shutil.which("nvidia-smi") and not shutil.which("nvcc") and not os.path.lexists(SYSTEM_CUDA):
        commands.append(["ln", "-s", os.path.join(node.tools, "cuda"), SYSTEM_CUDA])
    try:
        for command in commands:
            run(f"`{command[0]}`", ["sudo", "-n", *command] if os.getuid() else command)
    except AgentError as error:
        return str(error)
    return None


def _needs_copy(name: str, text: str) -> bool:
    """Returns whether the system's folder lacks this shim. A program of the image's own stays."""
    path = os.path.join(SYSTEM_BIN, os.path.basename(name))
    if not shims.is_shim(path):
        return not os.path.lexists(path)
    with open(path, "rb") as file:
        return file.read() != os.fsencode(text)


def _write_commands(node: Node) -> None:
    write_tools(node, shims.for_python(node.tools, node.tools))
    if not node.is_guest:
        write_tools(node, shims.for_building(node.tools, node.tools))
    provide = _provide_command(node)
    names = {"tools": shlex.quote(node.tools), "conda": shlex.quote(node.conda), "provide": provide}
    for command in "first/uv", "first/uvx", "last/conda":
        write_program(
            os.path.join(node.tools, command), f'#!/bin/sh\nexec {provide} {os.path.basename(command)} "$@"\n'
        )
    for name, source in ("conda.sh", "conda"), ("scripts.sh", "bash_env"), ("profile.sh", "node"):
        write_program(os.path.join(node.tools, name), scripts.read(f"profile/{source}", **names))
    for name in "start_cluster", "stop_cluster":
        if not os.path.lexists(path := os.path.join(node.home, "sky_templates", "ray", name)):
            write_program(path, scripts.read(f"templates/{name}"))


def _add_hook(bashrc: str) -> None:
    """Adds a line at the top of ~/.bashrc, where `ssh NODE COMMAND` reaches it and later lines override it."""
    with suppress(PermissionError), open(os.open(bashrc, os.O_RDWR | os.O_CREAT, 0o644), "r+b") as file:
        text = file.read()
        if HOOK.encode() not in text:
            file.seek(0)
            file.write(HOOK.encode() + text)


def _find_python(node: Node) -> tuple[bool, tuple[int, int], str]:
    """Returns the Python that a job would get. It is usable if it is called `python`, and `pip` can install into it."""
    question = 'command -v pip && python -c "$0" || { echo skystack-unusable; python3 -c "$0"; }'
    output = ""
    with suppress(subprocess.TimeoutExpired):
        output = os.fsdecode(
            subprocess.run(
                [scripts.bash(), *scripts.login_arguments(question, PROBE, node.tools, ["HOME"])],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                start_new_session=True,
                timeout=60,
            ).stdout
        )
    for line in output.splitlines():
        if line.startswith("skystack-python "):
            _, is_open, major, minor, path = line.split(" ", 4)
            return is_open == "1" and "skystack-unusable" not in output, (int(major), int(minor)), path
    return False, sys.version_info[:2], sys.executable


def make_environment(
    node: Node, folder: str, base: str, version: tuple[int, int], wire: Wire, *, is_isolated: bool = False
) -> None:
    options = ["--without-pip"] if is_isolated else ["--without-pip", "--system-site-packages"]
    run("making a Python environment", [base, "-m", "venv", *options, folder])
    # `source activate NAME` means conda's.
    for script in glob(escape(folder) + "/bin/[aA]ctivate*"):
        os.unlink(script)
    python = os.path.join(folder, "bin", "python")
    wire.send({"pip_for": version})
    if archive := wire.receive()[1]:
        zipfile.ZipFile(io.BytesIO(archive)).extractall(glob(escape(folder) + "/lib/*/site-packages")[0])
    else:
        _find_older_pip(node, python, version)
    for name in "pip", "pip3":
        write_program(os.path.join(folder, "bin", name), f'#!/bin/sh\nexec {shlex.quote(python)} -m pip "$@"\n')


def _find_older_pip(node: Node, python: str, version: tuple[int, int]) -> None:
    for attempt in ["ensurepip"], ["pip", "--version"]:
        with suppress(AgentError):
            return run("looking for pip", [python, "-m", *attempt])
    with download(GET_PIP.format(*version), os.path.join(node.state, "get-pip.py")) as script:
        return run("installing pip", [python, script])
