"""The files that make a folder a Pulumi project for skystack."""

from collections.abc import Iterable
from pathlib import Path

from skystack.compiler.project import FILE, NAME
from skystack.errors import InputError
from skystack.system import home

PLUGIN = "infra/plugin/pulumi-resource-skystack"

# `main` names the file, because for a folder Python would write bytecode into the user's checkout.
# Without `toolchain`, newer CLIs would take the Python of a uv or Poetry project that is around this one.
# The plugin's folder is part of the project: Pulumi refuses every command when that path is missing.
FILES = {
    FILE: f"""\
name: {NAME}
description: Clusters compiled from the task files in stacks/
runtime:
  name: python
  options:
    toolchain: pip
main: infra/__main__.py
stackConfigDir: stacks
plugins:
  providers:
    - name: skystack
      path: infra/plugin
""",
    "infra/__main__.py": '''\
"""Pulumi's entry point."""

from skystack.program import main

main()
''',
    PLUGIN: """\
#!/bin/sh
# Pulumi starts this. `skystack env` names the Python that has skystack.
exec "${PULUMI_PYTHON_CMD:-python3}" -P -m skystack.provider "$@"
""",
}


def write(root: Path, names: Iterable[str] = FILES) -> list[Path]:
    """Writes the files that are missing or different, and returns them."""
    written = []
    for name in names:
        path, text = root / name, FILES[name]
        if not path.is_file() or path.read_text() != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            home.write_atomically(path, text, 0o777 if text.startswith("#!") else 0o666)
            written.append(path)
    (root / "stacks").mkdir(exist_ok=True)
    return written


def workspace() -> Path:
    """Returns a project folder for commands that change no state, and so need no lock and no work directory."""
    folder = home.folder("workspace")
    write(folder)
    return folder


def check(root: Path) -> None:
    """Raises InputError if git's `autocrlf` has broken the plugin's script, which Pulumi would call missing."""
    plugin = root / PLUGIN
    if plugin.is_file() and plugin.read_bytes().partition(b"\n")[0].endswith(b"\r"):
        raise InputError(
            f"{plugin} has Windows line ends (CRLF), so it cannot start. Save it with LF, "
            "and keep it so with `infra/plugin/* eol=lf` in .gitattributes."
        )
