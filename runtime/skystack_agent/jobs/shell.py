"""The bash around a job's script. In each text, $0 is the script and the arguments name the job's variables."""

from __future__ import annotations

import os
import shutil

from skystack_agent import scripts
from skystack_agent.node import Node


def bash() -> str:
    return shutil.which("bash") or "/bin/bash"


def has_tools(node: Node) -> bool:
    return os.path.exists(os.path.join(node.tools, "profile.sh"))


def login(node: Node, then: str, script: str, variables: list[str]) -> list[str]:
    """The shell complains that it has no terminal, so its standard error must lead nowhere at first."""
    return [bash(), *login_arguments(then, script, node.tools, variables)]


def login_arguments(then: str, script: str, tools: str, variables: list[str]) -> list[str]:
    login = scripts.read("job/login")
    return ["--noprofile", "--norc", "--noediting", "+m", "-ic", login, script, then, tools, *variables]
