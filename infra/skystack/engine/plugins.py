"""Installs a cloud's Pulumi plugin when a cluster needs it, since the engine is told to fetch none by itself."""

import shutil
import subprocess
from pathlib import Path

from skystack.engine import install
from skystack.engine.backend import Backend, pulumi_home
from skystack.errors import EngineError
from skystack.system.reporting import Reporter


def is_present(name: str, version: str) -> bool:
    folder = pulumi_home() / "plugins" / f"resource-{name}-v{version}"
    # Pulumi marks an unfinished download beside the folder, and prefers a plugin on PATH.
    is_whole = folder.is_dir() and not Path(f"{folder}.partial").exists()
    return is_whole or bool(shutil.which(f"pulumi-resource-{name}"))


def ensure(name: str, version: str, reporter: Reporter) -> None:
    if is_present(name, version):
        return
    reporter.step(f"Installing Pulumi's plugin for {name}, version {version}")
    environment = install.environment()
    # A managed job's workers have the organisation in this variable too.
    if url := environment.get("PULUMI_BACKEND_URL"):
        environment["PULUMI_BACKEND_URL"] = Backend(url).login_url
    done = subprocess.run(
        [install.ensure(reporter), "plugin", "install", "resource", name, version, "--non-interactive"],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2].removeprefix("error: ")
        raise EngineError(f"`pulumi plugin install resource {name} {version}` failed: {cause}")
