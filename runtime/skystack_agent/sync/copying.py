"""The node's side of `cp` and `--download`. Paths are as a job would find them, also in a container."""

from __future__ import annotations

import hashlib
import os
import shutil
from typing import TYPE_CHECKING

from skystack_agent import scripts
from skystack_agent.database import Database
from skystack_agent.node import STATE, Node
from skystack_agent.sync import sender
from skystack_agent.wire import Wire

if TYPE_CHECKING:
    from skystack_agent.containers.state import Container
    from skystack_agent.sync.writer import Destination, Problem, Written

# In the node's state: what is on its way into a container.
INCOMING = "incoming"
# Seconds for which a container may move an upload to its place.
PLACING_TIMEOUT = 24 * 3600


def send(wire: Wire, node: Node, path: str, resumes: bool) -> None:
    # The node's own state is the same in a container, which may no longer start.
    if path.startswith(f"~/{STATE}/") or not (container := _running_container(node)):
        sender.send(wire, sender.Files(node.home, node.private_root), _absolute(node, path), resumes)
        return
    from skystack_agent.containers import download

    bash = [*container.docker.words, *container.entry("--interactive", "--env=BASH_ENV="), "bash"]
    with download.opened(bash, container.home) as files:
        sender.send(wire, files, container.locate(path), resumes)


def receive(
    wire: Wire, node: Node, db: Database, source: str, path: str, written: Written
) -> tuple[int, list[Problem]]:
    """Writes what the client sends of `source` to a path, and returns the number of files and the problems."""
    from skystack_agent.containers.state import HOST_HOME
    from skystack_agent.sync.writer import Destination

    if not (container := _running_container(node)):
        destination = Destination.of(source, _on_disk(node, db, _absolute(node, path)), written)
        mounts = (db.fact("absolute_mounts") or ()) if node.private_root else ()
        return _write(wire, destination._replace(moved={one: _on_disk(node, db, one) for one in mounts}))
    # An image need have no Python, so the files arrive on the host. The same command finds them there again.
    folder = os.path.join(node.state, INCOMING, hashlib.sha256(os.fsencode(f"{source}\0{path}")).hexdigest()[:16])
    staged = os.path.join(folder, "content")
    result = _write(wire, Destination(source, staged, staged, {}))
    try:
        if os.path.exists(staged):
            paths = HOST_HOME + staged[len(node.home) :], container.locate(path), os.path.basename(source)
            container.bash(scripts.read("container/place_files"), "bash", *paths, timeout=PLACING_TIMEOUT)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    return result


def _write(wire: Wire, destination: Destination) -> tuple[int, list[Problem]]:
    from skystack_agent.sync.writer import Writer

    writer = Writer(destination, is_trusted=True)
    wire.send({"is_ready": True})
    with writer.transfer():
        while "is_done" not in (arrived := wire.receive())[0]:
            if (answer := writer.take(*arrived)) is not None:
                wire.send({}, answer)
    return len(writer.files), writer.problems


def _running_container(node: Node) -> Container | None:
    if not node.has_container:
        return None
    from skystack_agent.containers import state

    if container := state.current(node):
        container.start()
    return container


def _absolute(node: Node, path: str) -> str:
    """A job starts in the workdir."""
    return node.home + path[1:] if path.partition("/")[0] == "~" else os.path.join(node.workdir, path)


def _on_disk(node: Node, db: Database, path: str) -> str:
    """Returns where to write a path. A node that shares its machine has its absolute mounts in a folder of its own."""
    if not node.private_root or sender.is_within(path, node.home):
        return path
    mounts = db.fact("absolute_mounts") or ()
    return node.private_root + path if any(sender.is_within(os.path.normpath(path), one) for one in mounts) else path
