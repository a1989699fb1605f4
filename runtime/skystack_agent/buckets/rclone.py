"""rclone: finding or fetching it, and telling it how to reach a bucket. The client uses this too, for uploads."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import zipfile
from contextlib import suppress
from typing import Any

from skystack_agent.errors import BAD_TASK, FAILED, NEEDS_USER, AgentError
from skystack_agent.node import open_private
from skystack_agent.tools.install import download

VERSION = "1.75.2"
# The first with all the options that are used here. Debian's and Ubuntu's own are older.
OLDEST = (1, 69)
MIRROR_VARIABLE = "SKYSTACK_RCLONE_MIRROR"
ARCHIVES = {
    "Linux x86_64": ("linux-amd64", "349ac8fba6ff65d6247043f1750cdcb518ec5d500ef91463a10d37c0ccdf3702"),
    "Linux aarch64": ("linux-arm64", "7e1e8d69654941b7b7df84ee74c5f7fb09cce7d5496947fb7bf16b55ff427d10"),
    "Darwin x86_64": ("osx-amd64", "574e1f31cf1c464e5fb0325cb66fcbdeaf1efa1802bd9b17f13c256fd74b6561"),
    "Darwin arm64": ("osx-arm64", "610ab7d48615135dfc60b763858b11a426a0d3d1160c1bb76fb0ae6011b02edd"),
}
REMOTE = "bucket"
# Holds a bucket's marks in stores that have no tags. Jobs do not see it.
MARKS_OBJECT = ".skystack-bucket"
WITHOUT_MARKS = ("--exclude", "/" + MARKS_OBJECT)
ERROR_CODES = {"directory not found|NoSuchBucket": BAD_TASK, r"\b403\b|AccessDenied|not authorized": NEEDS_USER}


def find(folder: str) -> str:
    """Returns an rclone from PATH that is new enough, or else the pinned one, which it downloads into the folder."""
    own = os.path.join(folder, f"rclone-{VERSION}")
    if os.path.exists(own):
        return own
    if (found := shutil.which("rclone")) and _version(found) >= OLDEST:
        return os.path.abspath(found)
    try:
        _fetch(own)
    except AgentError as error:
        advice = "Put rclone {}.{} or later on PATH, or name a mirror in {}".format(*OLDEST, MIRROR_VARIABLE)
        raise AgentError(f"buckets need rclone, and {error}. {advice}") from None
    return own


def _version(program: str) -> tuple[int, ...]:
    with suppress(OSError):
        output = subprocess.run([program, "version"], stdin=subprocess.DEVNULL, capture_output=True).stdout
        if found := re.match(rb"rclone v(\d+)\.(\d+)", output):
            return tuple(map(int, found.groups()))
    return ()


def _fetch(path: str) -> None:
    system = "{0.sysname} {0.machine}".format(os.uname())
    if system not in ARCHIVES:
        raise AgentError(f"there is no download for {system}")
    platform, checksum = ARCHIVES[system]
    name, partial = f"rclone-v{VERSION}-{platform}", f"{path}.{os.urandom(4).hex()}"
    url = f"{(os.environ.get(MIRROR_VARIABLE) or 'https://downloads.rclone.org').rstrip('/')}/v{VERSION}/{name}.zip"
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with download(url, partial + ".zip") as archive, open(archive, "rb") as file:
        if hashlib.sha256(file.read()).hexdigest() != checksum:
            raise AgentError(f"{url} has the wrong checksum")
        with zipfile.ZipFile(file).open(f"{name}/rclone") as source, open(partial, "wb") as target:
            shutil.copyfileobj(source, target)
    os.chmod(partial, 0o755)
    os.replace(partial, path)


def configure(folder: str, access: dict[str, Any]) -> dict[str, str]:
    """Returns the environment in which rclone has the remote.

    Keys go into a private file, and never among the arguments.
    Options in variables would also change the name of the cache, and strand what is not yet uploaded.
    """
    lines = [f"[{REMOTE}]", *(f"{name} = {' '.join(value.splitlines())}" for name, value in access["options"].items())]
    path = os.path.join(folder, "rclone.conf")
    with open(path, "w", opener=open_private, encoding="utf-8") as file:
        file.write("\n".join(lines) + "\n")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RCLONE_")}
    return {**inherited, **access["environment"], "RCLONE_CONFIG": path}


def as_error(log: str, otherwise: str) -> AgentError:
    cause = last_error(log, otherwise)
    return AgentError(cause, next((code for words, code in ERROR_CODES.items() if re.search(words, cause)), FAILED))


def last_error(log: str, otherwise: str) -> str:
    """Returns the last thing that went wrong, on one line."""
    entries = re.split(r"(?m)^\d{4}/\d\d/\d\d \d\d:\d\d:\d\d ", log)
    failures = [entry for entry in entries if re.search("ERROR|CRITICAL|Fatal|Failed|Error", entry)]
    words = re.sub(r"^[A-Z]+ ?: ", "", " ".join(failures[-1].split())) if failures else otherwise
    # An address may hold a signature.
    return re.sub(r"\?[\w-]+=[^\s\"]*", "", words)[:600].rstrip(".")
