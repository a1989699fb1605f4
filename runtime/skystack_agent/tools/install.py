"""The steps of installing a tool. Each failure is an AgentError that gives its cause."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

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


def write_program(path: str, text: str) -> None:
    # One that is right already stays, so that a launch needs no space for it on a full disk.
    with suppress(OSError), open(path, "rb") as old:
        if old.read() == os.fsencode(text):
            return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path + ".new", "wb") as file:
        file.write(os.fsencode(text))
    os.chmod(path + ".new", 0o755)
    os.replace(path + ".new", path)
