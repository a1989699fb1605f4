"""Finds the Pulumi CLI, or installs one into the user's cache."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from skystack.errors import EngineError
from skystack.system.reporting import Reporter

MIN_VERSION = (3, 125)
CONDA_TOOLS = ("micromamba", "mamba", "conda")
# Run apart, because the installer's download has no time limit of its own.
OFFICIAL_INSTALLER = """
import socket, sys
from pulumi.automation import PulumiCommand
socket.setdefaulttimeout(20)
try:
    PulumiCommand.install(root=sys.argv[1])
except Exception as error:
    # What the install script has printed is only in the exception.
    sys.exit((getattr(error, "output", None) or b"").decode(errors="replace") or str(error))
"""


def environment() -> dict[str, str]:
    """Returns this process's variables, without those that would choose a stack or set a flag for Pulumi."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("PULUMI_OPTION_")}
    kept.pop("PULUMI_STACK", None)
    return kept | {"PULUMI_SKIP_UPDATE_CHECK": "true"}


def run(
    command: Sequence[str | Path], env: Mapping[str, str], cwd: Path | None = None, timeout: float | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs a command for its output. It gets a session of its own, so that Ctrl-C is left to the caller."""
    options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "capture_output": True, "start_new_session": True}
    return subprocess.run(command, env=env, cwd=cwd, timeout=timeout, text=True, **options)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "skystack" / "pulumi"


def find() -> Path | None:
    found = shutil.which("pulumi") or shutil.which("pulumi", path=cache_folder() / "bin")
    return Path(found).absolute() if found else None


def ensure(reporter: Reporter) -> Path:
    """Returns the path of a recent enough Pulumi CLI, which is installed if there is none."""
    if not (program := find()):
        cache_folder().mkdir(parents=True, exist_ok=True)
        reporter.step(f"Installing the Pulumi CLI into {cache_folder()}")
        with open(cache_folder() / "install.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            program = find() or _install(reporter)
    version(program)
    return program


@cache
def version(program: Path) -> str:
    done = run([program, "version"], environment())
    if not (match := re.match(r"v?((\d+)\.(\d+)\S*)", done.stdout)):
        raise EngineError(f"`{program} version` gave no version: {(done.stderr or done.stdout).strip()[-300:]}")
    if (int(match[2]), int(match[3])) < MIN_VERSION:
        raise EngineError(
            f"{program} is Pulumi {match[1]}, and skystack needs {MIN_VERSION[0]}.{MIN_VERSION[1]} or later. "
            "Upgrade it, or take it off PATH so that skystack installs its own."
        )
    return match[1]


def _install(reporter: Reporter) -> Path:
    staging = cache_folder() / "staging"
    # The language host's package would bring a second Python, which nothing needs.
    packages = ["--no-deps", "--override-channels", "-c", "conda-forge", "pulumi-core", "pulumi-sdk-python"]
    attempts = {"Pulumi's installer": [sys.executable, "-c", OFFICIAL_INSTALLER, str(staging)]} | {
        tool: [tool, "create", "--yes", "--quiet", "--prefix", str(staging / "env"), *packages]
        for tool in filter(shutil.which, CONDA_TOOLS)
    }
    failures: list[str] = []
    for name, command in attempts.items():
        if failures:
            reporter.step(f"That failed. Installing it from conda-forge with {name}")
        shutil.rmtree(staging, ignore_errors=True)
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
        programs = [*staging.glob("bin/pulumi*"), *staging.glob("env/bin/pulumi*")]
        if not done.returncode and {"pulumi", "pulumi-language-python"} <= {path.name for path in programs}:
            return _publish(programs, staging)
        failures.append(f"{name}: {_last_lines(done.stderr) or 'installed no pulumi'}")
    shutil.rmtree(staging, ignore_errors=True)
    advice = "Put Pulumi on PATH (https://www.pulumi.com/docs/install/), or micromamba, mamba or conda."
    raise EngineError("\n  ".join(["The Pulumi CLI could not be installed.", *failures]) + f"\n{advice}")


def _last_lines(output: str) -> str:
    """Returns the end of an installer's output, without colours. The very last lines only say where to find help."""
    lines = re.sub(r"\x1b\[[\d;]*m", "", output).splitlines()
    return "\n    ".join([line.strip() for line in lines if line.strip()][-8:])


def _publish(programs: list[Path], staging: Path) -> Path:
    """Moves the programs into place in one rename, so that an interrupted install never looks complete."""
    ready, target = staging / "ready", cache_folder() / "bin"
    ready.mkdir()
    for program in programs:
        shutil.copy(program, ready)
    shutil.rmtree(target, ignore_errors=True)
    ready.rename(target)
    shutil.rmtree(staging)
    return target / "pulumi"
