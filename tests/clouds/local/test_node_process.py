"""A local node's process outlives the installation that started it."""

import json
import shutil
import subprocess
import sys
import uuid

import pytest

from skystack.clouds.local.node import LocalNode, overwrite
from skystack.clouds.model import NodeState
from support.user import REPOSITORY
from support.waiting import eventually

BOOT = """
import pathlib, sys
sys.path += sys.argv[2:]
from skystack.clouds.local.node import LocalNode
LocalNode(pathlib.Path(sys.argv[1])).boot()
"""
# The calls that 0.1.0's process makes, beside those of its modules that have changed since.
END_AS_0_1_0 = """
import sys, types
for name, names in {"node": {"NODE_VARIABLE": "SKYSTACK_NODE_ID", "Node": object}, "processes": {}}.items():
    vars(sys.modules.setdefault(f"skystack_agent.{name}", types.ModuleType(name))).update(names)
from skystack_agent import container, fuse
node = types.SimpleNamespace(home=sys.argv[1])
print(container.stop_all(node), fuse.points("node"), fuse.detach.__name__, container.remove_all(node))
"""


@pytest.mark.parametrize("action", ["stop", "down"])
def test_a_node_ends_itself_after_its_installation_is_gone(tmp_path, action):
    packages = [tmp_path / "installed" / part for part in ("infra", "runtime")]
    for folder in packages:
        shutil.copytree(REPOSITORY / folder.name, folder)
    node = LocalNode(tmp_path / uuid.uuid4().hex)
    node.folder.mkdir()
    subprocess.run([sys.executable, "-I", "-S", "-c", BOOT, node.folder, *packages], check=True)
    try:
        shutil.rmtree(tmp_path / "installed")
        overwrite(node.action_file, action)
        if action == "stop":
            eventually(lambda: node.describe().state is NodeState.STOPPED, timeout=60)
        else:
            eventually(lambda: not node.folder.exists(), timeout=60)
    finally:
        node.files.end_processes()


def test_the_process_of_a_node_from_0_1_0_finds_what_it_needs_to_end_the_node(tmp_path):
    docker, state = tmp_path / "docker", tmp_path / ".skystack-node"
    docker.write_text(f'#!/bin/sh\necho "$3" >> {tmp_path}/calls\n[ "$3" != ps ] || echo box\n')
    docker.chmod(0o755)
    state.mkdir()
    (state / "docker.json").write_text(json.dumps({"docker": [str(docker), "--host", "none"], "mark": "m"}))
    said = subprocess.run([sys.executable, "-c", END_AS_0_1_0, tmp_path], capture_output=True, text=True)
    assert said.stdout == "True [] detach None\n", said.stderr
    assert (tmp_path / "calls").read_text().split() == ["ps", "stop", "ps", "start", "exec", "rm"]
