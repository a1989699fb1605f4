"""SkyPilot's defaults and short forms, on one cluster."""

import json

from support.gpus import fake_nvidia_smi
from support.waiting import eventually

WAIT = "sleep 600"


def test_a_cluster_answers_to_skypilots_habits(user):
    fake_nvidia_smi(user.bin, ["NVIDIA L4"])
    idle = {"idle_minutes": 90, "hook": "echo saved"}
    user.task(resources={"infra": "local/here", "autostop": idle}, setup="echo one; echo two")
    user.launch()
    assert user.sky("logs", "dev", "--provision", "--tail", "1").stdout == "two\n"
    assert "has no worker 1" in user.sky("logs", "dev", "--provision", "-w", "1", code=2).stderr
    assert user.sky("status", "d*", "--ip").stdout == user.sky("status", "dev", "--ip").stdout

    # A dry run judges the cluster as the launch does, and leaves it alone.
    user.pulumi_calls()
    assert [offer["region"] for offer in user.json("launch", "--dryrun", "-c", "dev")["offers"]] == ["here"]
    move = "--infra", "local/there"
    for flags in ["--dryrun"], []:
        assert "add --replace" in user.launch(*move, *flags, code=1).stderr
        assert "CPUs" in user.sky("launch", "-c", "dev", "-y", "--cpus", "9999", "ls", *flags, code=2).stderr
    assert json.loads(user.launch(*move, "--dryrun", "--replace", "--json").stdout)["offers"][0]["region"] == "there"
    assert (user.status()["infra"], user.pulumi_calls()) == ("local/here", [])

    # Jobs 1 and 2 want the one GPU, and job 3 is a teammate's.
    for _ in range(2):
        user.sky("exec", "dev", "-d", "--gpus", "L4", WAIT)
    user.sky("exec", "dev", "-d", "-y", WAIT, env={"LOGNAME": "teammate"})
    eventually(lambda: user.jobs() == ["RUNNING", "PENDING", "RUNNING"])
    assert user.json("cancel", "dev", "-y") == {"cancelled": [1]}
    done = user.sky("cancel", "d*", "-a", "-y", "--json")
    assert json.loads(done.stdout) == [{"cluster": "dev", "cancelled": [2]}]
    assert "left alone: 3 (teammate)" in done.stderr
    assert user.json("cancel", "dev", "-y") == {"cancelled": []}
    request = user.sky("cancel", "d*", "-u", "-y", "--async").stdout.strip()
    assert user.json("requests", "wait", request)["result"] == [{"cluster": "dev", "cancelled": [3]}]
    assert len(user.json("queue", "missing", "dev", code=1)) == 3

    assert "has left a log" in user.sky("logs", "--hook", "dev", code=1).stderr
    user.sky("autostop", "dev", "-i", "0")
    eventually(lambda: user.status()["status"] == "STOPPED", timeout=120, pause=0.5)
    user.sky("start", "-y", "-i", "90")
    assert user.sky("logs", "dev", "--hook", "stop").stdout == "saved\n"

    user.task(resources={"infra": "local/here", "autostop": False}, setup="echo one; echo two")
    user.launch()
    assert user.status("-r")["autostop"] is None
    user.sky("down", "dev", "-y", "--graceful", "--graceful-timeout", "5")
    eventually(lambda: not user.remains(), pause=0.2)
