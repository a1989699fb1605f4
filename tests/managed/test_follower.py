"""The follower, against an SSH server on loopback. tests/managed/test_jobs.py has it follow a real agent."""

import asyncio
import os
import shlex
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from skystack.clouds import registry
from skystack.clouds.model import ClusterRef, Node, NodeState, Placement
from skystack.clusters import health, index
from skystack.clusters.record import Record
from skystack.errors import UnreachableError
from skystack.managed import controller, database, events, follower, logs, poll, signs_of_life, submission
from skystack.managed.record import JobRecord, Pace, Phase, Stage
from skystack.remote.async_session import AsyncSession, needs_process
from skystack.remote.ssh import to_instance
from skystack.task.model import JobRecovery
from support import ssh_nodes

RELAY = """
import os, select, socket, sys
open(os.environ["MARK"], "w").write(" ".join(sys.argv[1:]))
far = socket.create_connection(("127.0.0.1", int(sys.argv[2]))).detach()
while data := os.read(ready := select.select([0, far], [], [])[0][0], 9999):
    os.write(1 if ready else far, data)
"""


@pytest.fixture
def nodes(tmp_path):
    host, client = ssh_nodes.make_keys(tmp_path)
    (pins := client.with_suffix(".known_hosts")).write_text(f"node {host.with_suffix('.pub').read_text()}")
    command = [sys.executable, ssh_nodes.__file__, "0", host, client.with_suffix(".pub")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        port = int(server.stdout.readline())

        def transport(proxy=None):
            return to_instance("Node", "127.0.0.1", "me", client, proxy, port)

        yield SimpleNamespace(server=server, port=port, pins=pins, transport=transport)
        server.kill()


def running_job(number, **variables):
    cluster = ClusterRef(f"c{number}", f"id{number}", "local", "", (Placement("east", None),))
    nodes = (Node("head", NodeState.RUNNING),)
    index.put(Record(cluster=cluster, backend="", is_declared=False, is_settled=True, nodes=nodes))
    submitted = submission.Submission(origin=None, text="", fields={}, envs={}, secrets={})
    submission.save(cluster.name, submitted, {**os.environ, **variables})
    fields = {"name": None, "stages": (Stage(None, JobRecovery()),), "submitted_at": 0, "pace": Pace(10, 60, 1)}
    return database.add(JobRecord(**fields, cluster=cluster.name, access=str(number), phase=Phase.WATCH))


def test_jobs_of_many_accounts_keep_their_last_output_and_their_success(nodes, monkeypatch, tmp_path):
    proxy = f"{shlex.join([sys.executable, '-c', RELAY])} %h %p %r 100%%"
    jobs = [running_job(n) for n in range(39)] + [running_job(39, PROXY=proxy, MARK=str(tmp_path / "mark"))]
    observer = SimpleNamespace(transport=lambda *_: nodes.transport(os.environ.get("PROXY")))
    monkeypatch.setattr(type(registry.load("local")), "observer", lambda *_: observer)

    async def preempt_all():
        following = asyncio.create_task(follower.Follower().run())
        while len(signs_of_life.heard_lately()) < len(jobs):
            await asyncio.sleep(0.1)
        nodes.server.stdin.write(b"\n")
        nodes.server.stdin.flush()
        await following

    asyncio.run(asyncio.wait_for(preempt_all(), 120))
    assert {(job.outcome, logs.run_file(job).read_text()) for job in database.all_jobs()} == {
        ("SUCCEEDED", "first\nlast\n")
    }
    assert ((tmp_path / "mark").read_text(), os.environ.get("PROXY")) == (f"127.0.0.1 {nodes.port} me 100%", None)


def test_another_host_key_is_refused_and_a_node_without_a_pin_is_left_to_openssh(nodes, tmp_path):
    async def connect():
        async with AsyncSession(nodes.transport()) as session:
            await session.connect()

    assert not needs_process(nodes.transport())
    nodes.pins.write_text(f"node {(tmp_path / 'client.pub').read_text()}other {(tmp_path / 'host.pub').read_text()}")
    with pytest.raises(UnreachableError, match="Host key is not trusted"):
        asyncio.run(connect())
    nodes.pins.unlink()
    assert needs_process(nodes.transport())


def test_a_poll_asks_few_of_the_nodes_that_the_follower_hears_from_and_misses_no_loss(monkeypatch):
    jobs, asked = [running_job(number) for number in range(6)], []

    def observe(record, _):
        is_lost = record.name == "c0"
        return record, events.Observed(all_nodes_run=not is_lost, loss="it is gone" if is_lost else None)

    monkeypatch.setattr(poll, "MAX_ASKED_ANYWAY", 0)
    monkeypatch.setattr(health, "list_nodes_of_many", lambda records: {one.cluster.id: None for one in records})
    monkeypatch.setattr(poll, "observe_nodes", observe)
    monkeypatch.setattr(poll, "_with_job_status", lambda job, _, seen: asked.append(job.cluster) or seen)
    now = signs_of_life.time.time()
    signs_of_life.record({job.key: now - 60 * (job.cluster == "c1") for job in jobs[:5]})
    poll.poll(jobs)
    assert sorted(asked) == ["c0", "c1", "c5"]
    after = database.all_jobs()
    assert (after[0].status, [job.last_seen_live >= now for job in after[2:5]]) == ("RECOVERING", [True] * 3)


@pytest.mark.parametrize(
    ("processes", "available", "limit", "has_room"),
    [(31, 1, "max", True), (32, 30, "max", False), (999, 40, "max", True), (999, 40, "100", False)],
)
def test_sessions_that_need_a_program_leave_a_third_of_the_memory(tmp_path, processes, available, limit, has_room):
    files = {"proc/meminfo": f"MemTotal: 100 kB\nMemAvailable: {available} kB\n"}
    for name, text in (files | {"sys/fs/cgroup/memory.current": "70\n", "sys/fs/cgroup/memory.max": limit}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert follower.has_room(processes, tmp_path) is has_room


def test_a_broken_connection_brings_one_poll_forward_unless_a_failure_waits_to_be_confirmed(nodes, monkeypatch):
    job, jobs = replace(running_job(0), pace=Pace(600, 60, 1)), controller.JobController()
    observer = SimpleNamespace(transport=lambda *_: nodes.transport())
    monkeypatch.setattr(type(registry.load("local")), "observer", lambda *_: observer)

    def polls(record=job):
        steps = list(jobs._poll_steps([record], []))
        for step in steps:
            jobs.worker_ended(step, 0)
        return len(steps)

    async def preempt():
        following = asyncio.create_task(follower.Follower().run())
        while not signs_of_life.heard_lately():
            await asyncio.sleep(0.1)
        assert [polls(), polls()] == [1, 0]
        nodes.server.kill()
        while not signs_of_life.cut_off_at():
            await asyncio.sleep(0.1)
        following.cancel()

    asyncio.run(asyncio.wait_for(preempt(), 120))
    assert [polls(replace(job, unconfirmed_failure=("FAILED", 1))), polls(), polls()] == [0, 1, 0]
    signs_of_life.record({}, {job.key: signs_of_life.time.time() + 1})
    assert polls() == 0
