"""The node's record of its container, and the tools inside it. An image need have no Python, so those are bash."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from typing import NamedTuple

from skystack_agent import scripts
from skystack_agent.containers.docker import Docker
from skystack_agent.errors import DOCKER_DOWN, AgentError
from skystack_agent.host import volumes
from skystack_agent.node import MOVED_PREFIX, STATE, WORKDIR, Node, remove_file
from skystack_agent.processes import FILTERS, RELAYS
from skystack_agent.tools import shims

FORMAT = 1
LABEL = "skystack-node"
# Where a container sees the node's home, and the folder that holds the mounts with absolute destinations.
HOST_HOME, HOST_ROOT = "/skystack/home", "/skystack/root"
TOOLS_FOLDER = "container-tools"
TOOLS = f"{HOST_HOME}/{STATE}/{TOOLS_FOLDER}"
# What the shims install goes with the container.
INSTALL_TO = "/skystack/tools"
# What a host has in any case, or gets from the agent.
SHIMS = ("conda", "pip", "pip3", "python", "python3", "sudo", "uv", "uvx")
# In the folder `peers`: the settings with which ssh in a container reaches the other nodes.
PEER_CONFIG = "container_ssh_config"
# Succeeds if a process has $0 in its environment.
IS_RUNNING = 'grep -qszxF -- "$0" /proc/[0-9]*/environ'
RESTORE_OWNERSHIP = f'find {HOST_HOME} {HOST_ROOT} "$@" -xdev -exec chown -h --reference={HOST_HOME} {{}} +'


class Container(NamedTuple):
    docker: Docker
    name: str
    image: str
    # The home of the image's user.
    home: str
    # The image as the task wrote it, without the login's server.
    named: str = ""

    @property
    def workdir(self) -> str:
        return os.path.join(self.home, WORKDIR)

    def start(self) -> None:
        """Starts the container unless it runs."""
        self.docker.retrying("start", self.name)

    def entry(self, *options: str) -> list[str]:
        """Returns the arguments of `docker exec`, up to the program."""
        return ["exec", "--user=0", f"--env=HOME={self.home}", *options, self.name]

    def bash(self, script: str, *arguments: str, timeout: float = 600) -> str:
        # An image's BASH_ENV may print, or take its time.
        return self.docker(*self.entry("--env=BASH_ENV="), "bash", "-c", script, *arguments, timeout=timeout)

    def end_marked(self, variable: str, grace: int) -> None:
        """Ends the processes that have this NAME=VALUE, and their descendants. Raises AgentError."""
        self.bash(end_script(), variable, str(grace), timeout=grace + 60)

    def has_marked(self, variable: str) -> bool:
        """Returns whether a process has this NAME=VALUE. None does in a container that has stopped."""
        try:
            self.bash(IS_RUNNING, variable, timeout=20)
        except AgentError:
            return False
        return True

    def locate(self, path: str) -> str:
        """Returns the path as a job would find it. A job starts in the workdir."""
        return self.home + path[1:] if path.partition("/")[0] == "~" else os.path.join(self.workdir, path)


def end_script() -> str:
    return scripts.read("container/end_processes", relays="|".join(RELAYS), filters="|".join(FILTERS))


def current(node: Node) -> Container | None:
    try:
        with open(node.container_file) as file:
            record = json.load(file)
    except FileNotFoundError:
        return None
    return Container(Docker(record["docker"]), record["name"], record["image"], record["home"], record["named"])


def record(node: Node, container: Container | None) -> None:
    if container:
        _write_json(node.container_file, {**container._asdict(), "docker": container.docker.words})
    else:
        remove_file(node.container_file)


def record_engine(node: Node, docker: Docker) -> None:
    """Records the engine before any container is created, so that all are found again after an interruption."""
    _write_json(_engine_file(node), {"docker": docker.words, "mark": node_label(node)})


def node_label(node: Node) -> str:
    folder, name = os.path.split(node.home)
    home = os.path.realpath(node.home)
    # It stays the same when the node's folder moves.
    if os.path.basename(os.path.dirname(home)).startswith(MOVED_PREFIX):
        home = os.path.join(os.path.realpath(os.path.dirname(folder)), os.path.basename(folder), name)
    return hashlib.sha256(os.fsencode(home)).hexdigest()[:8]


def _engine_file(node: Node) -> str:
    return os.path.join(node.state, "docker.json")


def _write_json(path: str, values: dict[str, object]) -> None:
    with open(path + ".new", "w") as file:
        json.dump({"version": FORMAT, **values}, file)
    os.replace(path + ".new", path)


def list_all(node: Node) -> tuple[Docker, list[str]]:
    """Returns the engine and the names of the node's containers, stopped ones included."""
    try:
        with open(_engine_file(node)) as file:
            noted = json.load(file)
    except FileNotFoundError:
        return Docker([]), []
    docker = Docker(noted["docker"])
    if not docker.is_installed:
        return docker, []
    return docker, docker("ps", "--all", f"--filter=label={LABEL}={noted['mark']}", "--format={{.Names}}").split()


def stop_all(node: Node) -> bool:
    """Stops the containers of a node that shares its machine. Returns whether none runs any more."""
    try:
        docker, names = list_all(node)
        if names:
            docker("stop", "-t", "2", *names)
    except AgentError as error:
        return error.code == DOCKER_DOWN
    return True


def restore_ownership(node: Node, container: Container) -> None:
    """Gives what root has written in the node's folders to the node's user, if the container still starts."""
    with suppress(AgentError):
        container.docker("start", container.name)
        container.bash(RESTORE_OWNERSHIP, "restore", *volumes.folders(node))


def remove_all(node: Node) -> None:
    """Removes the containers of a node that shares its machine, once their files belong to the node's user."""
    try:
        docker, names = list_all(node)
        for name in names:
            restore_ownership(node, Container(docker, name, "", "/"))
            docker("rm", "--force", "--volumes", name)
    except AgentError as error:
        raise AgentError(f"has a container that cannot be removed ({error})") from None


def tool_files() -> dict[str, str]:
    """Returns the text of each file, by its path in the tools' folder."""
    shim = shims.build("container_tools", TOOLS, INSTALL_TO)
    return {
        **shims.for_apt(TOOLS, INSTALL_TO),
        **shims.for_building(TOOLS, INSTALL_TO),
        **shims.for_python(TOOLS, INSTALL_TO),
        **{f"last/{name}": shim for name in SHIMS},
        # For `source activate` and `source deactivate`.
        "last/activate": 'conda activate "$@"\n',
        "last/deactivate": "conda deactivate\n",
        "conda-base": shim,
        "first/ssh": scripts.read("container/ssh", tools=TOOLS, config=f"{HOST_HOME}/{STATE}/peers/{PEER_CONFIG}"),
        "first/sudo": scripts.read("container/sudo", tools=TOOLS),
        "login": scripts.read("container/login", tools=TOOLS),
        "profile.sh": scripts.read("profile/container", tools=TOOLS),
        "scripts.sh": "",
    }
