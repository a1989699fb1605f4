"""`env`."""

import os
import sysconfig
from pathlib import Path

from skystack.compiler.project import Project
from skystack.engine import command, install, scaffold
from skystack.engine.backend import Backend
from skystack.system.reporting import SILENT, Reporter


def env(*, reporter: Reporter = SILENT) -> dict[str, str | None]:
    """The variables that plain `pulumi` needs; None for one to unset. Installs the CLI if there is none."""
    scaffold.check(Project.around(Path.cwd()).root)
    path = os.environ.get("PATH", os.defpath).split(os.pathsep)
    pulumi_folder, scripts = str(install.ensure(reporter).parent), sysconfig.get_path("scripts")
    if pulumi_folder not in path:
        path.insert(0, pulumi_folder)
    # Outside a project, Pulumi looks for the plugin on PATH. Last, so that the user's `python` stays theirs.
    if scripts not in path and Path(scripts, "pulumi-resource-skystack").exists():
        path.append(scripts)
    needed = {"PATH": os.pathsep.join(path), **command.variables(Backend.configured())}
    return {name: value for name, value in needed.items() if value is not None or name in os.environ}
