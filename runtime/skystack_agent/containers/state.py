"""The container that a node's scripts run in. The agent stays outside it."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from typing import NamedTuple

from skystack_agent import scripts
from skystack_agent.containers.docker import Docker
from skystack_agent.containers.tools import HOST_HOME, HOST_ROOT
from skystack_agent.errors import DOCKER_DOWN, AgentError
from skystack_agent.node import WORKDIR, Node, remove_file
from skystack_agent.processes import FILTERS, RELAYS

FORMAT = 1
LABEL = "skystack-node"
# Succeeds if a process has $0 in its environment.
IS_RUNNING = 'grep -qszxF -- "$0" /proc/[0-9]*/environ'
RESTORE_OWNERSHIP = f"find {HOST_HOME} {HOST_ROOT} -xdev -exec chown -h --reference={HOST_HOME} {{}} +"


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
        """Does nothing if it runs."""
        self.docker.retrying("start", self.name)

    def entry(self, *options: str) -> list[str]:
        """The arguments for Docker that a program's are to follow."""
        return ["exec", "--user=0", f"--env=HOME={self.home}", *options, self.name]

    def bash(self, script: str, *arguments: str, timeout: float = 600) -> str:
        # An image's BASH_ENV may print, or take its time.
        return self.docker(*self.entry("--env=BASH_ENV="), "bash", "-c", script, *arguments, timeout=timeout)

    def end_marked(self, variable: str, grace: int) -> None:
        """Ends the processes that have this NAME=VALUE, and their descendants. Raises AgentError."""
        self.bash(end_script(), variable, str(grace), timeout=grace + 60)

    def has_marked(self, variable: str) -> bool:
        """Whether a process has this NAME=VALUE. None does in a container that has stopped."""
        try:
            self.bash(IS_RUNNING, variable, timeout=20)
        except AgentError:
            return False
        return True

    def locate(self, path: str) -> str:
        """Where a job would find it. A job starts in the workdir."""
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
    """Before any container is made, so that all of them are found again, whatever is interrupted."""
    _write_json(_engine_file(node), {"docker": docker.words, "mark": node_label(node)})


def node_label(node: Node) -> str:
    return hashlib.sha256(os.fsencode(os.path.realpath(node.home))).hexdigest()[:8]


def _engine_file(node: Node) -> str:
    return os.path.join(node.state, "docker.json")


def _write_json(path: str, values: dict[str, object]) -> None:
    with open(path + ".new", "w") as file:
        json.dump({"version": FORMAT, **values}, file)
    os.replace(path + ".new", path)


def list_all(node: Node) -> tuple[Docker, list[str]]:
    """The names of the node's containers, stopped ones included."""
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
    """For a node that shares its machine. True if none runs any more."""
    try:
        docker, names = list_all(node)
        if names:
            docker("stop", "-t", "2", *names)
    except AgentError as error:
        return error.code == DOCKER_DOWN
    return True


def restore_ownership(container: Container) -> None:
    """Gives what root has written in the node's folders to the node's user, if the container still starts."""
    with suppress(AgentError):
        container.docker("start", container.name)
        container.bash(RESTORE_OWNERSHIP)


def remove_all(node: Node) -> None:
    """For a node that shares its machine. What its containers wrote is root's, so they hand it back first."""
    try:
        docker, names = list_all(node)
        for name in names:
            restore_ownership(Container(docker, name, "", "/"))
            docker("rm", "--force", "--volumes", name)
    except AgentError as error:
        raise AgentError(f"has a container that cannot be removed ({error})") from None
