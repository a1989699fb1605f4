"""A node's mounts, with real FUSE and rclone against moto."""

import hashlib
import json
import os
import signal
import zipfile
from pathlib import Path

import pytest

from skystack.errors import BAD_TASK, SkystackError, UnsavedError
from skystack.task.model import Autostop
from skystack_agent import processes
from skystack_agent.autostop import holds
from skystack_agent.autostop import watcher as autostop
from skystack_agent.buckets import bucket_mount, fuse, operations, rclone, uploads
from skystack_agent.database import Database
from skystack_agent.errors import AgentError
from skystack_agent.node import Node
from skystack_agent.tools import commands
from support.bucket_nodes import Listener, attach
from support.s3 import give_rclone
from support.waiting import eventually

LATE = {"source": "s3://data", "mode": "MOUNT_CACHED", "config": {"mount_cached": {"vfs_write_back": "1h"}}}
THROW = """\
import json, sys
if (file := json.loads(sys.argv[2])) == "refused":
    sys.exit("no right to stop")
if sys.argv[1] == "throw":
    open(file, "w")
"""


@pytest.fixture
def s3(s3, tmp_path, monkeypatch):
    give_rclone(tmp_path / "inside/bin")
    for name, value in s3.variables.items():
        monkeypatch.setenv(name, value)
    s3.make("data", {"a": "theirs"})
    return s3


def kill_rclone(node, number=signal.SIGKILL):
    (file,) = node.home.glob(".skystack-node/buckets/*/server.json")
    _, pid, started = json.loads(file.read_text())
    os.kill(pid, number)
    eventually(lambda: not processes.is_alive(pid, started))


def test_a_job_succeeds_only_with_its_writes_in_the_bucket(s3, node, monkeypatch):
    attach(node.agent, {"~/d": LATE})
    names = ["a b", "é\n*", "deep/er/file"]
    script = "mkdir -p ~/d/deep/er; echo more >> ~/d/a; " + "; ".join(f"printf x > ~/d/'{name}'" for name in names)
    node.run(script + "; printf y > ~/d/tmp; mv ~/d/tmp ~/d/final; touch ~/d/empty")
    wanted = {"a": "theirsmore\n", "a b": "x", "é\n*": "x", "deep/er/file": "x", "final": "y", "empty": ""}
    assert s3.files("data") == wanted

    s3.client.put_object(Bucket="data", Key="new", Body=b"from elsewhere")
    assert node.run("cat ~/d/new") == "from elsewhere"

    monkeypatch.setenv("SKYSTACK_FLUSH_TIMEOUT", "1")
    attach(node.agent, {"~/d": LATE})
    s3.refuses_writes = True
    assert "'refused' is not saved to s3://data at ~/d" in node.run("echo z > ~/d/refused")
    assert node.statuses() == ["SUCCEEDED", "SUCCEEDED", "FAILED"]
    with pytest.raises(UnsavedError, match="refused"):
        attach(node.agent, {})

    # Autostop does not destroy a node whose cache is all that there is of a file, even if it may not stop it.
    thrown = node.home / "thrown"
    node.agent.arm(THROW, str(thrown), Autostop(0, down=True), is_awaited=False, stop_argument="refused")
    node.agent.reconnect()
    assert "refused" in eventually(lambda: node.agent.condition().autostop_failure)
    assert not thrown.exists()

    s3.refuses_writes = False
    kill_rclone(node)
    node.agent.save_buckets(240)
    assert s3.files("data")["refused"] == "z\n"


def test_autostop_saves_writes_before_it_throws_its_switch(s3, node):
    attach(node.agent, {"~/d": LATE})
    (node.home / "d/idle").write_text("idle")
    node.agent.arm(THROW, str(node.home / "thrown"), Autostop(0, down=True), is_awaited=False)
    node.agent.reconnect()
    eventually((node.home / "thrown").exists)
    assert s3.files("data")["idle"] == "idle"


def test_a_file_that_a_background_process_keeps_appending_to_holds_up_neither_its_job_nor_the_nodes_end(s3, node):
    attach(node.agent, {"~/d": LATE})
    # To the node, this is an upload that is too slow to end between two writes.
    s3.refuses_writes = True
    loop = "while sleep 0.2; do echo x >> ~/d/log; done"
    assert "log is still open or being written to" in node.run(f"echo x > ~/d/log; ({loop}) & echo $! > ~/pid")
    s3.refuses_writes = False
    node.agent.save_buckets(240)
    assert processes.find(int((node.home / "pid").read_text())) is None
    assert (node.statuses(), s3.files("data")["log"]) == (["SUCCEEDED"], (node.home / "d/log").read_text())


@pytest.fixture
def cached(tmp_path):
    """A node whose only mount has a write in its cache, and no rclone."""
    node = Node(str(tmp_path), "boot", None)
    terms = {"url": "s3://data", "path": "data", "destination": "~/d", "point": "d", "is_read_only": False}
    mount = bucket_mount.BucketMount(node, "key", terms)
    mount.save()
    note = Path(mount.folder, "cache/vfsMeta/bucket/data/late")
    note.parent.mkdir(parents=True)
    note.write_text('{"Dirty": true}')
    return mount


def test_writes_that_no_bucket_takes_keep_a_node_that_cannot_stop_for_a_day_and_no_longer(cached):
    watcher = autostop.Watcher(cached.node, Database(cached.node))
    watcher.db.set_fact("autostop", {"down": True})
    assert "not saved. The node cannot stop, and keeps retrying until" in watcher._why_held("not saved")
    watcher.held_since -= holds.MAX_HOLD
    # It has been in use since.
    assert watcher._why_held("not saved")
    watcher.held_since = watcher.busy_at = watcher.held_since - holds.MAX_HOLD
    assert watcher._why_held("not saved") is None


def test_a_dropped_mount_keeps_a_write_that_came_after_its_flush(cached, monkeypatch):
    monkeypatch.setattr(uploads, "save_all", lambda *_: None)
    monkeypatch.setattr(bucket_mount.BucketMount, "start", lambda _: None)
    with pytest.raises(AgentError, match="'late' is not saved"):
        operations.release(cached.node, Database(cached.node), keep=())
    assert cached.unsaved() == {"late"}


def test_near_the_end_of_its_lifetime_a_node_ends_its_jobs_and_saves_their_writes(s3, node):
    attach(node.agent, {"/out": LATE})
    job = node.submit("exec > /out/log; echo half; touch ~/began; sleep 1000")
    eventually((node.home / "began").exists)
    with pytest.raises(SkystackError, match=f"job {job} may be using s3://data at /out"):
        attach(node.agent, {})
    attach(node.agent, {"/out": LATE}, deadline=2)
    assert "lifetime is about to end" in node.output(job)
    eventually(lambda: s3.files("data").get("log") == "half\n", pause=0.2)


def test_a_broken_mount_fails_its_job_and_is_made_anew_for_the_next(s3, node):
    attach(node.agent, {"~/d": {"source": "s3://data"}})
    job = node.submit("touch ~/began; until test -e ~/go; do sleep 0.02; done; echo x > ~/d/lost; true")
    eventually((node.home / "began").exists)
    kill_rclone(node, signal.SIGTERM)
    (node.home / "go").touch()
    said = node.output(job)
    assert "not connected" in said
    assert "broke while the job ran" in said
    assert node.run("ls ~/d") == "a\n"

    # With nothing to mount it, no job runs at all.
    program = Path(os.environ["PATH"].split(os.pathsep)[0], "rclone")
    program.unlink()
    kill_rclone(node)
    assert "never ran, because s3://data at ~/d cannot be mounted" in node.run("touch ~/ran")
    assert (node.statuses(), (node.home / "ran").exists()) == (["FAILED", "SUCCEEDED", "FAILED"], False)


def test_neither_a_sync_nor_a_copy_nor_the_nodes_removal_touches_a_mounted_bucket(s3, node, monkeypatch):
    Path("work/d").mkdir(parents=True)
    Path("work/d/a").write_text("mine")
    node.sync_workdir(Path("work"), "work")
    s3.make("other", {"d [1]/a": "copied", "b": "copied"})
    listener, mounts = Listener(), {"d": {"source": "s3://data"}, "~/c": "s3://other", "~/c/d [1]": {"name": "data"}}
    for _ in range(2):
        attach(node.connect(listener), mounts)
    assert sum("hides the files" in warning for warning in listener.warnings) == 2
    Path("work/d/a").rename("work/d/b")
    node.sync_workdir(Path("work"), "work")
    assert node.run("cat d/* ~/c/b ~/c/d*/*") == "theirscopiedtheirs"
    attach(node.agent, {"~/sky_workdir": {"source": "s3://data"}, "~/miniconda3/pkgs": {"source": "s3://data"}})
    here = Node(str(node.home), "", None)
    os.makedirs(here.tools, exist_ok=True)
    Path(here.tools, "conda.partial").touch()
    monkeypatch.setenv(commands.INSTALLER_VARIABLE, node.home.joinpath("missing").as_uri())
    with pytest.raises(AgentError, match="while a bucket is mounted inside it"):
        commands._install_conda(here)
    with pytest.raises(SkystackError, match="where the workdir would go"):
        node.sync_workdir(Path("work"), "work")
    node.machine.destroy()
    assert (s3.files("data"), node.home.exists(), fuse.points(node.machine.id)) == ({"a": "theirs"}, False, [])


def test_without_credentials_only_a_public_bucket_is_mounted_and_only_to_be_read(s3, node, monkeypatch):
    for name in s3.keys:
        monkeypatch.delenv(name)
    with pytest.raises(SkystackError, match=r"s3://data cannot be mounted at ~/d: .*AccessDenied.*AWS_ACCESS_KEY_ID"):
        attach(node.agent, {"~/d": {"source": "s3://data"}})
    s3.public.add("data")
    with pytest.raises(SkystackError, match="s3://data/typo cannot be copied to ~/c: the bucket has nothing") as raised:
        attach(node.agent, {"~/c": "s3://data/typo"})
    assert (raised.value.code, raised.value.is_final) == (BAD_TASK, True)
    attach(node.agent, {"~/d": {"source": "s3://data"}})
    assert "Read-only file system" in node.run("cat ~/d/a && touch ~/d/b")
    attach(node.agent, {"~/d": {"source": "s3://data"}}, secrets=s3.keys)
    node.run("touch ~/d/b")
    assert s3.files("data") == {"a": "theirs", "b": ""}
    arguments = [Path(f"/proc/{one.pid}/cmdline").read_text() for one in processes.family(rclones(node))]
    assert [("mount" in line, "not-a-secret" in line) for line in arguments] == [(True, False)]

    # A launch without the secrets leaves a running job its writable mount, so its writes are still waited for.
    node.submit("touch ~/began; sleep 1000")
    eventually((node.home / "began").exists)
    attach(node.agent, {"~/d": {"source": "s3://data"}})
    assert [one.config["is_read_only"] for one in bucket_mount.all_mounts(Node(str(node.home), "", None))] == [False]


def rclones(node):
    return [json.loads(file.read_text())[1] for file in node.home.glob(".skystack-node/buckets/*/server.json")]


def test_an_rclone_that_is_too_old_gives_way_to_a_download_with_the_right_checksum(tmp_path, monkeypatch):
    old = tmp_path / "inside/bin/rclone"
    old.write_text("#!/bin/sh\necho rclone v1.60.1\n")
    old.chmod(0o755)
    system = "{0.sysname} {0.machine}".format(os.uname())
    name = f"rclone-v{rclone.VERSION}-{rclone.ARCHIVES[system][0]}"
    archive = tmp_path / f"v{rclone.VERSION}/{name}.zip"
    archive.parent.mkdir()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr(f"{name}/rclone", "new")
    monkeypatch.setenv(rclone.MIRROR_VARIABLE, tmp_path.as_uri())
    with pytest.raises(AgentError, match="wrong checksum"):
        rclone.find("tools")
    assert os.listdir("tools") == []
    checksum = hashlib.sha256(archive.read_bytes()).hexdigest()
    monkeypatch.setitem(rclone.ARCHIVES, system, (rclone.ARCHIVES[system][0], checksum))
    assert Path(rclone.find("tools")).read_text() == "new"
