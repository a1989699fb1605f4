"""`init`, which makes a folder a project, and `env`, which readies a shell for plain `pulumi`."""

import os
import sysconfig
from pathlib import Path

from skystack.compiler.project import ID_FILE, Project
from skystack.compiler.task_files import NO_STACK
from skystack.engine import command, install, scaffold
from skystack.engine.backend import Backend
from skystack.errors import InputError
from skystack.projects.workflows import Workflows
from skystack.system import home
from skystack.system.reporting import SILENT, Reporter

EXAMPLE = f"""\
{NO_STACK} (an example, which need not be compiled)
resources:
  infra: local

setup: echo "Setting up"

run: echo "Hello from skystack"
"""


def init(
    folder: str | os.PathLike[str] = ".",
    *,
    github: bool = False,
    action: str | None = None,
    cloud: str | None = None,
    branch: str | None = None,
) -> list[Path]:
    """Makes a folder a skystack project, and returns the files that it wrote. Overwrites nothing.

    With `github`, its repository gets workflows too. `action` is where they find skystack's Action, `cloud` what they
    sign in to, by default AWS, and `branch` the one that is applied, by default the repository's default branch.
    """
    root = Path(folder)
    for flag, value in ("action", action), ("cloud", cloud), ("branch", branch):
        if value is not None and not github:
            raise InputError(f"--{flag} is for the workflows. Add --github.")
    workflows = Workflows.of(root, action, cloud, branch).files() if github else {}
    missing = [name for name in scaffold.FILES if not os.path.lexists(root / name)]
    project = Project.around(root)
    is_project = project.stack_folder is not None and project.root == root.resolve()
    for name, text in scaffold.FILES.items():
        if name not in missing and not is_project and (root / name).read_bytes() != text.encode():
            raise InputError(f"{root / name} exists and is not skystack's. Run `skystack init` in another folder.")
    written = scaffold.write(root, missing)
    if not os.path.lexists(root / ID_FILE):
        (root / ID_FILE).write_text((project_id := os.urandom(8).hex()) + "\n")
        # Tells `apply` that no teammate's backend can have this project yet.
        (home.folder("projects") / project_id).touch()
        written.append(root / ID_FILE)
    if not any((root / "stacks").iterdir()):
        (root / "stacks" / "hello.yaml").write_text(EXAMPLE)
        written.append(root / "stacks" / "hello.yaml")
    for path, text in workflows.items():
        if not os.path.lexists(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            written.append(path)
    return written


def env(*, reporter: Reporter = SILENT) -> dict[str, str | None]:
    """Returns the variables that plain `pulumi` needs, with None for one to unset. Installs the CLI if need be."""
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
