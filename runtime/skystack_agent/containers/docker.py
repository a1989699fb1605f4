"""Finds, installs and calls the machine's Docker engine."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from skystack_agent import errors, scripts
from skystack_agent.errors import AgentError
from skystack_agent.node import Node
from skystack_agent.tools import shims

# Always this one. The engine must see the node's folders, and whoever cleans up may have another context.
SOCKET = "/var/run/docker.sock"
# Docker's command line has one exit code for all of these, so they are told apart by its words.
ERROR_CODES = {
    "Cannot connect to the Docker daemon": errors.DOCKER_DOWN,
    "if the daemon is running": errors.DOCKER_DOWN,
    "No such container": errors.NO_SUCH_CONTAINER,
    "is not running": errors.CONTAINER_STOPPED,
    '"bash": executable file not found': errors.IMAGE_LACKS_BASH,
    "exec format error": errors.WRONG_CPU,
    "not a shared or slave mount": errors.PRIVATE_MOUNT,
    "^(unknown .*flag|invalid argument)|No space left on device": errors.BAD_TASK,
}
BOOT_TIMEOUT = 20
GPU_HOOK = "nvidia-container-runtime-hook"
SETTINGS = "/etc/docker/daemon.json"

RESTART = f'mkdir -p /etc/docker && printf %s "$0" > {SETTINGS} && systemctl restart docker'
# $0 is the user. A login that is open keeps its groups, so the socket is handed over until the next boot.
ADMIT = f'chown "$0" {SOCKET} && usermod -aG docker "$0"'


class Docker(NamedTuple):
    # The program, led by sudo where the user may not reach the engine.
    words: list[str]

    @property
    def is_installed(self) -> bool:
        """Whether Docker is still there. A host's owner may have removed it, and the containers with it."""
        return os.path.exists(SOCKET) or os.path.exists(self.words[self.words.index("--host") - 1])

    def __call__(self, *arguments: str, timeout: float = 600) -> str:
        """Runs Docker and returns its output. Raises AgentError with Docker's own words."""
        return _run([*self.words, *arguments], timeout)

    def retrying(self, *arguments: str) -> str:
        """Runs Docker, and retries while the engine is down. After a boot, the SSH server may be up before it."""
        deadline = time.monotonic() + BOOT_TIMEOUT
        while True:
            try:
                return self(*arguments)
            except AgentError as error:
                if error.code != errors.DOCKER_DOWN or time.monotonic() > deadline:
                    raise
            time.sleep(0.5)


def ensure_installed(node: Node, needs_gpus: bool, step: Callable[[str], None]) -> Docker:
    """Installs what is missing, but only on a machine that was made for the cluster."""
    if not _program():
        _install(node, "Docker", _apt_install("docker.io"), step)
    words = [_program() or "docker", "--host", f"unix://{SOCKET}"]
    docker = Docker(["sudo", "-n", *words] if node.may_use_sudo and not os.access(SOCKET, os.W_OK) else words)
    try:
        driver = docker.retrying("info", "--format", "{{.CgroupDriver}}")
    except AgentError as error:
        advice = "Start it, and put the node's user in the group docker"
        raise AgentError(f"Docker cannot be used ({error}). {advice}") from None
    lacks_toolkit = needs_gpus and not shutil.which(GPU_HOOK)
    if lacks_toolkit:
        _install(node, "NVIDIA's container toolkit", scripts.read("docker/install_toolkit"), step)
    # The engine looks for the toolkit when it starts. A restart would end what it runs.
    if needs_gpus and node.is_dedicated and (lacks_toolkit or driver == "systemd") and not docker("ps", "-q"):
        _run(["sudo", "-n", "sh", "-c", RESTART, _settings_for_gpus()], 600)
    return docker


def install_for_scripts(node: Node, has_gpus: bool, step: Callable[[str], None]) -> None:
    """Installs Docker with its usual plugins, so that the node's user can call it without sudo."""
    import pwd

    is_new = not _program()
    ensure_installed(node, has_gpus, step)
    if is_new:
        # Ubuntu's packages for `docker build` and `docker compose`. Debian 12 has neither.
        with suppress(AgentError):
            _run(["sudo", "-n", "sh", "-c", _apt_install("docker-buildx docker-compose-v2")], 1200)
    _run(["sudo", "-n", "sh", "-c", ADMIT, pwd.getpwuid(os.stat(node.home).st_uid).pw_name], 60)


def _apt_install(packages: str) -> str:
    return f"{scripts.read('docker/apt')}install {packages}"


def _program() -> str | None:
    found = (shutil.which("docker", path=folder) for folder in os.get_exec_path())
    return next((path for path in found if path and not shims.is_shim(path)), None)


def _settings_for_gpus() -> str:
    """Returns daemon.json with the cgroupfs driver.

    With systemd's, a `daemon-reload` takes the GPUs from containers.
    """
    try:
        with open(SETTINGS) as file:
            settings = json.loads(file.read().strip() or "{}")
    except FileNotFoundError:
        settings = {}
    others = [option for option in settings.get("exec-opts", []) if not option.startswith("native.cgroupdriver")]
    # For `docker run --runtime nvidia`.
    settings.setdefault("runtimes", {}).setdefault("nvidia", {"path": "nvidia-container-runtime"})
    return json.dumps({**settings, "exec-opts": [*others, "native.cgroupdriver=cgroupfs"]}, indent=2)


def _install(node: Node, what: str, script: str, step: Callable[[str], None]) -> None:
    if not node.is_dedicated:
        raise AgentError(
            f"the task names a container image, and this host lacks {what}. Install it there", errors.NEEDS_USER
        )
    step(f"Installing {what}")
    try:
        _run(["sudo", "-n", "sh", "-c", script], 1200)
    except AgentError as error:
        raise AgentError(
            f"{what} could not be installed ({error}). Choose a machine image that has it", error.code
        ) from None


def _run(command: list[str], timeout: float) -> str:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, cwd="/")
    except subprocess.TimeoutExpired:
        raise AgentError(f"there was no answer in {timeout:g} seconds") from None
    except OSError as error:
        raise AgentError(str(error)) from None
    if done.returncode:
        cause = cause_in(done.stderr.decode(errors="replace")) or f"exit code {done.returncode}"
        raise as_error(cause)
    return os.fsdecode(done.stdout).strip()


def as_error(cause: str) -> AgentError:
    codes = (code for words, code in ERROR_CODES.items() if re.search(words, cause))
    return AgentError(cause, next(codes, errors.FAILED))


def cause_in(stderr: str) -> str:
    lines = [line for line in stderr.splitlines() if line.strip() and not line.startswith(("See '", "Run '", "Usage:"))]
    return " ".join(lines[-3:]).replace("Error response from daemon: ", "").rstrip(".")
