"""A real local node and its real agent, without Pulumi. $AGENT_PYTHON names another Python for the agent."""

import os
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from skystack.clouds.local.node import LocalNode
from skystack.clouds.local.transport import LocalTransport
from skystack.files.tree import scan
from skystack.files.workdir import Workdir
from skystack.remote.agent import Agent
from skystack.remote.jobs import Marker
from skystack.system.reporting import SILENT
from support.gpus import fake_nvidia_smi
from support.jobs import request
from support.waiting import eventually


class Node:
    marker = Marker("m", "r", "p", True)
    request = staticmethod(request)

    def __init__(self, folder):
        folder.mkdir()
        self.machine = LocalNode(folder)
        self.machine.boot()
        self.home, self.workdir = self.machine.home, self.machine.home / "sky_workdir"
        self.transport = LocalTransport(self.machine)
        self._sessions = []
        self.agent = self.connect()
        self.mount({})

    def connect(self, reporter=SILENT):
        self._sessions.append(Agent(self.transport, self.machine.id, reporter))
        return self._sessions[-1]

    def mount(self, sources):
        self.agent.begin_setup(list(sources))
        for destination, source in sorted(sources.items()):
            self.agent.sync_mount(destination, scan(Path(source)))
        self.agent.mark(self.marker)

    def sync_workdir(self, root, source, commit=None):
        return self.agent.send_workdir(Workdir(root, source, commit)) or 0

    def submit(self, script, **changes):
        return self.agent.submit(self.request(script, **changes), self.marker)

    def hold(self, **changes):
        """A job that prints its GPUs and runs until it is released."""
        wait = "until test -e ~/release-$SKYPILOT_INTERNAL_JOB_ID; do sleep 0.02; done"
        return self.submit(f"echo $CUDA_VISIBLE_DEVICES; {wait}", **changes)

    def release(self, job_id):
        (self.home / f"release-{job_id}").touch()
        return self.output(job_id).strip()

    def output(self, job_id, *, follow=True, tail=None):
        pieces = []
        self.agent.logs(job_id, lambda data, _: pieces.append(data), 0, tail, follow)
        return b"".join(pieces).decode()

    def run(self, script, **changes):
        return self.output(self.submit(script, **changes))

    def statuses(self):
        """Once no job is between being started and running."""
        return eventually(lambda: "INIT" not in (found := [job.status for job in self.agent.jobs()]) and found)

    def close(self):
        for session in self._sessions:
            session.__exit__()
        self.machine.destroy()


@pytest.fixture
def new_node(tmp_path, monkeypatch):
    python = os.environ.get("AGENT_PYTHON", sys.executable)
    start_python = LocalTransport.start_python

    def start_other_python(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "executable", python)
            return start_python(*arguments)

    monkeypatch.setattr(LocalTransport, "start_python", start_other_python)
    with ExitStack() as made:
        yield lambda parent=tmp_path: made.enter_context(closing(Node(parent / f"node-{os.urandom(6).hex()}")))


@pytest.fixture
def node(new_node, tmp_path):
    fake_nvidia_smi(tmp_path / "inside/bin", ["Tesla T4", "Tesla T4", "NVIDIA L4"])
    return new_node()
