"""The variables in a task's envs that the agent acts on: the grace period before SIGKILL, and the Python version."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from skystack_agent.errors import BAD_INPUT, AgentError
from skystack_agent.node import Node, remove_file

# One of the task's envs, so that it reaches the node however the job is submitted, and the job can read it too.
GRACE_VARIABLE = "SKYSTACK_GRACE_SECONDS"
DEFAULT_GRACE, MAX_GRACE = 30, 3600


class Lifetime(NamedTuple):
    """A cluster's lifetime, in seconds since 1970."""

    began_at: float
    # A little before the cluster's deadline, which waits for nothing.
    jobs_end_by: float


def grace_seconds(envs: Mapping[str, str | None]) -> int:
    """Returns the grace period that a task's envs ask for. Raises AgentError."""
    text = (envs.get(GRACE_VARIABLE) or "").strip() or str(DEFAULT_GRACE)
    if not re.fullmatch("[0-9]{1,9}", text) or int(text) > MAX_GRACE:
        wanted = f"a whole number of seconds from 0 to {MAX_GRACE}"
        raise AgentError(f"{GRACE_VARIABLE} must be {wanted}, not {text[:40]!r}", BAD_INPUT)
    return int(text)


def sigterm_time(lifetime: Lifetime, grace: float, submitted_at: float) -> float:
    """Returns when a job must get its SIGTERM to have ended within the lifetime.

    The grace period takes at most half of a short lifetime. A job that is submitted during it, perhaps to rescue
    a file, runs for half of the time that is left.
    """
    moment = lifetime.jobs_end_by - min(grace, (lifetime.jobs_end_by - lifetime.began_at) / 2)
    return moment if submitted_at < moment else (submitted_at + lifetime.jobs_end_by) / 2


# One of the task's envs, so that the file stays valid for SkyPilot, and a change runs setup again.
PYTHON_VARIABLE = "SKYSTACK_PYTHON"
# In the node's state folder: the version of the latest launch, for logins and for jobs that name none.
PYTHON_FILE = "python-version"
OLDEST_MINOR = 7


def python_version(envs: Mapping[str, str | None]) -> str | None:
    """Returns the version that a task's envs ask for. Raises AgentError."""
    if not (text := envs.get(PYTHON_VARIABLE)):
        return None
    found = re.fullmatch(r"3\.([1-9][0-9]?)(\.[0-9]{1,2})?", text)
    if not found or int(found[1]) < OLDEST_MINOR:
        wanted = f"a version such as 3.10 or 3.12.4, and 3.{OLDEST_MINOR} at least"
        raise AgentError(f"{PYTHON_VARIABLE} must be {wanted}, not {text[:40]!r}", BAD_INPUT)
    return text


def node_python(node: Node) -> str | None:
    with suppress(FileNotFoundError), open(os.path.join(node.state, PYTHON_FILE)) as file:
        return file.read().strip() or None
    return None


def set_node_python(node: Node, wanted: str | None) -> None:
    if not wanted:
        remove_file(os.path.join(node.state, PYTHON_FILE))
    elif wanted != node_python(node):
        with open(os.path.join(node.state, PYTHON_FILE), "w") as file:
            file.write(wanted + "\n")
