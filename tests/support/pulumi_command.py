"""The `pulumi` on a test user's PATH. It notes each call, and hands it to the real Pulumi or to the fake one."""

import shlex
import sys
import tempfile
from functools import cache
from pathlib import Path

from skystack.engine import install
from support import preload

# Found before any test changes HOME.
PULUMI = install.find()

# Tests put their own lines before the one `exec`.
COMMAND = """\
echo "$*" >> {calls}
case $1 in version) program={for_version};; *) program={program};; esac
exec "$program" "$@"
"""
# The real Pulumi, with the Python below.
QUICK = """\
[ "$PULUMI_PYTHON_CMD" != {python} ] || export PULUMI_PYTHON_CMD={quick_python}
exec {pulumi} "$@"
"""
# Each update asks pip for its list, which is the same throughout a run.
PYTHON = """\
case "$*" in
"-m pip list"*)
    answer=$0.pip-$(echo "$PYTHONPATH $*" | cksum | tr ' ' -)
    [ -e "$answer" ] || {{ {python} "$@" > "$answer.$$" && mv "$answer.$$" "$answer"; }} || exit
    exec cat "$answer";;
*pulumi-language-python-exec*|"-P -m skystack.provider"*) exec {preloaded} "$@";;
*) exec {python} "$@";;
esac
"""


def write(path, calls, *, is_real, is_quick):
    """Writes the command to `path`. It appends the arguments of each call to the file `calls`."""
    assert PULUMI, "no Pulumi CLI: `make test` installs one"
    program = _fake() if not is_real else _quick() if is_quick else PULUMI
    _write_script(path, COMMAND, calls=calls, program=program, for_version=_version() if is_quick else PULUMI)


@cache
def _version():
    return _shared_script("version", "echo v{version}", version=install.version(PULUMI))


@cache
def _fake():
    main = Path(__file__).with_name("fake_pulumi") / "__main__.py"
    return _shared_script("fake", 'exec {python} -P {main} "$@"', python=preload.python("fake"), main=main)


@cache
def _quick():
    python = _shared_script("python", PYTHON, python=sys.executable, preloaded=preload.python("real"))
    return _shared_script("quick", QUICK, python=sys.executable, quick_python=python, pulumi=PULUMI)


@cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="skystack-tests-")


def _shared_script(name, text, **values):
    return _write_script(Path(_folder().name, name), text, **values)


def _write_script(path, text, **values):
    words = {key: shlex.join(value if isinstance(value, list) else [str(value)]) for key, value in values.items()}
    path.write_text("#!/bin/sh\n" + text.format_map(words))
    path.chmod(0o755)
    return path
