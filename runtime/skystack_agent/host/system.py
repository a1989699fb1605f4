"""The machine's boot and shutdown, its logins, and its limit of open files."""

from __future__ import annotations

import os
import pwd
import resource
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from glob import glob

from skystack_agent.host.sudo import sudo
from skystack_agent.node import Node

BOOT_TIMEOUT = 600
LOGIND = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
SYSTEMD = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager")


def is_booting() -> bool:
    """Returns whether cloud-init has begun and not ended. Its own command would take half a second to say so."""
    if os.path.exists("/run/cloud-init/result.json"):
        return False
    try:
        # One that died halfway never writes a result, and is waited for only while it is recent.
        return time.time() - os.stat("/run/cloud-init/status.json").st_mtime < BOOT_TIMEOUT
    except OSError:
        return False


def wait_for_boot(ticks: Iterator[None]) -> bool:
    deadline = time.monotonic() + BOOT_TIMEOUT
    while is_booting() and time.monotonic() < deadline:
        next(ticks)
    return os.path.exists("/run/cloud-init/result.json")


def is_shutting_down(*, as_root: bool = False) -> bool:
    prefix = ["sudo", "-n"] if as_root and os.geteuid() else []
    return b"stopping" in _output_of(*prefix, "systemctl", "is-system-running", timeout=None if as_root else 10)


def logout_kills() -> bool:
    """Returns whether systemd-logind ends all that a session started. Ubuntu and Debian switch that off."""
    return _is_in_session() and b"true" in _output_of("busctl", "get-property", *LOGIND, "KillUserProcesses")


def _output_of(*command: str, timeout: float | None = 10) -> bytes:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout).stdout
    return b""


def leave_session() -> str | None:
    """Moves the caller into a scope that lasts as long as its processes do. Returns why not, if it cannot."""
    if not _is_in_session():
        return None
    scope = [f"skystack-{os.urandom(4).hex()}.scope", "fail", "1", "PIDs", "au", "1", str(os.getpid()), "0"]
    cause = sudo("busctl", "call", *SYSTEMD, "StartTransientUnit", "ssa(sv)a(sa(sv))", *scope)
    deadline = time.monotonic() + 5
    while not cause and _is_in_session() and time.monotonic() < deadline:
        time.sleep(0.01)
    return cause


def _is_in_session() -> bool:
    with suppress(OSError), open("/proc/self/cgroup") as file:
        return "/session-" in file.read()
    return False


def login_settings() -> object:
    """Returns the groups and limits that a new login would get. One that exists keeps those it began with."""
    with suppress(KeyError, OSError):
        user = pwd.getpwuid(os.getuid())
        limits = sorted(glob("/etc/security/limits.conf") + glob("/etc/security/limits.d/*"))
        return os.getgrouplist(user.pw_name, user.pw_gid), [(path, os.stat(path).st_mtime_ns) for path in limits]
    return None


# As in SkyPilot. Docker may allow a billion, and a program that closes every descriptor would then take minutes.
MAX_OPEN_FILES = 1 << 20
# A hard limit below this is worth a call of sudo.
TOO_FEW_OPEN_FILES = 1 << 16
# macOS calls its hard limit unlimited, and may refuse more than this.
MACOS_OPEN_FILES = 10240


def raise_open_files(node: Node) -> None:
    """Raises this process's limit of open files. A login's 1024 is too few for data loaders, servers and NCCL."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < TOO_FEW_OPEN_FILES and node.may_use_sudo and not node.is_guest:
        sudo("prlimit", f"--pid={os.getpid()}", f"--nofile={soft}:{MAX_OPEN_FILES}")
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for wanted in MAX_OPEN_FILES, hard, MACOS_OPEN_FILES:
        with suppress(ValueError, OSError):
            if 0 <= soft < wanted <= MAX_OPEN_FILES:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return
