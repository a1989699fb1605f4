"""Asks the Pulumi CLI about the user's login. Most backends never need that, so it is loaded on demand."""

import subprocess
import time
from functools import lru_cache
from pathlib import Path

from skystack.engine import install, messages
from skystack.errors import EngineError
from skystack.system.reporting import SILENT

# Seconds after which a backend that has not answered a question counts as unreadable.
QUERY_TIMEOUT = 120


def current_backend() -> str:
    # `pulumi whoami` would give the address of Pulumi Cloud's web pages, and not of its API.
    return messages.current_backend(_query("org"))


def default_organization(url: str) -> str:
    """Returns the organisation in which Pulumi Cloud looks for a stack that is given by its name alone."""
    return messages.default_organization(_query("org", url)) or _query("whoami", url)


def _query(command: str, url: str | None = None) -> str:
    """Returns the output of `pulumi org` or `pulumi whoami`. It is cached for a minute, since a verb asks often."""
    environment = install.environment() | ({"PULUMI_BACKEND_URL": url} if url else {})
    return _cached_query(command, tuple(environment.items()), time.monotonic() // 60)


@lru_cache(8)
def _cached_query(command: str, environment: tuple[tuple[str, str], ...], minute: float) -> str:
    try:
        # Outside any project, which could name another backend.
        words = install.ensure(SILENT), command, "--non-interactive"
        done = install.run(words, dict(environment), Path("/"), QUERY_TIMEOUT)
    except subprocess.TimeoutExpired:
        raise EngineError(f"`pulumi {command}` has not answered within {QUERY_TIMEOUT} s.") from None
    if done.returncode:
        raise EngineError(
            f"Pulumi cannot say where you are logged in: {messages.without_severity(done.stderr)}\n"
            "Run `pulumi login`, or set PULUMI_BACKEND_URL."
        )
    return done.stdout.strip()
