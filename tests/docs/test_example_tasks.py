import shutil
from pathlib import Path

import pytest
import yaml

import skystack
from support.aws_tasks import CATALOG
from support.user import REPOSITORY


@pytest.mark.parametrize(
    ("name", "machines"),
    [("ci-test", {"accelerator": "L4:1", "ttl": 2700}), ("multi-node", {"accelerator": "L4:1", "count": 2})],
)
def test_an_example_compiles_without_credentials(monkeypatch, name, machines):
    Path("offers.csv").write_text(CATALOG)
    monkeypatch.setenv("SKYSTACK_CATALOG", "offers.csv")
    skystack.init()
    skystack.compile(shutil.copy(REPOSITORY / f"stacks/{name}.yaml", "stacks"))
    spec = yaml.safe_load(Path(f"stacks/Pulumi.{name}.yaml").read_text())["config"]["skystack:spec"]
    assert machines.items() <= spec["machines"].items()
