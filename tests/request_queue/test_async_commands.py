import json
import os
import signal
import sys
from pathlib import Path

import pytest

from skystack.engine import locks
from skystack.system.reporting import Reporter
from support.requests import listed, queued, see_through, ten_execs, waited
from support.waiting import eventually

FROM_PYTHON = """
import json, skystack
stop = skystack.submit(skystack.stop, "dev")
start = skystack.submit(skystack.start, "dev")
job = skystack.submit(skystack.exec, "dev", command="true", envs={"A": "b"})
ended = [skystack.wait_for_request(request.id) for request in (stop, start, job)]
print(json.dumps([ended[0].result["status"], ended[1].result["status"], ended[2].result["job"]["id"]]))
"""


def gated(user, then="true"):
    """A script that says when it has begun, and goes on when the test lets it."""
    return f"touch {user.base}/begun; until rm {user.base}/gate 2>/dev/null; do sleep 0.1; done; {then}"


def await_gate(user):
    eventually((user.base / "begun").exists)
    (user.base / "begun").unlink()


def open_gate(user):
    (user.base / "gate").touch()


def from_proc(user, file):
    found = {}
    for pid in user.processes():
        try:
            found[pid] = Path(f"/proc/{pid}/{file}").read_bytes()
        except OSError:
            continue
    return found


def running(user, module):
    return [pid for pid, words in from_proc(user, "cmdline").items() if f"\0skystack.{module}\0".encode() in words]


def test_a_launch_and_ten_execs_take_effect_in_order_as_they_were_called_and_leave_nothing(user):
    user.task(setup=gated(user), run="true", secrets={"TOKEN": None})
    user.own.mkdir()
    (user.own / "config.yaml").write_text("owner: first")
    user.env["CLOUD_KEY"] = "hush-key"
    launch = queued(user, "launch", "task.yaml", "-c", "dev", "-y", "--secret", "TOKEN=hush-token")
    execs = ten_execs(user)
    user.write("my job.yaml", "run: echo $A $B ${#C} > ~/seen")
    user.write("envs", "A=from-file")
    flags = "--env-file", "envs", "--env", "B", "--secret", "C=hush-token"
    pinned = queued(user, "exec", "dev", "my job.yaml", *flags, env={"B": "from-shell"})
    (user.cwd / "my job.yaml").unlink()
    user.write("envs", "A=later")

    await_gate(user)
    found = eventually(lambda: (now := listed(user))[pinned]["detail"] and now)
    waiting = {(found[one]["status"], found[one]["pid"], found[one]["detail"]) for one in (*execs, pinned)}
    assert waiting == {("PENDING", None, f"Waiting for request {launch} (launch dev)")}
    assert running(user, "supervisor.workers") == [found[launch]["pid"]]
    # SQLite's journal comes and goes.
    stored = [file.read_bytes() for file in (user.own / "requests").iterdir() if "journal" not in file.name]
    assert not any(b"hush-" in data for data in [*stored, *from_proc(user, "cmdline").values()])
    (supervisor,) = running(user, "supervisor.daemon")
    assert b"hush-" not in from_proc(user, "environ")[supervisor]
    user.sky("requests", "wait", launch, "--timeout", "0", code=101)
    plain = user.start(user.skystack, "exec", "dev", "-y", "echo in the foreground")
    assert f"Waiting for request {launch}" in plain.stderr.readline()

    # Requests that read this would have to ask about another owner's cluster.
    (user.own / "config.yaml").write_text("owner: second")
    os.kill(supervisor, signal.SIGKILL)
    open_gate(user)
    assert (plain.communicate()[0], plain.returncode) == ("in the foreground\n", 0)
    see_through(user, launch, execs)
    assert eventually(lambda: (seen := user.node_home() / "seen").exists() and seen.read_text()).split() == [
        *("from-file", "from-shell", "10")
    ]
    assert json.loads(user.sky("requests", "wait", launch[:6]).stdout)["provisioned"]
    assert "dev is up on local" in user.sky("requests", "logs", launch).stdout
    assert "belongs to first" in user.sky("exec", "dev", "true", "--async", code=2).stderr
    assert "Stop dev and" in user.sky("stop", "dev", "--async", "--config", "owner=first", code=2).stderr

    assert json.loads(user.run(sys.executable, "-c", FROM_PYTHON).stdout) == ["STOPPED", "UP", 14]
    user.env["SKYSTACK_OWNER"] = "first"
    queued(user, "exec", "dev", "sleep 9999")
    cancel, autostop = queued(user, "cancel", "dev", "-y"), queued(user, "autostop", "dev", "-i", "90")
    assert waited(user, autostop)["result"][0]["autostop"]["idle_minutes"] == 90
    assert waited(user, cancel)["result"] == {"cancelled": [15]}
    assert waited(user, queued(user, "down", "-a", "-y"))["result"] == [{"name": "dev", "result": "gone"}]
    eventually(lambda: not user.processes())
    assert user.remains() == []


def test_a_launch_that_fails_dies_or_is_cancelled_passes_its_cause_on(user):
    user.task(setup=gated(user, "exit 7"), run="true")
    foreground = user.start_launch()
    await_gate(user)
    needy = queued(user, "exec", "dev", "true")
    holder = f"launch (pid {foreground.pid})"
    eventually(lambda: listed(user)[needy]["detail"] == f"Waiting for {holder}, which is working on dev", pause=0.3)
    hurried = {"SKYSTACK_REQUEST_TIMEOUT": "0"}
    assert waited(user, queued(user, "exec", "dev", "true", env=hurried), code=1)["error"]["type"] == "TimedOut"
    assert "did not come within" in user.sky("exec", "dev", "true", env=hurried, code=1).stderr
    assert "say yes to all" in user.sky("down", "dev", "--async", code=2).stderr
    (withdrawn,) = user.json("requests", "cancel", queued(user, "down", "dev", "-y"))
    assert (withdrawn["status"], withdrawn["started_at"]) == ("CANCELLED", None)
    open_gate(user)
    foreground.communicate()
    error = waited(user, needy, code=100)["error"]
    assert (error["type"], error["exit_code"]) == ("SetupFailedError", 100)
    assert error["message"].startswith(f"It needed {holder}, which failed: ")

    launch = queued(user, "launch", "task.yaml", "-c", "dev", "-y")
    needy = queued(user, "exec", "dev", "true")
    plain = user.start(user.skystack, "exec", "dev", "true")
    assert f"Waiting for request {launch}" in plain.stderr.readline()
    await_gate(user)
    open_gate(user)
    cause = waited(user, launch, code=100)["error"]["message"]
    assert waited(user, needy, code=100)["error"]["message"].endswith(cause)
    assert (cause in plain.communicate()[1], plain.returncode) == (True, 100)

    launch = queued(user, "launch", "task.yaml", "-c", "dev", "-y")
    needy = queued(user, "exec", "dev", "true")
    await_gate(user)
    assert "`skystack down dev`" in user.sky("requests", "cancel", launch).stderr
    assert waited(user, launch, code=130)["status"] == "CANCELLED"
    assert waited(user, needy, code=1)["error"]["message"].endswith("was cancelled.")

    launch = queued(user, "launch", "task.yaml", "-c", "dev", "-y")
    plain = user.start(user.skystack, "down", "dev", "-y")
    assert f"Waiting for request {launch}" in plain.stderr.readline()
    await_gate(user)
    os.kill(listed(user)[launch]["pid"], signal.SIGKILL)
    assert waited(user, launch, code=1)["error"]["type"] == "WorkerDied"
    assert "dev is gone (verified)" in plain.communicate()[1]
    eventually(lambda: not user.processes())
    assert user.remains() == []


def test_a_run_lets_others_use_its_cluster_and_destroys_it_when_cancelled(user):
    run = user.json("run", "--infra", "local", "--async", f"echo $((6 * 7)); {gated(user)}")
    (name,) = run["clusters"]
    assert waited(user, queued(user, "exec", name, "true"))["result"]["job"]["id"] == 2
    eventually(lambda: "42\n" in user.sky("requests", "logs", run["id"], "--no-follow", code=101).stdout, pause=0.3)
    (ended,) = user.json("requests", "cancel", "--all")
    assert (ended["status"], ended["exit_code"], ended["result"]["teardown_error"]) == ("CANCELLED", 130, None)
    eventually(lambda: not user.processes())
    assert user.remains() == []


@pytest.mark.engine
def test_an_apply_that_has_had_to_wait_deploys_the_stacks_that_were_there_at_the_call(user, monkeypatch):
    def declare(name):
        user.task(f"stacks/{name}.yaml", setup="true")
        user.sky("compile", f"stacks/{name}.yaml")

    user.sky("init")
    declare("dev")
    assert "Apply this to dev?" in user.sky("apply", "--async", code=2).stderr
    monkeypatch.setenv("SKYSTACK_HOME", str(user.own))
    with locks.hold("dev", "stop", Reporter()):
        apply = queued(user, "apply", "-y")
        declare("later")
    assert [(stack["name"], stack["outcome"]) for stack in waited(user, apply)["result"]] == [("dev", "applied")]
