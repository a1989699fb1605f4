"""`--download` on `launch`, `exec` and `jobs launch`."""

import os
import signal

import pytest

from support.downloads import contents
from support.managed import gate, hurry, nothing_is_left, reaches, said, stored
from support.waiting import eventually

WRITE = "mkdir -p out; echo $SKYPILOT_INTERNAL_JOB_ID > out/id"


def test_launch_and_exec_fetch_whoever_is_there_at_the_end(user):
    go = user.base / "go"
    user.task(run=f"{WRITE}; exit 3")
    failed = user.json("launch", "task.yaml", "-c", "dev", "-y", "--download", "out:a", "--download", "no:b", code=100)
    assert failed["download_errors"] == [
        "The download of job 1 on dev failed: no could not be fetched. It does not exist on the node."
    ]
    user.sky("exec", "dev", WRITE, "--download", "out/id:id-{job}", "--download", "no:b", code=1)

    # A command that is killed leaves the download to the background, and its failure to `status`.
    with user.start(user.skystack, "exec", "dev", gate(go) + WRITE, "--download", "out:c", "--download", "no:b") as cut:
        eventually(lambda: user.jobs()[2:] == ["RUNNING"], pause=0.2)
        os.kill(cut.pid, signal.SIGKILL)
    go.touch()
    assert "job 3 on dev failed: no could not" in eventually(lambda: user.sky("status").stderr, pause=0.5)
    assert user.sky("status").stderr == ""

    user.sky(
        "exec",
        "dev",
        WRITE.replace("out/id", "out/$SKYPILOT_INTERNAL_JOB_ID"),
        "--num-jobs=2",
        "--download=out/{job}:s",
    )

    user.task(run=WRITE)
    user.launch("--down", "--async", "--download", "out:d")
    eventually(lambda: (user.cwd / "d/id").exists() and not user.processes(), pause=0.2)
    found = contents(user.cwd)
    names = ["a/id", "id-2", "c/id", "s/4/4", "s/5/5", "d/id"]
    assert found.items() >= {name: f"{number}\n" for number, name in enumerate(names, 1)}.items()
    assert user.remains() == []


def spoiling(user):
    """A job that takes away both its download's destination and the folder for rescues."""
    return f"{WRITE}; touch {user.cwd}/to {user.own}/rescued"


def test_a_download_that_keeps_failing_is_reported_and_its_files_outlast_down_and_stop(user):
    user.env["SKYSTACK_RETRY_INTERVAL"] = "0.05"
    user.task(run=spoiling(user))
    assert "is kept for these files" in user.launch("--down", "--download", "out:to", code=1).stderr
    assert "It is tried again" in eventually(lambda: user.sky("status").stderr, pause=0.5)
    assert "--discard-unsaved" in user.sky("down", "dev", "-y", code=123).stderr
    assert "`skystack start dev` fetches them" in user.sky("stop", "dev", "-y").stderr
    assert "dev has stopped" in user.sky("down", "dev", "-y", code=123).stderr
    (user.cwd / "to").unlink()
    user.sky("start", "dev", "-y")
    assert contents(user.cwd / "to") == {"id": "1\n"}
    user.sky("down", "dev", "-y")


def test_start_tries_a_failed_download_at_once(user):
    user.env["SKYSTACK_RETRY_INTERVAL"] = "600"
    user.task(run=spoiling(user))
    user.launch("--download", "out:to", code=1)
    assert user.status()["reason"] == "a download has failed; `skystack start dev` tries again"
    user.sky("start", "dev", "-y", code=123)
    (user.cwd / "to").unlink()
    user.sky("start", "dev", "-y")
    assert (contents(user.cwd / "to"), user.status()["reason"]) == ({"id": "1\n"}, None)


def test_the_variable_gives_up_a_download_as_the_flag_does(user):
    user.env["SKYSTACK_RETRY_INTERVAL"] = "600"
    user.task(run=spoiling(user))
    user.launch("--download", "out:to", code=1)
    user.sky("down", "dev", "-y", env={"SKYSTACK_DISCARD_UNSAVED": "1"})
    eventually(lambda: user.remains() == [], pause=0.2)


@pytest.mark.parametrize("is_mended", [True, False])
def test_a_managed_jobs_cluster_stops_with_a_download_that_keeps_failing(user, is_mended):
    hurry(user)
    user.env["SKYSTACK_RETRY_INTERVAL"] = "0.3"
    user.task(run=spoiling(user))
    job = user.json("jobs", "launch", "task.yaml", "-y", "--download", "out:to", code=101)
    assert (job["status"], "`skystack jobs wait 1` tries now" in job["reason"]) == ("WINDING_DOWN", True)
    eventually(lambda: user.status()["status"] == "STOPPED", pause=0.2)
    assert "--discard-unsaved" in user.sky("down", job["cluster"], "-y", code=123).stderr
    if is_mended:
        (user.cwd / "to").unlink()
        user.sky("jobs", "wait", "1")
        assert contents(user.cwd / "to") == {"id": "1\n"}
    else:
        (job,) = user.json("jobs", "cancel", "1", "-y")
        assert (job["status"], "could not be fetched" in job["download_errors"][0]) == ("SUCCEEDED", True)
    nothing_is_left(user)


def test_a_managed_job_is_saved_before_its_teardown_and_run_again_if_its_node_goes_first(user):
    hurry(user)
    user.env["SKYSTACK_RETRY_INTERVAL"] = "2"
    spoil = f"[ -e {user.base}/once ] || touch {user.base}/once {user.cwd}/to {user.own}/rescued"
    user.task(run=f"{WRITE}; {spoil}")
    user.sky("jobs", "launch", "task.yaml", "-y", "-d", "--download", "out:to", "--download", "no:b")
    eventually(lambda: stored(user.own)["download"]["failed_saves"], pause=0.2)
    for node in user.node_folders():
        user.run("rm", "-r", node)
    (user.cwd / "to").unlink()
    reaches(user, phase="done")
    job = user.json("jobs", "logs", code=1)
    assert (job["status"], job["recoveries"], contents(user.cwd / "to")) == ("SUCCEEDED", 1, {"id": "1\n"}), said(user)
    assert job["download_errors"] == ["no could not be fetched. It does not exist on the node."]
    nothing_is_left(user)


def test_a_controller_on_a_cluster_hands_each_run_its_folder(user):
    hurry(user)
    user.own.mkdir(exist_ok=True)
    (user.own / "config.yaml").write_text("jobs: {controller: {resources: {infra: local}}}")
    user.task(envs={"N": 0}, run="mkdir out; echo $N > out/n; exit $N")
    user.sky("jobs", "launch", "task.yaml", "-y", "-d", "--matrix", "N=0,5", "--workers=1", "--download", "out:to")
    eventually(lambda: contents(user.cwd / "to") == {"1/n": "0\n", "2/n": "5\n"}, timeout=300, pause=0.5)
    job = user.json("jobs", "launch", "task.yaml", "-y", "--download", "out/n:n.txt")
    assert (job["download_errors"], (user.cwd / "n.txt").read_text()) == ([], "0\n")
    assert list(user.own.glob("local/regions/*/*/home/.skystack-controller/home/managed/staged/*/*")) == []
    # Or `down` would be refused once the controller has stopped.
    assert list(user.own.glob("downloads/jobs-controller-*/*")) == []


def test_each_stage_of_a_pipeline_keeps_its_files_and_errors_name_the_users_path(user):
    hurry(user)
    user.task("pool.yaml", pool={"workers": 1})
    user.sky("jobs", "pool", "apply", "pool.yaml", "-p", "p", "-y")
    user.write("two.yaml", "name: a\nrun: echo 1 > log\n---\nname: b\nrun: echo 2 > log; echo 3 > score")
    flags = "--download=log:logs", "--download=score:scores", "--download=no:b"
    job = user.json("jobs", "launch", "two.yaml", "--pool", "p", "-y", *flags, code=1)
    assert job["download_errors"] == ["no could not be fetched. It does not exist on the node."]
    assert contents(user.cwd / "logs") == {"a/log": "1\n", "b/log": "2\n"}
    assert contents(user.cwd / "scores") == {"b/score": "3\n"}
    assert "is no folder" in user.sky("jobs", "launch", "two.yaml", "-y", "--download=log:two.yaml", code=2).stderr
    user.sky("jobs", "pool", "down", "p", "-y")
