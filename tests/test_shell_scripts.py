"""Every shell script of the product passes shellcheck."""

import subprocess

import pytest

from support.user import REPOSITORY


@pytest.mark.rig
def test_shellcheck_finds_nothing_in_any_script():
    paths = [path for folder in ("infra", "runtime") for path in (REPOSITORY / folder).rglob("*.sh")]
    assert paths
    done = subprocess.run([REPOSITORY / ".venv/linters/bin/shellcheck", *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
