"""The real CLI against a stand-in for Pulumi Cloud."""

import json
import sqlite3
from contextlib import closing, contextmanager

import pytest

from support.pulumi_cloud import PulumiCloud
from support.user import SKYSTACK
from support.waiting import eventually

pytestmark = pytest.mark.engine

IMPATIENT = {"SKYSTACK_LOCK_TIMEOUT": "0"}


@pytest.fixture
def cloud():
    with PulumiCloud("acme") as cloud:
        yield cloud


def log_in(user, cloud, name, organization=None):
    user.env["SKYSTACK_OWNER"] = name
    user.run("pulumi", "login", cloud.url, env={"PULUMI_ACCESS_TOKEN": name})
    if organization:
        user.run("pulumi", "org", "set-default", organization)
    return user


@contextmanager
def killed_afterwards(process):
    with process:
        try:
            yield process
        finally:
            process.kill()


def test_an_update_is_waited_for_and_only_a_dead_one_of_this_machine_is_cancelled_unasked(user, cloud):
    alice, bob = log_in(user, cloud, "alice", "acme"), log_in(user.teammate("bob"), cloud, "bob", "acme")
    for person in alice, bob:
        person.install_sim_cloud()
    alice.task(resources={"infra": "sim"})
    (alice.faults / "hang-in-create").touch()
    with killed_afterwards(alice.start_launch()) as launch:
        eventually((alice.faults / "hanging").exists)
        stack = cloud.stacks["acme/dev"]
        refused = bob.sky("down", "dev", "-y", code=123, env=IMPATIENT).stderr
        assert (f"(pid {launch.pid})" in refused, "`skystack unlock dev`" in refused) == (True, True)
        bob.task(resources={"infra": "sim"})
        assert "is locked by" in bob.launch(code=1, env=IMPATIENT).stderr
        assert "that run is alive" in alice.sky("unlock", "dev", "-y", code=1).stderr
        assert (len(alice.node_folders()), stack.is_busy) == (1, True)

    alice.run("pulumi", "org", "set-default", "alice")
    killed, early, late = stack.history[0], stack.add_update("update", {}), stack.add_update("update", {})

    def overtake(method, path):
        """CI takes the stack just before her first destroy, and cancels her second to take it again."""
        if path.endswith("/destroy") and early["result"] == "not-started":
            stack.start(early)
        elif path.endswith("/checkpoint") and stack.history[0]["kind"] == "destroy":
            stack.finish(stack.history[0], "failed")
            stack.start(late)

    cloud.before = overtake
    with killed_afterwards(alice.start(SKYSTACK, "down", "dev", "-y")) as down:
        assert any("Clearing the lock of a dead run" in line for line in down.stderr)
        assert any("Waiting for Pulumi, run by somebody" in line for line in down.stderr)
        assert (killed["result"], early["result"], len(alice.node_folders())) == ("failed", "in-progress", 1)
        assert [lock["run"] for lock in bob.json("unlock", "dev", "-y")["cleared"]] == ["unknown"]
        assert any("Pulumi failed" in line for line in down.stderr)
        assert any("Waiting for Pulumi" in line for line in down.stderr)
        assert (late["result"], len(alice.node_folders())) == ("in-progress", 1)
        stack.finish(late, "succeeded")
        said = down.stderr.read()
        down.wait()
    assert (down.returncode, cloud.stacks, alice.node_folders()) == (0, {}, []), said


def test_a_cluster_stays_in_its_organisation_and_down_ends_its_machines_without_the_backend(user, cloud):
    log_in(user, cloud, "alice")
    user.sky("init")
    user.task("stacks/dev.yaml")
    user.sky("compile", "stacks/dev.yaml")
    # Her default is her personal organisation, which has a namesake.
    for organization in "alice", "acme":
        user.run("pulumi", "stack", "init", f"{organization}/dev")
    user.pulumi("up", "--yes", "--skip-preview", "--stack", "acme/dev")

    def recorded_backend():
        with closing(sqlite3.connect(user.own / "index.db")) as db:
            return json.loads(db.execute("SELECT record FROM clusters").fetchone()[0])["backend"]

    assert recorded_backend() == f"{cloud.url}#acme"
    bob = log_in(user.teammate("bob"), cloud, "bob")
    assert "`pulumi org set-default acme`" in bob.sky("status").stderr
    assert "`pulumi org set-default acme`" in bob.sky("down", "dev", "-y").stderr

    cloud.revoked_tokens.add("alice")
    assert "dev belongs to alice" in user.sky("down", "dev", code=2, env={"SKYSTACK_OWNER": "carol"}).stderr
    said = user.sky("down", "dev", "-y", code=123).stderr
    assert "The machines of dev are gone (verified), but its stack is left" in said
    assert ("[401]" in said, "cost money" in said, user.node_folders()) == (True, False, [])
    cloud.revoked_tokens.clear()

    # As the first release has recorded it.
    with closing(sqlite3.connect(user.own / "index.db")) as db, db:
        db.execute("UPDATE clusters SET record = replace(record, '#acme', '')")
    assert cloud.stacks["acme/dev"].resources
    assert user.json("down", "dev", "-y") == [{"name": "dev", "result": "gone"}]
    assert (cloud.stacks["acme/dev"].resources, cloud.stacks["alice/dev"].history) == ([], [])
