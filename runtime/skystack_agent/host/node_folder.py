"""Ends and removes a node that shares a machine: its folder, the processes that carry its name, and any container."""

from __future__ import annotations

import json
import os
from contextlib import suppress

from skystack_agent import processes
from skystack_agent.errors import AgentError
from skystack_agent.node import MOVED_PREFIX, NODE_VARIABLE, Node, open_private


class NodeFolder:
    def __init__(self, folder: str, *, may_use_sudo: bool = False) -> None:
        self._folder, self._may_use_sudo = folder, may_use_sudo
        self._ending_file = os.path.join(folder, "ending.json")
        self._node = Node(os.path.join(folder, "home"), "", None)

    def roots(self) -> list[int]:
        return [*processes.with_variable(NODE_VARIABLE, os.path.basename(self._folder)), *self.being_ended()]

    def being_ended(self) -> list[int]:
        """Returns the processes that `end_processes` has listed, and that still run."""
        try:
            with open(self._ending_file) as file:
                return [pid for pid, _, started in json.load(file) if processes.is_alive(pid, started)]
        except (OSError, ValueError):
            return []

    def note_stop(self) -> None:
        """Makes the file `stopped`, on a full disk too."""
        from skystack_agent import reserve

        reserve.write(self._node, os.path.join(self._folder, "stopped"))

    def end_processes(self, grace: float = 2, *, has_had_sigterm: bool = False) -> bool:
        from skystack_agent.buckets import fuse

        # Listed first: one that cannot be signalled, such as sudo's, may be known only by ancestors that can.
        partial = f"{self._ending_file}.{os.getpid()}"
        with suppress(OSError):
            with open(partial, "w", opener=open_private) as file:
                json.dump(processes.family(self.roots()), file)
            os.replace(partial, self._ending_file)
        have_ended = processes.end(self.roots, grace, 2, use_sudo=self._may_use_sudo, has_had_sigterm=has_had_sigterm)
        from skystack_agent.containers import state as container_state

        has_stopped = container_state.stop_all(self._node)
        for point in fuse.points(os.path.basename(self._folder)):
            fuse.detach(point, self._may_use_sudo)
        return have_ended and has_stopped

    def remove_folder(self) -> None:
        """Removes as much of the folder as it can. Raises AgentError if something is mounted inside."""
        if mount := mount_within(self._folder):
            raise AgentError(f"has {mount} mounted, whose files would be deleted with the node. Unmount it")
        from skystack_agent.containers import state as container_state

        container_state.remove_all(self._node)
        real = os.path.realpath(self._folder)
        has_moved = os.path.basename(real) == MOVED_PREFIX + os.path.basename(self._folder)
        remove_tree(folder := real if has_moved else self._folder)
        if self._may_use_sudo and os.path.lexists(folder):
            from skystack_agent.host.sudo import sudo

            # What a job made with sudo, or in a container, is root's.
            if cause := sudo("rm", "-rf", "--", folder):
                raise AgentError(f"has files in {folder} that only root can remove ({cause}). Remove them")
        # Last, since it is what lists the node.
        if has_moved and not os.path.lexists(real):
            with suppress(FileNotFoundError):
                os.unlink(self._folder)


def make_home(folder: str) -> None:
    """Makes the home in a node's folder, with login files that take nothing from the user's own."""
    os.makedirs(home := os.path.join(folder, "home"), 0o700)
    with open(os.path.join(home, ".profile"), "w") as file:
        file.write('PATH=$HOME/.local/bin:$PATH\n[ -z "${BASH_VERSION-}" ] || . ~/.bashrc\n')
    open(os.path.join(home, ".bashrc"), "w").close()


def remove_tree(folder: str) -> None:
    """Removes as much of a folder as the user may. It follows no link."""
    import shutil
    from concurrent.futures import ThreadPoolExecutor

    def remove_files(parent: str, names: list[str]) -> None:
        for name in names:
            with suppress(OSError):
                os.unlink(os.path.join(parent, name))

    # Many disks keep each removal waiting, and take several at once.
    with ThreadPoolExecutor(8) as threads:
        for parent, folders, files in () if os.path.islink(folder) else os.walk(folder):
            # Tools such as Go make read-only folders.
            for path in (os.path.join(parent, name) for name in folders):
                with suppress(OSError):
                    if not os.path.islink(path):
                        os.chmod(path, 0o700)
            # A process that is exiting, or is at its limit, gets no thread. What is left goes below, and so do the
            # files at the top, which say whose folder it is.
            with suppress(RuntimeError):
                threads.submit(remove_files, parent, files if parent != folder else [])
    shutil.rmtree(folder, ignore_errors=True)


def mount_within(folder: str) -> str | None:
    real = os.path.realpath(folder)
    try:
        with open("/proc/self/mounts", "rb") as file:
            table = file.read()
    except OSError:
        return next((parent for parent, _, _ in os.walk(real) if os.path.ismount(parent)), None)
    # The table writes a space as \040.
    points = (line.split()[1].decode("unicode_escape").encode("latin-1") for line in table.splitlines())
    return next((point for point in map(os.fsdecode, points) if (point + "/").startswith(real + "/")), None)
