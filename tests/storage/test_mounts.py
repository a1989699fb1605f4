"""Buckets on `local`, with real FUSE mounts of moto's S3."""

import os

import pytest

from skystack_agent.buckets import fuse
from support.downloads import contents
from support.gangs import offline
from support.managed import hurry
from support.user import count
from support.waiting import eventually

WAIT = "until test -e ~/go; do sleep 0.05; done"


def mounted(user):
    return sorted(point.rpartition("/")[2] for _, _, point in fuse.mounts_of("self") if str(user.base) in point)


def test_a_launched_cluster_uses_its_buckets_and_takes_only_its_own_with_it(user, s3):
    s3.connect(user)
    s3.make("theirs", {"set/a.txt": "a", "set/deep/b.txt": "b", "one.txt": "one"})
    user.write("code/train.py", "code")
    user.write("code/.skyignore", "*.tmp\n")
    user.write("code/junk.tmp", "")
    user.write("work/out/old.txt", "the workdir's")
    mounts = {
        "/checkpoints": {"name": "kept", "mode": "MOUNT_CACHED", "config": {"mount_cached": {"vfs_write_back": "1h"}}},
        "out": {"name": "theirs", "persistent": False},
        "~/code": {"name": "scratch", "source": "code", "persistent": False, "mode": "COPY"},
        "~/set": "s3://theirs/set",
        "/etc/skystack-test/one": "s3://theirs/one.txt",
    }
    run = "cat ~/code/train.py ~/set/deep/b.txt /etc/skystack-test/one out/set/a.txt > /checkpoints/all"
    user.task(workdir="work", file_mounts=mounts, setup=count() + "echo setup > out/setup", run=run)
    said = user.launch().text
    assert "s3://theirs was not made for dev, so it stays" in said
    assert s3.files("kept") == {"all": "codebonea"}
    assert s3.files("scratch") == {".skyignore": "*.tmp\n", "train.py": "code"}
    theirs = {"set/a.txt": "a", "set/deep/b.txt": "b", "one.txt": "one", "setup": "setup\n"}
    assert s3.files("theirs") == theirs
    listed = [(one["url"], one["cluster"], one["used_by"]) for one in user.json("storage", "ls")]
    assert listed == [("s3://kept", None, ["dev"]), ("s3://scratch", "dev", ["dev"])]
    assert "skystack down dev" in user.sky("storage", "delete", "kept", "-y", code=1).text

    # The workdir is synced again, and the mount inside it is left alone.
    (user.cwd / "work/out/old.txt").unlink()
    user.write("work/out/new.txt", "the workdir's")
    user.pulumi_calls()
    user.launch()
    assert (user.pulumi_calls(), user.setups(), s3.files("theirs")) == ([], ["setup"], theirs)

    user.sky("exec", "dev", "-d", f"exec 5>/checkpoints/log; echo open >&5; touch ~/began; {WAIT}")
    eventually((user.node_home() / "began").exists)
    user.sky("stop", "dev", "-y")
    assert (s3.files("kept")["log"], mounted(user)) == ("open\n", [])
    user.sky("start", "dev", "-y")
    assert mounted(user) == ["checkpoints", "out"]

    s3.refuses_writes = True
    (user.node_home() / "sky_workdir/out/late").write_text("late")
    refusal = user.sky("down", "dev", "-y", code=123, env={"SKYSTACK_FLUSH_TIMEOUT": "1"}).text
    assert "'late' is not saved to s3://theirs" in refusal
    assert user.status()["status"] == "UP"
    s3.refuses_writes = False
    user.sky("down", "dev", "-y")
    assert (user.remains(), mounted(user), s3.buckets()) == ([], [], ["kept", "theirs"])
    assert s3.files("theirs") == theirs | {"late": "late"}

    assert "deletes no other" in user.sky("storage", "delete", "theirs", "-y", code=2).text
    assert [one["name"] for one in user.json("storage", "delete", "--all", "-y")] == ["kept"]
    assert s3.buckets() == ["theirs"]


@pytest.mark.engine
def test_plain_pulumi_changes_the_mounts_and_saves_writes_before_it_destroys(user, s3):
    s3.connect(user)
    user.sky("init")
    scratch, other = {"name": "scratch", "persistent": False}, {"name": "other", "persistent": False}
    cached = {"mode": "MOUNT_CACHED", "config": {"mount_cached": {"vfs_write_back": "1h"}}}
    user.task("stacks/dev.yaml", file_mounts={"~/a": scratch | cached, "~/b": other})
    user.sky("compile", "stacks/dev.yaml")
    user.pulumi("stack", "init", "dev")
    user.pulumi("up", "--yes", "--skip-preview")
    assert mounted(user) == ["a", "b"]
    (user.node_home() / "a/first").write_text("1")

    user.task("stacks/dev.yaml", file_mounts={"~/c": {"name": "scratch"} | cached})
    user.sky("compile", "stacks/dev.yaml")
    user.pulumi("up", "--yes", "--skip-preview")
    assert (mounted(user), s3.files("scratch")) == (["c"], {"first": "1"})
    assert not (user.node_home() / "a").exists()
    assert "not-a-secret" not in (user.own / "state/.pulumi/stacks/skystack/dev.json").read_text()

    (user.node_home() / "c/second").write_text("2")
    elsewhere = {"infra": "local/elsewhere"}
    user.task("stacks/dev.yaml", resources=elsewhere, file_mounts={"~/c": {"name": "scratch"} | cached})
    user.sky("compile", "stacks/dev.yaml", "--replace")
    user.pulumi("up", "--yes", "--skip-preview")
    assert (user.node_home() / "c/second").read_text() == "2"

    (user.node_home() / "c/third").write_text("3")
    s3.refuses_writes = True
    refusal = user.pulumi("destroy", "--yes", "--skip-preview", code="fails", env={"SKYSTACK_FLUSH_TIMEOUT": "1"})
    assert "SKYSTACK_DISCARD_UNSAVED=1" in refusal.text
    s3.refuses_writes = False
    user.pulumi("destroy", "--yes", "--skip-preview")
    # One has become persistent on the way, and the other had been dropped from the task.
    assert (s3.buckets(), s3.files("scratch")) == (["scratch"], {"first": "1", "second": "2", "third": "3"})
    assert (user.remains(), mounted(user)) == ([], [])


def test_a_temporary_bucket_goes_without_any_command_once_its_cluster_has_ended_itself(user, s3):
    s3.connect(user)
    user.env["SKYSTACK_WATCH_INTERVAL"] = "1"
    user.task(file_mounts={"~/a": {"name": "scratch", "persistent": False}, "~/b": {"name": "kept"}})
    user.launch("-i", "60", "--down")
    user.sky("autostop", "dev", "-y", "-i", "0", "--down")
    eventually(lambda: s3.buckets() == ["kept"] and not user.processes(), timeout=60, pause=0.2)
    assert "dev is gone (verified)" in user.sky("status").stderr


def test_a_cluster_that_is_to_destroy_itself_stops_whole_if_one_node_has_writes_that_its_bucket_refuses(user, s3):
    s3.connect(user)
    user.env["SKYSTACK_FLUSH_TIMEOUT"] = "2"
    bucket = {"name": "runs", "mode": "MOUNT_CACHED", "config": {"mount_cached": {"vfs_write_back": "1h"}}}
    user.task(num_nodes=2, envs=offline(), file_mounts={"~/c": bucket})
    user.launch()
    (worker,) = (folder for folder in user.node_folders() if folder.name == user.status()["nodes"][1]["id"])
    (worker / "home/c/late").write_text("late")
    s3.refuses_writes = True
    user.sky("autostop", "dev", "-y", "-i", "0", "--down")
    eventually(lambda: [node["state"] for node in user.status()["nodes"]] == ["stopped"] * 2, pause=0.5)
    assert "`skystack start dev` uploads them" in user.status()["reason"]
    assert "`skystack start dev` and try again" in user.sky("down", "dev", "-y", code=123).stderr

    assert "'late' is not saved" in user.sky("start", "dev", "-y", "-i", "60", "--down", code=123).stderr
    s3.refuses_writes = False
    # One that a command has stopped has nothing left to upload.
    user.sky("stop", "dev", "-y", env={"SKYSTACK_FLUSH_TIMEOUT": "240"})
    assert (s3.files("runs"), user.status()["reason"]) == ({"late": "late"}, None)
    user.sky("down", "dev", "-y")
    assert (user.remains(), list(user.own.glob("writes/*"))) == ([], [])


def test_writes_that_down_could_not_save_are_not_lost_to_a_second_down_once_the_node_has_stopped(user, s3):
    s3.connect(user)
    user.env["SKYSTACK_FLUSH_TIMEOUT"] = "1"
    user.task(file_mounts={"~/c": {"name": "runs", "mode": "MOUNT_CACHED"}})
    user.launch()
    s3.refuses_writes = True
    (user.node_home() / "c/late").write_text("late")
    assert "dev still runs" in user.sky("down", "dev", "-y", code=123).stderr
    user.sky("autostop", "dev", "-y", "-i", "0")
    eventually(lambda: user.status()["status"] == "STOPPED", pause=0.5)
    assert "dev has stopped" in user.sky("down", "dev", "-y", code=123).stderr
    user.sky("down", "dev", "-y", "--discard-unsaved")
    assert user.remains() == []


def test_run_saves_what_its_job_has_left_open(user, s3):
    s3.connect(user)
    user.task(file_mounts={"~/out": {"source": "s3://missing"}}, run="true")
    assert "s3://missing does not exist" in user.sky("run", "task.yaml", code=125).text
    s3.make("results")
    run = f"(echo open; touch ~/began; {WAIT}) > ~/out/log & until test -e ~/began; do sleep 0.05; done; exit 7"
    user.task(file_mounts={"~/out": {"source": "s3://results/today"}}, run=run)
    assert "log is still open" in user.sky("run", "task.yaml", code=7).stdout
    assert (s3.files("results"), user.remains(), mounted(user)) == ({"today/log": "open\n"}, [], [])


def test_every_node_mounts_and_a_worker_saves_its_writes_before_it_is_removed(user, s3):
    s3.connect(user)
    bucket = {"name": "runs", "mode": "MOUNT_CACHED", "config": {"mount_cached": {"vfs_write_back": "1h"}}}
    task = {"envs": offline(), "file_mounts": {"~/c": bucket}, "run": "printf x > ~/c/rank$SKYPILOT_NODE_RANK"}
    user.task(num_nodes=2, **task)
    user.launch()
    assert s3.files("runs") == {"rank0": "x", "rank1": "x"}
    (worker,) = (folder for folder in user.node_folders() if folder.name == user.status()["nodes"][1]["id"])
    (worker / "home/c/late").write_text("late")
    user.task(num_nodes=1, **task)
    user.launch("--replace")
    assert (s3.files("runs")["late"], mounted(user), worker.exists()) == ("late", ["c"], False)


def test_removing_skystacks_home_leaves_a_mounted_bucket_whole(user, s3):
    s3.connect(user)
    s3.make("data", {"a": "theirs"})
    bucket = {"source": "s3://data"}
    # To a job, each is a real folder.
    run = "cat /data/a; tar -cf - -C ~ data sky_workdir | tar -xOf -"
    user.task(file_mounts={"/data": bucket, "~/data": bucket, "out": bucket}, run=run)
    assert "theirs" * 3 in user.launch().stdout
    user.run("rm", "-r", user.own)
    assert s3.files("data") == {"a": "theirs"}
    eventually(lambda: not (mounted(user) or user.processes()), pause=0.2)


def test_a_node_keeps_its_files_and_its_job_when_a_first_bucket_moves_its_folder(user, s3):
    s3.connect(user)
    user.write("../home/code.py", "")
    user.task(workdir="~", run=f"echo kept > ~/file; ({WAIT}; echo late >> ~/file) > /dev/null 2>&1 &")
    user.launch()
    user.task(workdir="~", file_mounts={"/mnt/skystack-test": {"name": "runs"}}, run="true")
    user.launch()
    (moved,) = user.home.glob(".mounted-buckets-*")
    (user.node_home() / "go").touch()
    eventually(lambda: (moved / "home/file").read_text() == "kept\nlate\n")
    # A workdir that holds the node's folder does not send that to itself.
    user.launch()
    assert list(moved.glob("home/sky_workdir/.mounted-buckets-*")) == []

    user.write("up/skystack-test/model", "x")
    user.sky("cp", "up/", "dev:/mnt/")
    user.sky("down", "dev", "-y")
    assert (s3.files("runs"), os.path.exists("/mnt/skystack-test")) == ({"model": "x"}, False)
    assert (user.remains(), os.path.lexists(moved)) == ([], False)


def test_a_managed_jobs_refused_writes_are_copied_here_and_its_cluster_goes(user, s3):
    s3.connect(user)
    hurry(user)
    user.env["SKYSTACK_FLUSH_TIMEOUT"] = "1"
    s3.make("runs")
    s3.refuses_writes = True
    user.task(file_mounts={"~/c": {"source": "s3://runs/today"}}, run="echo model > ~/c/last")
    said = user.sky("jobs", "launch", "task.yaml", "-y", code=100).stdout
    (folder,) = (user.own / "rescued").iterdir()
    assert contents(folder) == {"runs/today/last": "model\n"}
    assert all(f"They are saved in {folder}" in text for text in (said, user.sky("status").stderr))
    eventually(lambda: user.remains() == [], pause=0.2)
