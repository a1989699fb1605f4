"""Lets plain `pulumi` start skystack's plugin from a virtual environment that is not on PATH."""

import shutil
import sys
from functools import cache
from pathlib import Path

from skystack.engine.backend import pulumi_home
from skystack.errors import EngineError
from skystack.system import home

# The version is that of the script and of the files that it reads.
FOLDER = "plugins/resource-skystack-v0.0.1"
SCRIPT = """\
#!/bin/sh
# Starts skystack's plugin with the Python that last ran the program in this folder, or else any program.
for note in "${0%/*}/programs$(pwd -P)/.python" "${0%/*}/programs/.python"; do
    [ -f "$note" ] && IFS= read -r python < "$note" && [ -x "$python" ] && exec "$python" -P -m skystack.provider "$@"
done
echo "The Python that had skystack is gone. Run 'pulumi preview' once, or activate an environment that has it." >&2
exit 1
"""


@cache
def install() -> None:
    """Puts a script among Pulumi's plugins, and notes for it which Python this program has."""
    folder, python = pulumi_home() / FOLDER, sys.executable + "\n"
    files = {
        folder / "programs" / Path.cwd().relative_to("/") / ".python": python,
        folder / "programs/.python": python,
        folder / "pulumi-resource-skystack": SCRIPT,
    }
    try:
        for path, text in files.items():
            if not path.is_file() or path.read_text() != text:
                path.parent.mkdir(parents=True, exist_ok=True)
                home.write_atomically(path, text, 0o755 if text == SCRIPT else 0o644)
    except OSError as error:
        if not shutil.which("pulumi-resource-skystack"):
            raise EngineError(f"skystack's plugin cannot be installed: {error}. Activate the environment.") from None
