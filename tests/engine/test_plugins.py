import os
from pathlib import Path

import pytest

from skystack.engine import command, install
from skystack.errors import EngineError
from skystack.system.reporting import SILENT

INSTALL = "plugin install resource some 7.1.0 --non-interactive\n"


def program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def ensure(monkeypatch, then=""):
    """Returns the arguments of the Pulumi commands that it ran."""
    (log := Path("calls")).touch()
    pulumi = program(Path("pulumi").absolute(), f'echo "$@" >> calls\n{then}')
    monkeypatch.setattr(install, "ensure", lambda _: pulumi)
    command.ensure_plugin("some", "7.1.0", SILENT)
    return log.read_text()


@pytest.mark.parametrize(
    ("cached", "calls"),
    [([], INSTALL), (["7.1.0"], ""), (["7.2.0"], INSTALL), (["7.1.0", "7.1.0.partial"], INSTALL)],
)
def test_a_plugin_is_installed_unless_that_very_version_is_there_whole(monkeypatch, cached, calls):
    for version in cached:
        Path(os.environ["PULUMI_HOME"], f"plugins/resource-some-v{version}").mkdir(parents=True)
    assert ensure(monkeypatch) == calls


def test_a_plugin_on_the_path_needs_no_download(monkeypatch, tmp_path):
    program(tmp_path / "inside/bin/pulumi-resource-some", "")
    assert ensure(monkeypatch) == ""


def test_a_failed_download_names_the_command_and_the_cause(monkeypatch):
    with pytest.raises(EngineError, match=r"^`pulumi plugin install resource some 7.1.0` failed: no route$"):
        ensure(monkeypatch, "printf 'warning: will retry\\nerror: no route\\n' >&2; exit 255")
