"""The node's paths, locks and environment variables."""

from __future__ import annotations

import fcntl
import os
import sys
from contextlib import suppress
from typing import IO

from skystack_agent.errors import AgentError

STATE = ".skystack-node"
WORKDIR = "sky_workdir"
# On a pool's worker: within the workdir, the folder of each job's own workdir, and where a job's files arrive.
JOB_FOLDERS, JOB_FILES = ".skystack-jobs", f"~/{STATE}/job-files"
# Runs a login or a command line in the node's container, while it has one.
CONTAINER_ENTRY = f"{STATE}/enter"
# Holds the spare files and folders for a full disk, among them one for the agent's next version.
RESERVE, SPARE_AGENT = f"{STATE}/reserve", "agent"
# Holds the node's folder in the login's home, on a host of an SSH pool.
POOL = ".skystack-pool"
# Starts the name of a node's folder that has moved, and left a link behind. See buckets/relocation.py.
MOVED_PREFIX = ".mounted-buckets-"
# A node that shares its kernel with others cannot use the kernel's boot id or the real root folder.
BOOT_VARIABLE = "SKYSTACK_BOOT_ID"
ROOT_VARIABLE = "SKYSTACK_PRIVATE_ROOT"
# Marks a node with a private root as one that has a machine, or its share of one, apart from the cluster's other nodes.
GUEST_VARIABLE = "SKYSTACK_GUEST"
# On a local node: the file in which all of the machine's nodes note the GPUs that their jobs use.
SHARED_GPUS_VARIABLE = "SKYSTACK_SHARED_GPUS"
# On a local node: the user's home, and on a second line skystack's. See buckets/relocation.py.
HOMES_VARIABLE = "SKYSTACK_HOMES"
# It marks the processes of a node that is not a whole machine.
NODE_VARIABLE = "SKYSTACK_NODE_ID"
# Holds the node's home in a job's runner, and "shell" in the shell around that. Neither hands it on.
RUNNER_VARIABLE = "SKYSTACK_RUNNER"
# Marks the processes of a job.
JOB_VARIABLE = "SKYSTACK_JOB"
# Marks Ray's processes, and not the ranks that descend from them.
RAY_VARIABLE = "SKYSTACK_MEMBER"
# Marks a login that no SSH server has made, as "NODE PID".
LOGIN_VARIABLE = "SKYSTACK_LOGIN"
# For such a login that would outlive its client: a file that the client touches, and for how many seconds that holds.
LEASE_VARIABLE, LEASE_LASTS = "SKYSTACK_LOGIN_LEASE", 120
# The PATH that a container's image sets, which Debian's /etc/profile would drop.
IMAGE_PATH_VARIABLE = "SKYSTACK_IMAGE_PATH"


class Node:
    def __init__(self, home: str, boot: str, private_root: str | None, is_guest: bool = False) -> None:
        self.home = home
        self.boot = boot
        self.private_root = private_root
        # The node is on a host of an SSH pool or of Slurm, whose files outlast it.
        self.is_guest = is_guest
        # The cluster's other nodes are on the same machine, and see the same GPUs.
        self.shares_with_peers = bool(private_root) and not is_guest
        # A node with a private root must change nothing outside it.
        self.may_use_sudo = not private_root
        # The machine or pod was made for this node alone.
        self.is_dedicated = not (is_guest or private_root)
        self.state = os.path.join(home, STATE)
        self.workdir = os.path.join(home, WORKDIR)
        self.agent = os.path.join(self.state, "agent.pyz")
        self.setup_log = os.path.join(self.state, "setup.log")
        # It exists only while a bucket is mounted.
        self.buckets = os.path.join(self.state, "buckets")
        # It exists only if the node has volumes.
        self.volumes = os.path.join(self.state, "volumes.json")
        self.tools = os.path.join(self.state, "tools")
        # In a job group on a shared machine, jobs see this as /etc/hosts.
        self.hosts_file = os.path.join(self.state, "hosts")
        self.container_file = os.path.join(self.state, "container.json")
        self.container_entry = os.path.join(home, CONTAINER_ENTRY)
        # Holds the absolute mounts of a node with a container, which need not be at their paths on the host.
        self.container_root = private_root or os.path.join(self.state, "root")
        # Where SkyPilot's tasks look for it.
        self.conda = os.path.join(home, "miniconda3")

    @classmethod
    def here(cls) -> Node:
        boot = os.environ.get(BOOT_VARIABLE)
        if not boot:
            with open("/proc/sys/kernel/random/boot_id") as file:
                boot = file.read().strip()
        root = os.environ.get(ROOT_VARIABLE)
        return cls(os.environ["HOME"], boot, root, (GUEST_VARIABLE if root else NODE_VARIABLE) in os.environ)

    def lock(self, name: str) -> IO[str]:
        """Takes a lock, which is held until the file is closed."""
        file = open(os.path.join(self.state, f"{name}.lock"), "w")  # noqa: SIM115
        fcntl.flock(file, fcntl.LOCK_EX)
        return file

    def share(self, name: str) -> IO[str]:
        """Takes a shared lock, which is held until the file is closed."""
        file = open(os.path.join(self.state, f"{name}.lock"), "w")  # noqa: SIM115
        fcntl.flock(file, fcntl.LOCK_SH)
        return file

    def try_lock(self, name: str) -> IO[str] | None:
        file = open(os.path.join(self.state, f"{name}.lock"), "w")  # noqa: SIM115
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return file

    def is_locked(self, name: str) -> bool:
        file = self.try_lock(name)
        if file:
            file.close()
        return file is None

    def job_folder(self, job_id: int) -> str:
        return os.path.join(self.state, "jobs", str(job_id))

    def job_log(self, job_id: int) -> str:
        return os.path.join(self.job_folder(job_id), "log")

    def job_pipe(self, job_id: int) -> str:
        """Returns the path of the pipe that carries a job's output out of a container."""
        return os.path.join(self.job_folder(job_id), "output")

    def job_request(self, job_id: int) -> str:
        """Returns the path of the file that holds the script and its secrets until the runner has read them."""
        return os.path.join(self.job_folder(job_id), "request.json")

    def locate(self, destination: str) -> str:
        """Returns the real path of a normalised destination, which starts with `~` or `/`."""
        if ".." in destination.split("/"):
            raise AgentError(f"{destination} must not contain `..`")
        if destination.startswith("~"):
            return self.home + destination[1:]
        return (self.container_root if self.has_container else self.private_root or "") + destination

    def command(self, *arguments: str) -> list[str]:
        """Returns the command line that runs a subcommand of the node's current agent."""
        return [sys.executable, "-I", "-S", self.agent, *arguments]

    def note(self, job_id: int, text: str) -> None:
        """Appends a line of skystack's to a job's log, if it can."""
        with suppress(OSError), open(self.job_log(job_id), "a") as log:
            log.write(f"skystack: {text}\n")

    @property
    def has_tools(self) -> bool:
        return os.path.exists(os.path.join(self.tools, "profile.sh"))

    @property
    def has_container(self) -> bool:
        return os.path.exists(self.container_file)


def open_private(path: str, flags: int) -> int:
    """Opens a file that only its owner may read. Pass it to `open` as the opener."""
    return os.open(path, flags, 0o600)


def write_private(path: str, text: str) -> None:
    """Replaces a file at once, with one that only its owner may read."""
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    with open(f"{path}.{os.getpid()}", "w", opener=open_private) as partial:
        partial.write(text)
    os.replace(partial.name, path)


def remove_folder(path: str) -> None:
    """Removes a folder with all in it, as far as it can."""
    # Imported here, since it would slow the start of every session and job.
    import shutil

    shutil.rmtree(path, ignore_errors=True)


def remove_file(path: str) -> None:
    if os.path.lexists(path):
        os.unlink(path)
