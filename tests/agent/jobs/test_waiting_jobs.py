"""A waiting job starts on the setup, mounts and code that it was submitted with."""

import os
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from skystack.files.tree import scan
from skystack.files.workdir import Workdir
from skystack_agent.jobs import change_queue
from support.waiting import eventually

SHOW = "echo $(cat ~/installed ~/data/* *.py)"
SECRET = "a-secret-of-setup"


@pytest.fixture
def busy(node):
    """A node that is set up for version 1, with the id of a job that takes all its GPUs."""
    launch(node, "1")
    node.blocker = node.hold(gpus=3)
    return node


def write(folder, files):
    for path in Path(folder).glob("*"):
        path.unlink()
    Path(folder).mkdir(exist_ok=True)
    for name, text in files.items():
        Path(folder, name).write_text(text + "\n")
    return Path(folder)


def sync(node, code):
    workdir = Workdir(write("src", {f"{code}.py": f"code{code}"}), "src")
    return node.agent.send_workdir(workdir, node.agent.condition().after)


def launch(node, version, then="true"):
    found, marker = node.agent.condition(), replace(node.marker, runtime=version)
    script = f"echo setup{version} > ~/installed; echo {version} >> ~/setups; {then}"
    request = node.request(script, secrets={"TOKEN": SECRET}, done_for=marker.setup_hashes)
    node.agent.begin_setup(["~/data"], after=found.after)
    sync(node, version)
    node.agent.sync_mount("~/data", scan(write("data", {version: f"data{version}"})))
    if found.after is None:
        node.agent.setup(request, print)
    else:
        node.agent.stage_setup(request)
    node.agent.mark(marker, replacing=found.marker if found.after else None)
    node.marker = marker


def last_line(node, job):
    return node.output(job).splitlines()[-1]


def staged_bytes(node):
    return b"".join(path.read_bytes() for path in node.home.glob(".skystack-node/staged/*/*"))


def test_each_job_meets_its_own_version_and_no_change_arrives_early(busy):
    jobs = {busy.submit(SHOW, gpus=1): "setup1 data1 code1"}
    sync(busy, "a")
    jobs[busy.submit(SHOW, gpus=1)] = "setup1 data1 codea"
    launch(busy, "2")
    jobs[busy.submit(SHOW, gpus=1)] = jobs[busy.submit(SHOW)] = "setup2 data2 code2"
    launch(busy, "1")
    jobs[busy.submit(SHOW)] = "setup1 data1 code1"
    sync(busy, "a")
    jobs[busy.submit(SHOW)] = "setup1 data1 codea"
    assert busy.statuses() == ["RUNNING", *["PENDING"] * 6]
    assert (os.listdir(busy.workdir), os.listdir(busy.home / "data")) == (["1.py"], ["1"])
    busy.release(busy.blocker)
    assert {job: last_line(busy, job) for job in jobs} == jobs
    assert ((busy.home / "setups").read_text().split(), staged_bytes(busy)) == (["1", "2", "1"], b"")
    assert busy.agent.condition().after is None


def test_jobs_with_the_same_files_do_not_wait_for_each_other(busy):
    busy.submit("true", gpus=1)
    sync(busy, "1")
    assert busy.agent.condition().staged is None
    assert busy.run(SHOW) == "setup1 data1 code1\n"


def test_a_failed_setup_fails_its_own_jobs_and_no_others(busy):
    busy.submit("true", gpus=1)
    launch(busy, "2", then="echo broken; exit 7")
    first, second = busy.submit(SHOW), busy.submit(SHOW)
    launch(busy, "3")
    mended = busy.submit(SHOW)
    launch(busy, "4", then="false")
    last = busy.submit(SHOW)
    busy.release(busy.blocker)
    assert busy.output(first).splitlines()[-2:] == [
        "broken",
        f"skystack: job {first} never ran, because its setup failed with exit code 7",
    ]
    assert last_line(busy, second).endswith(f"see the log of job {first}")
    assert last_line(busy, mended) == "setup3 data3 code3"
    busy.output(last)
    assert busy.statuses()[2:] == ["FAILED_SETUP", "FAILED_SETUP", "SUCCEEDED", "FAILED_SETUP"]
    assert busy.agent.marker() is None


def test_a_setup_whose_job_is_cancelled_never_runs_and_its_secrets_go(busy):
    earlier = busy.submit(SHOW, gpus=1)
    launch(busy, "2")
    job = busy.submit(SHOW)
    assert SECRET.encode() in staged_bytes(busy)
    busy.agent.cancel([job])
    assert SECRET.encode() not in staged_bytes(busy)
    busy.marker = busy.agent.marker()
    assert not busy.marker.setup_done
    busy.release(busy.blocker)
    assert (last_line(busy, earlier), busy.run(SHOW)) == ("setup1 data1 code1", "setup1 data2 code2\n")


def test_cancelling_a_job_that_is_setting_up_ends_its_setup(busy):
    launch(busy, "2", then="echo begun; sleep 600")
    job = busy.submit(SHOW)
    busy.release(busy.blocker)
    eventually(lambda: "begun" in busy.output(job, follow=False))
    assert busy.statuses() == ["SUCCEEDED", "SETTING_UP"]
    assert busy.agent.cancel([job]) == [job]
    assert (busy.statuses(), busy.agent.marker(), busy.agent.is_idle()) == (["SUCCEEDED", "CANCELLED"], None, True)


def test_a_launch_that_breaks_off_leaves_nothing_in_the_queue(busy):
    with busy.connect() as other:
        other.begin_setup(["~/data"], after=other.condition().after)
        other.sync_mount("~/data", scan(write("data", {"2": "data2"})))
    assert (busy.run(SHOW), staged_bytes(busy)) == ("setup1 data1 code1\n", b"")


def test_a_job_that_runs_on_holds_a_change_up_only_for_its_head_start(busy):
    eventually(lambda: busy.statuses() == ["RUNNING"])
    sync(busy, "a")
    with closing(sqlite3.connect(busy.home / ".skystack-node/node.db", timeout=60)) as db, db:
        db.execute("UPDATE jobs SET started_at = started_at - ?", (change_queue.HEAD_START - 2,))
    busy.submit(f"{SHOW} > ~/seen.partial; mv ~/seen.partial ~/seen")
    # No session is open that would move the queue on.
    busy.agent.__exit__()
    eventually((busy.home / "seen").exists)
    assert (busy.home / "seen").read_text() == "setup1 data1 codea\n"


def test_a_waiting_change_keeps_what_an_earlier_job_wrote_and_tells_the_log(busy):
    busy.submit("echo result > a.py", gpus=1)
    sync(busy, "a")
    job = busy.submit("cat a.py a.py.kept-*")
    busy.release(busy.blocker)
    told, *rest = busy.output(job).splitlines()
    assert ("which is now a.py.kept-" in told, rest) == (True, ["codea", "result"])
