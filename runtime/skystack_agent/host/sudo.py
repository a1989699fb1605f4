"""Changes to files that fall back on passwordless sudo, one entry at a time. What they make is the user's."""

from __future__ import annotations

import os
import subprocess
from contextlib import suppress

from skystack_agent.node import open_private


def sudo(*words: str) -> str | None:
    """Runs a command with passwordless sudo. Returns why it failed, or None."""
    try:
        done = subprocess.run(["sudo", "-n", *words], stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return "there is no sudo"
    cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return (cause or f"sudo ended with {done.returncode}") if done.returncode else None


class SudoFiles:
    def __init__(self, may_use_sudo: bool) -> None:
        self._may_use_sudo = may_use_sudo
        self._owner = ("-o", str(os.getuid()), "-g", str(os.getgid()))

    def make_folder(self, path: str, mode: int) -> None:
        try:
            os.mkdir(path, mode)
        except PermissionError as error:
            # `install -d` would take over a folder that has appeared meanwhile.
            self._again(error, path, "mkdir", "-m", f"{mode:o}", path)
            self._again(error, path, "chown", "-h", f"{os.getuid()}:{os.getgid()}", path)

    def make_link(self, target: str, path: str) -> None:
        self.remove(path)
        try:
            os.symlink(target, path)
        except PermissionError as error:
            self._again(error, path, "ln", "-s", "--", target, path)

    def create(self, path: str, meant_for: str) -> int:
        """Returns a descriptor to write to."""
        try:
            return open_private(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        except PermissionError as error:
            self._again(error, meant_for, "install", "-m", "600", *self._owner, os.devnull, path)
        return os.open(path, os.O_WRONLY)

    def rename(self, path: str, new: str) -> None:
        try:
            os.replace(path, new)
        except PermissionError as error:
            self._again(error, new, "mv", "-fT", path, new)

    def remove(self, path: str) -> None:
        try:
            with suppress(FileNotFoundError):
                os.unlink(path)
        except PermissionError as error:
            self._again(error, path, "rm", "-f", path)

    def remove_if_empty(self, folder: str) -> None:
        try:
            os.rmdir(folder)
        except PermissionError as error:
            if not os.listdir(folder) and not os.path.ismount(folder):
                self._again(error, folder, "rmdir", folder)
        except OSError:
            pass

    def _again(self, error: PermissionError, path: str, *words: str) -> None:
        if not self._may_use_sudo:
            raise error
        if cause := sudo(*words):
            raise PermissionError(
                f"only root may change {path}, and sudo failed ({cause}). "
                "Give the node's user passwordless sudo, or mount below ~ instead"
            )
