"""The steps of installing a tool. Each failure is a AgentError that gives its cause."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from skystack_agent.errors import AgentError
from skystack_agent.node import remove_file


def run(what: str, command: list[str], variables: Mapping[str, str] | None = None) -> None:
    # An installer is a script too, and must not set off another install.
    environment = {name: value for name, value in os.environ.items() if name not in ("BASH_ENV", "PYTHONPATH")}
    environment.update(variables or {})
    try:
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    except OSError as error:
        raise AgentError(f"{what} failed: {error}") from None
    if done.returncode:
        tail = "\n".join(done.stdout.decode(errors="replace").strip().splitlines()[-10:])
        raise AgentError(f"{what} failed with exit code {done.returncode}: {tail}")


@contextmanager
def download(url: str, path: str) -> Iterator[str]:
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        try:
            with urlopen(url, timeout=30) as response, open(path, "wb") as file:
                shutil.copyfileobj(response, file)
                if getattr(response, "length", None):
                    raise OSError("it ended early")
        except (OSError, ValueError, HTTPException) as error:
            raise AgentError(f"{url} could not be fetched: {getattr(error, 'reason', error)}") from None
        yield path
    finally:
        remove_file(path)
