"""Runs a command as a local node would."""

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import IO

from skystack.clouds.local.node import LocalNode
from skystack.errors import UnreachableError
from skystack.remote.transport import Transport
from skystack_agent.node import BOOT_VARIABLE, LOGIN_VARIABLE, NODE_VARIABLE


class LocalTransport(Transport):
    def __init__(self, node: LocalNode) -> None:
        self._node = node

    def _environment(self) -> dict[str, str]:
        boot = self._node.running()
        if not boot or not self._node.home.is_dir():
            raise UnreachableError(f"Node {self._node.id} is not running.")
        return dict(boot["environment"])

    def home_and_boot(self) -> tuple[str, str]:
        environment = self._environment()
        return environment["HOME"], environment[BOOT_VARIABLE]

    def shell(self, command: str | None) -> list[str]:
        variables = {"TERM": os.environ.get("TERM", "dumb"), **self._environment()}
        # Without the proxies, since their address may hold a password and anyone can read a command line.
        script = f'cd && {LOGIN_VARIABLE}="${NODE_VARIABLE} $$" exec bash "$@"'
        words = ["sh", "-c", script, "sh", *(["-c", command] if command else [])]
        return [
            "env",
            "-i",
            *(f"{name}={value}" for name, value in variables.items() if "proxy" not in name.lower()),
            *words,
        ]

    def start_python(self, arguments: Sequence[str], errors: IO[bytes]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, *arguments],
            env=self._environment(),
            cwd=self._node.home,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            # Ctrl-C is for the client. The node learns of it when the pipe closes.
            start_new_session=True,
        )
