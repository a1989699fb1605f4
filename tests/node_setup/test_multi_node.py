"""Several local nodes, with the real engine and a real Ray."""

import os
import signal

from skystack_agent import processes
from support.gangs import by_node, offline
from support.waiting import eventually

ENV = 'echo "$SKYPILOT_NODE_RANK of $SKYPILOT_NUM_NODES $(cat note)"'


def homes(user):
    return [folder / "home" for node in user.status()["nodes"] for folder in user.own.glob(f"*/*/*/{node['id']}")]


def setups(user):
    return [(home / "setups").read_text().split() for home in homes(user)]


def test_a_cluster_grows_and_shrinks_around_its_head_and_all_its_nodes_stop_and_start_together(user):
    def task(nodes):
        setup = "echo $SKYPILOT_SETUP_NODE_RANK | tee -a ~/setups\n"
        setup += "test ! -e ~/../../../broken -o $SKYPILOT_SETUP_NODE_RANK = 0"
        user.task(num_nodes=nodes, resources={"infra": "sim"}, envs=offline(), workdir="code", setup=setup, run=ENV)

    user.install_sim_cloud()
    user.write("code/note", "first")
    task(1)
    assert user.launch().stdout == "0\n0 of 1 first\n"
    (head,) = homes(user)
    assert not [*head.glob(".skystack-node/ray*"), *head.glob(".skystack-node/peers")]

    task(3)
    (user.faults / "room/one").mkdir(parents=True)
    assert "no room" in user.launch(code=1).stderr
    assert user.node_folders() == [head.parent]
    (user.faults / "room").rmdir()

    task(2)
    (user.own / "local/regions/broken").touch()
    assert "(worker1)" in user.launch(code=100).stderr
    assert "Setup has not finished" in user.sky("exec", "dev", "true", code=1).stderr
    (user.own / "local/regions/broken").unlink()
    assert by_node(user.launch().stdout) == {"head": ["0 of 2 first"], "worker1": ["1", "1 of 2 first"]}
    assert (homes(user)[0], setups(user)) == (head, [["0"], ["1", "1"]])

    user.pulumi_calls()
    user.write("code/note", "second")
    assert by_node(user.launch().stdout) == {"head": ["0 of 2 second"], "worker1": ["1 of 2 second"]}
    assert user.pulumi_calls() == []
    assert user.sky("logs", "dev", "--provision", "-w", "1").stdout == "1\n"

    everything = ["--num-nodes", "2", "--cpus", len(os.sched_getaffinity(0))]
    user.sky("exec", "dev", "-d", *everything, f"until test -e {user.base}/go; do sleep 0.1; done")
    waiting = {"second": user.json("launch", "task.yaml", "-c", "dev", "-d")["job"]["id"]}
    user.write("code/note", "third")
    waiting["third"] = user.json("exec", "dev", "task.yaml", "-d")["job"]["id"]
    (user.base / "go").touch()
    for note, job in waiting.items():
        lines = by_node(user.sky("logs", "dev", job).stdout)
        assert lines == {"head": [f"0 of 2 {note}"], "worker1": [f"1 of 2 {note}"]}
    user.write("code/note", "second")
    assert "needs 3 nodes" in user.sky("exec", "dev", "--num-nodes", "3", "true", code=2).stderr

    user.sky("autostop", "dev", "-i", "0", "-y")
    eventually(lambda: [node["state"] for node in user.status("--refresh")["nodes"]] == ["stopped"] * 2, pause=1)
    eventually(lambda: not user.processes())
    (full := user.faults / f"no-room-for-{user.status()['nodes'][1]['id']}").touch()
    assert "no room" in user.sky("start", "dev", "-y", code=1).stderr
    assert user.status("--refresh")["status"] == "STOPPED"
    full.unlink()
    user.sky("start", "dev", "-y", "-i", "60")
    assert (user.status("--refresh")["status"], setups(user)) == ("UP", [["0"], ["1", "1"]])

    user.sky("exec", "dev", "-d", "--num-nodes", "2", "touch ~/begun; sleep 3600")
    eventually(lambda: all((home / "begun").exists() for home in homes(user)), pause=0.5)
    worker = user.status()["nodes"][1]
    os.kill(worker["pid"], signal.SIGTERM)
    assert f"lost with node {worker['id']} (worker1)" in user.sky("logs", "dev", code=100).stdout
    eventually(lambda: not processes.with_variable("SKYSTACK_NODE_ID", worker["id"]))
    assert (user.jobs()[-1], user.status("-r")["reason"]) == ("FAILED_DRIVER", f"node {worker['id']} has died")

    task(1)
    assert "remove workers of dev and lose their disks: num_nodes 2 -> 1" in user.launch(code=1).stderr
    assert user.launch("--replace").stdout == "0 of 1 second\n"
    assert (homes(user), setups(user), len(user.node_folders())) == ([head], [["0"]], 1)
    assert not set(user.processes()) & set(processes.marked("SKYSTACK_MEMBER"))
    user.sky("down", "dev", "-y")
    assert user.remains() == []
