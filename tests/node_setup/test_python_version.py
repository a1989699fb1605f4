"""What the client says about a task's Python."""

from types import SimpleNamespace

import pytest

from skystack import launch
from skystack.clusters import index
from skystack.errors import InputError, SetupFailedError
from skystack.node_setup import prepare
from skystack.system.reporting import SILENT
from support.jobs import request


@pytest.mark.parametrize("version", ["3.1", "2.7", "python3.10", "3.10; reboot", "../3.10", "3"])
def test_what_is_no_usable_version_is_refused_before_anything_is_made(version):
    with pytest.raises(InputError, match="SKYSTACK_PYTHON must be a version such as"):
        launch(command="true", cluster="dev", overrides={"infra": "local"}, envs={"SKYSTACK_PYTHON": version})
    assert index.records() == []


@pytest.mark.parametrize(
    ("output", "has_advice"),
    [
        (b"ERROR: No matching distribution found for torch==1.12.1", True),
        (b"ERROR: Package 'kfp' requires a different Python: 3.12.3 not in '<3.12.0,>=3.7.0'", True),
        (b"Because torch==1.12.1 has no wheels with a matching Python\n      ABI tag (e.g., `cp312`)", True),
        (b"bash: trian.py: command not found", False),
    ],
)
def test_a_setup_that_finds_no_release_for_its_python_is_told_how_to_name_another(monkeypatch, output, has_advice):
    def fail(_, sink):
        sink(output[:30])
        sink(output[30:])
        return SimpleNamespace(status="FAILED_SETUP", exit_code=1)

    monkeypatch.setattr(index, "update", lambda *_, **__: None)
    with pytest.raises(SetupFailedError) as failure:
        prepare._run_setup(SimpleNamespace(id="id", program=""), SimpleNamespace(setup=fail), request(""), SILENT)
    assert ("SKYSTACK_PYTHON" in str(failure.value)) == has_advice
