"""Several commands on one cluster at once."""

import json
import os
import signal
import socket
import time

import pytest

from skystack_agent import processes
from support.managed import running
from support.user import SKYSTACK, count
from support.waiting import eventually


def launch_eight(user):
    launches = [user.start_launch("--json") for _ in range(8)]
    outputs = [launch.communicate() for launch in launches]
    assert [launch.returncode for launch in launches] == [0] * 8, outputs
    return [json.loads(out) for out, _ in outputs], "".join(err for _, err in outputs)


def test_eight_launches_of_a_missing_and_of_a_stopped_cluster_provision_once(user):
    user.task(setup=count(), run="echo $SKYPILOT_INTERNAL_JOB_ID >> ~/ran")
    results, progress = launch_eight(user)
    assert sum(result["provisioned"] for result in results) == 1
    assert sum(call.startswith("up ") for call in user.pulumi_calls()) == 1
    assert "Waiting for launch (pid" in progress
    assert user.jobs() == ["SUCCEEDED"] * 8

    user.sky("stop", "dev", "-y")
    results, progress = launch_eight(user)
    assert sum(result["provisioned"] for result in results) == 1
    assert progress.count("Starting node") == 1
    assert sorted(map(int, (user.node_home() / "ran").read_text().split())) == list(range(1, 17))
    assert (user.setups(), user.pulumi_calls()) == (["setup"], [])


def test_status_does_not_wait_behind_a_launch_and_down_does(user):
    user.task(setup=count() + "until test -e ~/go; do sleep 0.05; done")
    launch = user.start_launch()
    eventually(lambda: user.node_folders() and user.setups())
    assert user.status("--refresh")["reason"] == f"launch (pid {launch.pid}) is working on it"

    down = user.start(SKYSTACK, "down", "dev", "-y")
    assert f"Waiting for launch (pid {launch.pid})" in down.stderr.readline()
    (user.node_home() / "go").touch()
    down.communicate()
    launch.communicate()
    assert (launch.returncode, down.returncode, user.remains()) == (0, 0, [])


@pytest.fixture
def backend(user, tmp_path):
    folder = tmp_path / "shared backend"
    folder.mkdir()
    user.env |= {"PULUMI_BACKEND_URL": f"file://{folder}", "PULUMI_CONFIG_PASSPHRASE": "shared-words"}
    return folder


@pytest.mark.engine
def test_a_lock_from_another_machine_is_cleared_only_when_its_heartbeat_has_lapsed(user, backend):
    user.task(setup=f"cp {str(backend)!r}/.skystack/heartbeats/* ~/beat")
    user.launch()
    beat = json.loads((user.node_home() / "beat").read_text())
    assert list((backend / ".skystack/heartbeats").iterdir()) == []

    lock = backend / ".pulumi/locks/organization/skystack/dev/0000.json"
    lock.parent.mkdir(parents=True, exist_ok=True)
    holder = {"pid": 4242, "username": "ci", "hostname": f"not-{socket.gethostname()}"}
    lock.write_text(json.dumps({**holder, "timestamp": "2026-01-01T00:00:00Z"}))
    assert f"locked by ci@{holder['hostname']} (pid 4242)" in user.sky("down", "dev", "-y", code=123).stderr
    asked = user.sky("unlock", "dev", code=2).stderr
    assert (f"ci@{holder['hostname']} (pid 4242) for " in asked, "may be alive" in asked) == (True, True)
    content = lock.read_text()
    assert [cleared["run"] for cleared in user.json("unlock", "dev", "-y")["cleared"]] == ["unknown"]
    assert user.json("unlock", "dev") == {"cleared": []}
    lock.write_text(content)

    heartbeat = backend / f".skystack/heartbeats/dev@{holder['hostname']}@4242.json"
    heartbeat.write_text(json.dumps({**beat, "at": time.time()}))
    waited = user.sky("down", "dev", "-y", code=123, env={"SKYSTACK_LOCK_TIMEOUT": "4"})
    assert "Waiting for Pulumi, run by ci@" in waited.stderr
    namesake = lock.with_name("0001.json")
    namesake.write_text(json.dumps({**holder, "hostname": socket.gethostname(), "pid": 2**22 + 1, "timestamp": ""}))
    clone = {**beat, "at": time.time(), "processes": beat["processes"][:-4] + "0000"}
    heartbeat.with_name(f"dev@{socket.gethostname()}@{2**22 + 1}.json").write_text(json.dumps(clone))
    assert "is dead" not in user.sky("unlock", "dev", "-y", code=1).stderr
    namesake.unlink()
    assert "--force" in user.sky("unlock", "dev", "-y", code=1).stderr
    assert lock.exists()
    assert user.node_folders()

    heartbeat.write_text(json.dumps({**beat, "at": time.time() - 600}))
    assert "Clearing the lock of a dead run" in user.sky("down", "dev", "-y").stderr
    assert (lock.exists(), heartbeat.exists(), user.remains()) == (False, False, [])


@pytest.fixture
def other(user, backend):
    """A second person, who shares the backend and the checkout."""
    other = user.teammate("other")
    other.env |= {
        name: value for name, value in user.env.items() if name in ("PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE")
    }
    other.cwd = user.cwd
    return other


def test_a_second_person_finds_uses_and_destroys_a_cluster_and_is_asked_first(user, other):
    user.env["SKYSTACK_OWNER"], other.env["SKYSTACK_OWNER"] = "first", "second"
    assert other.json("status") == []
    user.task(setup=count(), secrets={"TOKEN": "shared-secret"}, run="echo ran")
    user.launch()
    assert (other.status()["nodes"], other.status()["owner"]) == (user.status()["nodes"], "first")
    other.pulumi_calls()
    assert ("first" in other.sky("status").stdout, other.pulumi_calls()) == (True, [])
    for verb in ("launch", "task.yaml", "-c", "dev"), ("exec", "dev", "true"), ("autostop", "dev"), ("down", "dev"):
        assert "dev belongs to first" in other.sky(*verb, code=2).stderr
    assert other.json("launch", "task.yaml", "-c", "dev", "-y")["provisioned"] is False

    assert other.json("down", "--all", "-y") == []
    other.sky("down", "--all", "--all-users", "-y")
    assert (user.json("status"), user.node_folders()) == ([], [])


@pytest.mark.engine
def test_a_stale_index_does_not_let_launch_undo_a_teams_change(user, other):
    user.sky("init")
    for setup in "A", "B":
        user.task("stacks/dev.yaml", setup=count(setup))
        user.sky("compile", "stacks/dev.yaml")
        user.pulumi("stack", "select", "--create", "dev")
        user.pulumi("up", "--yes", "--skip-preview")
        if setup == "A":
            remembered = other.status()["config_hash"]
    user.task(setup=count("A"))
    assert "declared in a stack file" in other.launch(code=2).stderr
    assert user.setups() == ["A", "B"]
    assert other.status()["config_hash"] == user.status()["config_hash"] != remembered


def test_stop_reaches_the_cluster_that_now_has_the_name(user, other):
    user.task()
    user.launch()
    other.sky("down", "dev", "-y")
    other.launch(env={"SKYSTACK_OWNER": "bob"})
    stale = (user.own / "index.db").read_bytes()
    for verb in ("launch", "task.yaml", "-c", "dev"), ("exec", "dev", "true"), ("autostop", "dev"), ("down", "dev"):
        assert "dev belongs to bob" in user.sky(*verb, code=2).stderr
        (user.own / "index.db").write_bytes(stale)
    user.sky("stop", "dev", "-y")
    assert other.status()["status"] == "STOPPED"


@pytest.mark.engine
def test_down_leaves_a_stack_that_somebody_has_filled_again(user, other):
    user.task()
    user.launch()
    wrapper, paused = user.bin / "pulumi", user.base / "paused"
    pause = f'case "$*" in "stack rm"*) touch {paused}; while test -e {paused}; do sleep 0.05; done; esac; exec'
    wrapper.write_text(wrapper.read_text().replace("exec", pause))
    down = user.start(SKYSTACK, "down", "dev", "-y")
    eventually(paused.exists)
    other.launch()
    paused.unlink()
    assert "It is left alone" in down.communicate()[1]
    assert user.status("--refresh")["id"] == other.status()["id"]


def test_the_down_of_a_killed_launch_spares_the_next_cluster_of_that_name(user):
    user.task()
    wrapper, paused = user.bin / "pulumi", user.base / "paused"
    pause_once = f"test -e {paused} || {{ kill -STOP $PPID; touch {paused}; exit 1; }}; exec"
    wrapper.write_text(wrapper.read_text().replace("exec", pause_once))
    doomed = user.start_launch("--down")
    eventually(paused.exists)
    (stand_in,) = eventually(lambda: running(user, "supervisor"))
    os.kill(stand_in, signal.SIGSTOP)
    doomed.kill()
    doomed.communicate()
    user.launch()
    os.kill(stand_in, signal.SIGCONT)
    eventually(lambda: not processes.find(stand_in))
    assert user.status()["status"] == "UP"


@pytest.mark.engine
def test_the_backend_of_pulumi_login_is_used_and_a_cluster_stays_with_it(user, backend):
    user.run("pulumi", "login", user.env.pop("PULUMI_BACKEND_URL"))
    user.task()
    user.launch()
    assert not (user.own / "state").exists()
    (user.own / "index.db").unlink()
    assert user.status()["status"] == "UP"
    user.run("pulumi", "logout")
    user.sky("down", "--all", "-y")
    assert (user.remains(), list(backend.glob(".pulumi/stacks/skystack/dev.json"))) == ([], [])


def test_no_passphrase_is_made_up_for_a_shared_backend(user, backend):
    del user.env["PULUMI_CONFIG_PASSPHRASE"]
    user.task(run="true")
    assert "needs a passphrase that all its users share" in user.launch(code=2).stderr
    assert not (user.own / "passphrase").exists()
    assert user.remains() == []


def test_a_launch_waits_for_another_machines_create_and_then_uses_that_cluster(user, other):
    for person in user, other:
        person.install_sim_cloud()
    (user.faults / "hang-in-create").touch()
    user.task(resources={"infra": "sim"}, setup=count(), run="true")
    with user.start_launch() as first:
        eventually((user.faults / "hanging").exists)
        with other.start_launch() as second:
            assert any("Waiting for Pulumi" in line for line in second.stderr)
            (folder,) = user.node_folders()
            (user.faults / "hang-in-create").unlink()
            said = first.communicate(), second.communicate()
    assert (first.returncode, second.returncode, user.node_folders()) == (0, 0, [folder]), said
    assert (user.setups(), user.jobs()) == (["setup"], ["SUCCEEDED"] * 2)


def test_a_teammate_can_call_off_a_down_and_clears_up_after_an_autostop(user, other):
    user.task(run="sleep 3600")
    user.launch("--down", "-d")
    other.sky("stop", "dev", "-y")
    eventually(lambda: not user.status()["autodown"], pause=0.5)
    assert user.status()["status"] == "STOPPED"

    other.sky("start", "dev", "-y")
    user.task(resources={"infra": "local", "autostop": {"down": True}})
    assert "once it is idle?" in other.sky("launch", "task.yaml", "-c", "dev", code=2).stderr
    other.sky("autostop", "dev", "-i", "0", "--down", "-y")
    eventually(lambda: not user.node_folders())
    assert user.json("status", "-r") == []
