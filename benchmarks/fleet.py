"""A project of many deployed, unchanged clusters on the local cloud, in a home of its own."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from skystack.clusters import index
from skystack.clusters.record import Record
from skystack.compiler import names

SKYSTACK = str(Path(sys.executable).with_name("skystack"))
TASK = """\
resources: {infra: local}
envs: {EPOCHS: "3"}
file_mounts: {~/data: data}
setup: echo ready
run: echo hi
"""


@dataclass(frozen=True)
class Fleet:
    project: Path
    home: Path

    def command(self, *words: str) -> list[str]:
        settings = [f"SKYSTACK_HOME={self.home}", f"PULUMI_BACKEND_URL=file://{self.home}/state"]
        settings.append(f"PULUMI_CONFIG_PASSPHRASE_FILE={self.home}/passphrase")
        return ["sh", "-c", 'cd "$0" && exec env "$@"', str(self.project), *settings, *words]

    def run(self, *words: str) -> str:
        return subprocess.run(self.command(*words), check=True, capture_output=True, text=True).stdout


@contextmanager
def deployed(folder: Path, count: int) -> Iterator[Fleet]:
    """One cluster is deployed and the rest are copies of it. To deploy a thousand would take hours."""
    fleet = Fleet(folder / "project", folder / "home")
    (fleet.project / "data").mkdir(parents=True)
    fleet.run("git", "init")
    fleet.run(SKYSTACK, "init")
    for number in range(10):
        (fleet.project / f"data/{number}.txt").write_text(str(number))
    tasks = [Path(f"stacks/stack-{number}.yaml") for number in range(count)]
    for task in tasks:
        (fleet.project / task).write_text(TASK)
    fleet.run(SKYSTACK, "compile", *map(str, tasks))
    fleet.run("git", "add", "-A")
    fleet.run("git", "-c", "user.name=bench", "-c", "user.email=bench@example.com", "commit", "-m", "Add")
    try:
        fleet.run(SKYSTACK, "apply", "stack-0", "-y")
        with patch.dict(os.environ, SKYSTACK_HOME=str(fleet.home)):
            (original,) = index.records()
            for task in tasks[1:]:
                _copy(fleet.home, original, task.stem)
        yield fleet
    finally:
        fleet.run(SKYSTACK, "down", "stack-0", "-y")


def _copy(home: Path, original: Record, name: str) -> None:
    """The state, the index's record and the node's folder. The original's supervisor stands for the copy's."""
    new_id = names.cluster_id()

    def renamed(text: str) -> str:
        return text.replace(original.cluster.id, new_id).replace(original.name, name)

    states, nodes = home / "state/.pulumi/stacks/skystack", home / "local/regions/default"
    (states / f"{name}.json").write_text(renamed((states / f"{original.name}.json").read_text()))
    node = shutil.copytree(nodes / original.node_ids[0], nodes / renamed(original.node_ids[0]), symlinks=True)
    for file in node / "marks.json", node / "boot.json":
        file.write_text(renamed(file.read_text()))
    index.put(Record.from_json(json.loads(renamed(json.dumps(original.to_json())))))
