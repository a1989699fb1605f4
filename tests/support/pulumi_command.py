"""The `pulumi` on a test user's PATH. It notes each call, and hands it to the real Pulumi or to the fake one."""

import shlex
import sys
import tempfile
from functools import cache
from pathlib import Path

from skystack.engine import install

# Found before any test changes HOME.
PULUMI = install.find()

# Tests put their own lines before the one `exec`.
COMMAND = """\
#!/bin/sh
echo "$*" >> {calls}
case $1 in version) program={version};; *) program={program};; esac
exec "$program" "$@"
"""
# A tenth of each command's time goes to asking for the version, and of each update's to `pip list`.
SCRIPTS = {
    "version": "echo v{version}",
    "fake": 'exec {python} -P {tests}/support/fake_pulumi/__main__.py "$@"',
    "real": """\
if [ -n "$PULUMI_PYTHON_CMD" ] && [ "$PULUMI_PYTHON_CMD" != {folder}/python ]; then
    export WRAPPED_PYTHON="$PULUMI_PYTHON_CMD" PULUMI_PYTHON_CMD={folder}/python
fi
exec {pulumi} "$@"
""",
    "python": """\
[ "$1 $2 $3" = "-m pip list" ] || exec "$WRAPPED_PYTHON" "$@"
answer={folder}/pip-$(echo "$WRAPPED_PYTHON $PYTHONPATH $*" | cksum | tr ' ' -)
[ -e "$answer" ] || {{ "$WRAPPED_PYTHON" "$@" > "$answer.$$" && mv "$answer.$$" "$answer"; }} || exit
exec cat "$answer"
""",
}


@cache
def _scripts():
    """Returns a temporary folder of SCRIPTS, which lasts as long as this process."""
    folder = tempfile.TemporaryDirectory(prefix="skystack-tests-")
    values = {"folder": folder.name, "python": sys.executable, "pulumi": PULUMI, "tests": Path(__file__).parents[1]}
    values["version"] = install.version(PULUMI)
    for name, text in SCRIPTS.items():
        _write_program(Path(folder.name, name), "#!/bin/sh\n" + text, values)
    return folder


def _write_program(path, text, values):
    path.write_text(text.format_map({key: shlex.quote(str(value)) for key, value in values.items()}))
    path.chmod(0o755)


def write(path, calls, *, is_real):
    """Writes the command to `path`. It appends the arguments of each call to the file `calls`."""
    assert PULUMI, "no Pulumi CLI: `make test` installs one"
    folder = Path(_scripts().name)
    program = folder / ("real" if is_real else "fake")
    _write_program(path, COMMAND, {"calls": calls, "version": folder / "version", "program": program})
