"""Lifetime, autostop and sweep on the local cloud. tests/clouds/test_contract_rig.py has them for every cloud."""

import json
import shutil
import sys
import time
from pathlib import Path

import pytest

from skystack.clouds import cluster_tags
from skystack_agent import processes
from support.user import count
from support.waiting import eventually

UP = "up", "--yes", "--skip-preview"
# For skystack alone: gRPC would wait for the difference.
SHIFTED_CLOCK = """\
import os, sys, time
real, shift = time.time, float(os.environ["SHIFT"])
time.time = lambda: real() + shift * sys._getframe(1).f_globals.get("__name__", "").startswith("skystack")
"""


def is_stopped(user):
    return any((folder / "stopped").exists() for folder in user.node_folders()) and not user.processes()


@pytest.fixture
def clock(user):
    """Moves the clock of the user's commands, and not that of a node, so that no test races a short lifetime."""
    user.write("../clock/sitecustomize.py", SHIFTED_CLOCK)

    def shift(seconds):
        user.env |= {"PYTHONPATH": str(user.base / "clock"), "SHIFT": str(seconds)}

    return shift


def test_autostop_waits_for_the_job_keeps_the_disk_and_holds_after_a_start(user):
    autostop = {"idle_minutes": 0, "hook": "echo hook >> ~/setups"}
    user.task(resources={"infra": "local", "autostop": autostop}, setup=count(), run="sleep 3; " + count("job"))
    user.launch("-d")
    eventually(lambda: is_stopped(user))
    assert (user.setups(), user.status()["status"]) == (["setup", "job", "hook"], "STOPPED")

    user.pulumi_calls()
    user.launch("-d")
    eventually(lambda: is_stopped(user))
    assert (user.setups()[3:], user.pulumi_calls()) == (["job", "hook"], [])

    user.sky("start", "dev", "-y")
    assert user.json("autostop", "dev", "--cancel")[0]["autostop"] is None
    eventually(lambda: len(user.processes()) == 1)
    assert user.status("-r")["status"] == "UP"


def test_a_login_keeps_the_node_up_and_a_killed_watcher_comes_back(user):
    user.task(run="true")
    user.launch("-i", "1h")
    before = set(user.processes()) - {user.status()["nodes"][0]["pid"]}
    processes.end(lambda: before, grace=0)
    with user.start(user.skystack, "ssh", "dev", "touch in; until [ -e out ]; do sleep 0.1; done; touch left") as login:
        eventually((user.node_home() / "in").exists)
        eventually(lambda: user.status("-r")["reason"] is None)
        user.sky("autostop", "dev", "-i", "0")
        time.sleep(3)
        (user.node_home() / "out").touch()
        login.communicate()
    eventually(lambda: is_stopped(user))
    assert (user.node_home() / "left").exists()


def test_a_lifetime_cannot_change_and_a_node_past_it_is_gone_at_its_next_boot(user):
    user.task(resources={"infra": "local", "ttl": "1h"}, setup=count())
    user.launch()
    first = user.status()
    assert "ttl 1h -> 2h" in user.launch("--ttl", "2h", code=1).stderr
    user.task(setup=count())
    assert "skipping provisioning" in user.launch().stderr

    user.sky("stop", "dev", "-y")
    marks = user.node_folders()[0] / "marks.json"
    marks.write_text(json.dumps(json.loads(marks.read_text()) | {"skystack-deadline": str(first["created_at"])}))
    user.sky("start", "dev", "-y", code=1)
    eventually(lambda: not user.node_folders())


@pytest.mark.parametrize("is_noticed_late", [False, True], ids=["stop", "from inside"])
def test_a_cluster_that_expires_while_stopped_loses_its_disks(user, clock, is_noticed_late):
    user.env["SKYSTACK_WATCH_INTERVAL"] = "0.2"
    user.task()
    user.launch("--ttl", "1h")
    if is_noticed_late:
        (user.node_folders()[0] / "wish").write_text("stop")
        eventually(lambda: is_stopped(user))
        clock(7200)
        assert "lifetime ended" in user.status("dev")["reason"]
    else:
        assert "its disks are destroyed at" in user.sky("stop", "dev", "-y").stderr
        time.sleep(2)
        assert user.status()["status"] == "STOPPED"
        # The watch keeps the environment of `stop`, so the deadline is moved in place of the clock.
        move = "from skystack.clusters import index; from dataclasses import replace; c = index.get('dev').cluster"
        user.run(sys.executable, "-c", f"{move}; index.update(c.id, cluster=replace(c, deadline=c.created_at))")
    eventually(lambda: not (user.node_folders() or user.processes()), pause=0.2)
    user.sky("down", "dev", "-y")
    assert user.remains() == []


def test_sweep_takes_a_cluster_that_has_expired_while_stopped_and_never_a_live_one(user, clock):
    user.task(resources={"infra": "local/disk.2/a"})
    user.launch("--ttl", "1h")
    user.sky("launch", "task.yaml", "-c", "keeper", "-y")
    user.sky("stop", "dev", "-y")
    # As if this machine had been lost.
    shutil.rmtree(user.own / "supervisor/watches")
    clock(7200)
    assert "has ended" in user.sky("start", "dev", "-y", code=1).stderr
    assert "--replace" in user.launch(code=1).stderr

    shutil.rmtree(user.own / "state")
    (user.own / "index.db").unlink()
    listed = user.sky("sweep")
    assert ("expired" in listed.stdout, "'keeper'" in listed.stderr, len(user.node_folders())) == (True, True, 2)
    assert user.json("sweep", "-y", env={"SKYSTACK_OWNER": "other"})["found"] == []
    swept = user.json("sweep", "-y")
    assert [(find["name"], find["is_gone"]) for find in swept["found"]] == [("dev", True)]
    (kept,) = swept["kept"]
    assert [folder.name.partition("-")[0] for folder in user.node_folders()] == [kept["id"]]
    user.sky("sweep", "-y", "--also", "0123456789ab", code=2)
    user.sky("sweep", "-y", "--also", kept["id"])
    assert user.node_folders() == []
    eventually(lambda: not user.processes())


def test_sweep_takes_a_node_whose_create_was_killed_before_it_booted(user):
    folder = user.own / "local/regions/default/0123456789ab-000000"
    folder.mkdir(parents=True)
    given = {
        cluster_tags.ID: "0123456789ab",
        cluster_tags.NAME: "dev",
        cluster_tags.OWNER: "me",
        cluster_tags.CREATED: "1",
        cluster_tags.DEADLINE: "2",
    }
    (folder / "marks.json").write_text(json.dumps(given))
    (find,) = user.json("sweep", "-y", "--owner", "me")["found"]
    assert (find["standing"], find["is_gone"], user.node_folders()) == ("expired", True, [])


def declare(user, **resources):
    user.sky("init")
    user.task("stacks/dev.yaml", resources={"infra": "local", **resources}, setup=count(), run="true")
    user.sky("compile", "stacks/dev.yaml")
    user.pulumi("stack", "init", "dev")
    user.pulumi(*UP)


@pytest.mark.engine
def test_plain_pulumi_revives_an_expired_cluster_only_with_consent_even_after_a_clean_up(user, clock):
    declare(user, ttl="1h")
    first = user.status()
    clock(7200)
    assert "lifetime ended" in user.pulumi(*UP, "--refresh", code="fails").text
    user.sky("sweep", "-y")
    assert (user.json("status", "-r"), user.node_folders()) == ([], [])
    user.sky("down", "dev", "-y")
    assert "compile --replace" in user.pulumi(*UP, code="fails").text
    assert user.json("plan")["stacks"][0]["action"] == user.json("apply", "-y")[0]["outcome"] == "ended"
    assert "has ended" in user.sky("launch", "stacks/dev.yaml", "-c", "dev", "-y", code=1).stderr

    assert user.json("compile", "stacks/dev.yaml", "--replace")[0]["changes"] == ["revive"]
    user.pulumi(*UP)
    assert (user.status()["deadline"] > first["deadline"] + 7000, user.setups()) == (True, ["setup"])
    clock(2 * 7200)
    assert "lifetime ended" in user.pulumi("preview", code="fails").text
    user.pulumi("destroy", "--yes", "--skip-preview")
    assert user.remains() == []


@pytest.mark.engine
def test_plain_pulumi_does_not_bring_back_a_cluster_that_took_itself_down(user):
    declare(user, autostop={"idle_minutes": 0, "down": True})
    eventually(lambda: not user.node_folders())
    assert "took itself down" in user.pulumi(*UP, "--refresh", code="fails").text
    user.task("stacks/dev.yaml", resources={"infra": "local", "autostop": {"idle_minutes": 60, "down": True}})
    user.sky("compile", "stacks/dev.yaml", "--replace")
    user.pulumi(*UP, "--refresh")
    assert user.status()["autostop"] == {"idle_minutes": 60, "down": True, "wait_for": "jobs_and_ssh"}

    user.task("stacks/dev.yaml")
    user.sky("compile", "stacks/dev.yaml")
    user.pulumi(*UP)
    assert user.status("-r")["autostop"] is None


def test_a_launch_that_cannot_arm_autostop_leaves_running_only_what_ran_before(user):
    user.install_sim_cloud()
    faults = Path(user.env["SIM_FAULTS"])
    (faults / "credentials").touch()
    (faults / "no-switch").touch()
    user.task(resources={"infra": "sim"}, run="true")
    assert "no right to arm" in user.launch("-i", "10", code=1).stderr
    eventually(lambda: not user.processes())

    user.launch()
    assert "It has no autostop" in user.launch("-i", "10", code=1).stderr
    assert user.status("-r")["status"] == "UP"
    user.sky("stop", "dev", "-y")
    for command in ("launch", "task.yaml", "-c", "dev"), ("start", "dev"):
        assert "stopped again" in user.sky(*command, "-y", "-i", "10", code=1).stderr
        assert (is_stopped(user), user.status()["status"]) == (True, "STOPPED")
