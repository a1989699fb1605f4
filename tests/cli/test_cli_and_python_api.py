"""The command line's contract, and the same verbs from Python."""

import json
import os
import pty
import subprocess
import sys

import pytest

from support.gpus import fake_nvidia_smi
from support.user import SKYSTACK
from support.waiting import eventually


def test_exit_codes_tell_how_a_job_ended(user):
    user.task(run="echo out; echo err >&2; exit 7")
    assert "Add -y" in user.sky("launch", "task.yaml", "-c", "dev", code=2).stderr
    assert user.remains() == []
    assert user.launch(code=100).stdout == "out\nerr\n"
    assert user.json("exec", "dev", "-d", "sleep 600")["job"]["id"] == 2
    user.sky("logs", "dev", "--no-follow", code=101)
    user.sky("logs", "dev", "9", code=102)
    user.sky("cancel", "dev", "2", code=2)
    assert user.json("cancel", "dev", "2", "-y") == {"cancelled": [2]}
    assert user.sky("logs", "dev", "--status", code=103).stdout == "Job 2: CANCELLED\n"
    assert user.sky("logs", "dev", "1", "--tail", "1", code=100).stdout == "err\n"
    assert user.sky("logs", "dev", "1", "--offset", "2", code=100).stdout == "t\nerr\n"
    assert user.json("queue", "dev")[0]["exit_code"] == 7
    assert "Did you mean dev?" in user.sky("queue", "dew", code=1).stderr

    completion = {"_SKYSTACK_COMPLETE": "bash_complete", "COMP_WORDS": "skystack down d", "COMP_CWORD": "2"}
    assert user.sky(env=completion).stdout == "plain,dev\n"


def test_a_task_that_names_no_cloud_runs_on_this_machines_gpus_and_says_so(user):
    fake_nvidia_smi(user.bin, ["NVIDIA H100 80GB HBM3"] * 2)
    assert "H100:2" in user.json("check", "local")[0]["detail"]
    user.task(resources={"accelerators": "h100:2"}, run="echo $CUDA_VISIBLE_DEVICES $SKYPILOT_NUM_GPUS_PER_NODE")
    launch = user.launch()
    assert launch.stdout == "0,1 2\n"
    assert "No cloud is set up" in launch.stderr
    assert user.sky("exec", "dev", "--gpus", "H100:0.5", "echo $CUDA_VISIBLE_DEVICES").stdout == "0\n"
    assert "this machine has H100:2" in user.sky("exec", "dev", "--gpus", "H100:4", "true", code=2).stderr


def test_a_terminal_gets_a_question_and_live_progress(user):
    user.task(run="echo ran")
    ours, theirs = pty.openpty()
    command = [SKYSTACK, "launch", "task.yaml", "-c", "dev"]
    environment = {**user.env, "TERM": "xterm"}
    with subprocess.Popen(
        command, cwd=user.cwd, env=environment, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE
    ) as launch:
        screen = bytearray()

        def shows(text):
            screen.extend(os.read(ours, 65536))
            return text in screen

        eventually(lambda: shows(b"Launch dev on local for $0.00 an hour?"))
        os.write(ours, b"y\n")
        eventually(lambda: shows(b"SUCCEEDED"), pause=0)
        assert launch.stdout.read() == b"ran\n"
    os.close(ours)
    os.close(theirs)
    assert b"Provisioning dev" in screen
    assert b"\x1b[2K" in screen


def test_status_and_help_import_nothing_heavy_and_nothing_stays_resident(user):
    user.task(run="true")
    user.launch()
    eventually(lambda: user.processes() == [user.status()["nodes"][0]["pid"]])
    for command in "status", "--help":
        report = user.sky(command, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in report.splitlines()}
        assert "click" in imported
        assert not imported & {"pulumi", "grpc", "pydantic", "yaml", "ruamel", "rich", "cryptography"}


SCRIPT = """
import skystack

class Keep(skystack.Reporter):
    seen = b""
    def output(self, data):
        self.seen += data

keep = Keep()
first = skystack.launch(command="echo $A", cluster="dev", envs={"A": "one"}, reporter=keep)
assert (first.provisioned, first.job.status, keep.seen) == (True, "SUCCEEDED", b"one\\n")
second = skystack.exec("dev", command="sleep 600", detach=True)
assert skystack.cancel("dev") == [second.job.id]
assert [job.status for job in skystack.queue("dev")] == ["SUCCEEDED", "CANCELLED"]
assert skystack.logs("dev", 1, offset=1, reporter=keep).exit_code == 0 and keep.seen == b"one\\nne\\n"
assert skystack.stop("dev").status is skystack.Status.STOPPED
assert skystack.start("dev").status is skystack.Status.UP
assert [cluster.name for cluster in skystack.status(refresh=True)] == ["dev"]
assert skystack.down("dev").result == "gone"
try:
    skystack.queue("dev")
except skystack.ClusterNotFoundError:
    print("done")
"""


@pytest.mark.engine
def test_every_verb_is_a_python_function(user):
    assert user.run(sys.executable, "-c", SCRIPT).text == "done\n"
    assert user.remains() == []


@pytest.mark.engine
def test_a_trace_shows_the_command_and_its_plugin_also_when_it_fails_and_no_secret(user):
    user.task(setup="exit 3")
    user.launch("--secret", "S=hunter2", "--trace", "t.json", code=100)
    text = (user.cwd / "t.json").read_text()
    spans = {
        event["name"].partition(" on ")[0]: event for event in json.loads(text)["traceEvents"] if event["ph"] == "X"
    }
    whole, setup = spans["skystack launch"], spans["setup"]
    assert {"wait for dev", "pulumi up", "create node-0", "connect"} <= spans.keys()
    assert whole["ts"] < setup["ts"] < setup["ts"] + setup["dur"] < whole["ts"] + whole["dur"]
    assert (setup["pid"] != whole["pid"], "hunter2" in text) == (True, False)
    assert "--trace: no/t.json cannot be written" in user.sky("status", "--trace", "no/t.json", code=2).stderr
