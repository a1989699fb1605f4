"""One local node: its folder, and the processes that carry its id.

The names of its files are a stored format: see docs/formats.md.
"""

import fcntl
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from skystack.clouds.model import Node, NodeState, Placement
from skystack.errors import CloudError
from skystack.system import home
from skystack_agent import processes
from skystack_agent.errors import AgentError
from skystack_agent.host.node_folder import NodeFolder
from skystack_agent.node import BOOT_VARIABLE, HOMES_VARIABLE, NODE_VARIABLE, ROOT_VARIABLE, SHARED_GPUS_VARIABLE

# Tools and network settings come from the user's shell. Credentials, and all else, do not.
INHERITED = (
    "PATH", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "LD_LIBRARY_PATH", "CUDA_HOME",
    "CUDA_VISIBLE_DEVICES", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "http_proxy", "https_proxy",
    "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY",
)  # fmt: skip


def placement_folder(root: Path, placement: Placement) -> Path:
    """Returns the folder that holds the nodes of a region or zone."""
    name = ".".join(filter(None, [placement.region or "default", placement.zone]))
    return root / "regions" / name.replace("/", "_").replace("..", "__")


def overwrite(path: Path, text: str) -> None:
    """Writes over a file's old blocks, which works on a full disk."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        file.write(text)
        file.truncate()


class LocalNode:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.id = folder.name
        self.home = folder / "home"
        self.boot_file = folder / "boot.json"
        self.lock_file = folder / "life.lock"
        self.tags_file = folder / "marks.json"
        # The node writes "stop" or "down" here, and its process does that.
        self.action_file = folder / "wish"
        self._stopped = folder / "stopped"
        self.files = NodeFolder(str(folder))

    def tags(self) -> dict[str, str]:
        try:
            return dict(json.loads(self.tags_file.read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def running(self) -> dict[str, Any] | None:
        """Returns the pid and environment of the node's process, or None if that is not alive.

        Raises CloudError if it is alive where this process cannot see it, and so could not end it.
        """
        if boot := self._visible_boot():
            return boot
        # The node's process holds a lock, which shows where its pid does not: in another container, or over NFS.
        with suppress(FileNotFoundError), open(self.lock_file) as life:
            try:
                fcntl.flock(life, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                if boot := self._visible_boot():
                    return boot
                raise CloudError(f"Node {self.id} runs on another machine or in another container.") from None
        return None

    def _visible_boot(self) -> dict[str, Any] | None:
        try:
            boot: dict[str, Any] = json.loads(self.boot_file.read_bytes())
        except (OSError, ValueError):
            return None
        return boot if processes.is_alive(boot["pid"], boot["started"]) else None

    def describe(self) -> Node:
        if boot := self.running():
            return Node(self.id, NodeState.RUNNING, "127.0.0.1", boot["pid"])
        is_stopped = self._stopped.exists() and not self.files.roots()
        return Node(self.id, NodeState.STOPPED if is_stopped else NodeState.FAILED)

    def boot(self) -> None:
        import subprocess

        if self.running():
            return
        if not self.files.end_processes():
            raise CloudError(f"Node {self.id} has processes from its last boot that will not end.")
        # Blank and not absent, so that a request needs no new space.
        with suppress(OSError):
            overwrite(self.action_file, "    ")
        self.home.mkdir(mode=0o700, exist_ok=True)
        environment = {name: os.environ[name] for name in INHERITED if name in os.environ} | {
            "HOME": str(self.home),
            NODE_VARIABLE: self.id,
            BOOT_VARIABLE: os.urandom(8).hex(),
            ROOT_VARIABLE: str(self.folder / "root"),
            HOMES_VARIABLE: f"{Path.home()}\n{home.location()}",
            SHARED_GPUS_VARIABLE: str(home.folder("local") / "gpus.json"),
        }
        # The node's process has no PYTHONPATH, and must import this very copy of skystack.
        packages = [str(Path(__file__).parents[3]), str(Path(processes.__file__).parents[1])]
        code = "import sys; sys.path += sys.argv[2:]; from skystack.clouds.local.node_process import main; main()"
        done = subprocess.run(
            [sys.executable, "-I", "-S", "-c", code, str(self.folder), *packages],
            env=environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if not self.running():
            raise CloudError(f"Node {self.id} did not start: {done.stderr.decode(errors='replace')[-500:]}")
        self._stopped.unlink(missing_ok=True)

    def stop(self) -> None:
        self.running()  # Raises for a node that is running where this process cannot see it.
        self.files.note_stop()
        self.files.end_processes()

    def destroy(self) -> None:
        """Ends the node's processes and removes its folder. While a process survives, the node stays in listings."""
        self.running()  # Raises for a node that is running where this process cannot see it.
        if not self.files.end_processes():
            return
        try:
            self.files.remove_folder()
        except AgentError as error:
            raise CloudError(f"Node {self.id} {error}.") from None
