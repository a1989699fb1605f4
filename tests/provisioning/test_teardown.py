"""A cluster is reported gone, or stopped, only when it is."""

import os
import shutil
import time

import pytest

from support.user import SKYSTACK, count
from support.waiting import eventually


@pytest.fixture
def sim(user):
    user.install_sim_cloud()
    user.task(resources={"infra": "sim"})
    return user


def test_down_ends_even_processes_that_hide_and_spares_another_cluster(user):
    user.task(
        run="(env -i HOME=$HOME setsid sh -c 'trap \"\" TERM; sleep 600' >&- 2>&- &); mkdir -p ~/a/b; chmod 500 ~/a"
    )
    user.sky("launch", "--infra", "local", "-c", "bystander", "-y")
    bystanders = user.processes()
    user.launch()
    assert len(user.processes()) > len(bystanders) + 1
    assert user.json("down", "dev", "-y") == [{"name": "dev", "result": "gone"}]
    assert (user.processes(), user.status()["name"], len(user.node_folders())) == (bystanders, "bystander", 1)
    user.sky("down", "by*", "-y")
    assert user.remains() == []
    assert user.json("down", "dev") == [{"name": "dev", "result": "absent"}]


def test_a_node_that_will_not_die_fails_stop_and_down_until_it_does(sim):
    sim.launch()
    node = sim.status()["nodes"][0]["id"]
    (sim.faults / "undying").touch()
    for verb in "stop", "down", "down":
        assert f"still there: node {node} (running)" in sim.sky(verb, "dev", "-y", code=123).stderr
        assert sim.status()["status"] == "INIT"
    (sim.faults / "undying").unlink()
    sim.sky("down", "dev", "-y")
    assert sim.remains() == []


def test_a_local_folder_that_will_not_go_fails_down(user):
    if os.geteuid() == 0:
        user.prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    user.task()
    user.launch()
    shelf = user.node_folders()[0].parent
    shelf.chmod(0o500)
    assert "not verified" in user.sky("down", "dev", "-y", code=123).stderr
    shelf.chmod(0o700)
    user.sky("down", "dev", "-y")
    assert user.remains() == []


def test_unknown_is_never_gone_and_purge_says_so(sim):
    sim.launch()
    (sim.faults / "outage").touch()
    assert sim.status()["status"] == "UP"
    assert sim.status("--refresh")["reason"] == "unknown: the API is down"
    assert "unknown: the API is down" in sim.sky("down", "dev", "missing", "-y", code=123).stderr
    assert sim.status()["status"] == "INIT"
    assert "Nothing was verified" in sim.sky("down", "dev", "--purge", "-y").stderr
    assert sim.json("status", "--refresh") == []


def test_a_spot_cluster_refreshes_by_itself(sim):
    sim.launch("--use-spot")
    shutil.rmtree(sim.node_folders()[0])
    time.sleep(2)
    assert sim.status()["nodes"][0]["state"] == "gone"


def test_the_index_is_rebuilt_from_the_backend(user):
    user.task(setup=count())
    user.launch()
    before = user.status()
    for damage in lambda file: file.unlink(), lambda file: file.write_bytes(b"not a database" * 100):
        damage(user.own / "index.db")
        shutil.rmtree(user.own / "keys")
        assert user.status() == before
        assert user.json("launch", "task.yaml", "-c", "dev")["provisioned"] is False
    (user.own / "index.db").unlink()
    user.sky("down", "dev", "-y")
    assert user.remains() == []


def test_a_cluster_whose_state_is_lost_is_not_duplicated_and_can_be_removed(user):
    user.task(setup=count())
    user.launch()
    shutil.rmtree(user.own / "state")
    user.task(setup=count("edited"))
    assert "no longer holds them" in user.launch(code=1).stderr
    assert user.setups() == ["setup"]
    user.sky("down", "dev", "-y")
    assert user.remains() == []


def test_more_nodes_than_expected_is_an_error_that_names_them(user):
    user.task()
    user.launch()
    (folder,) = user.node_folders()
    stray = folder.with_name(user.status()["id"] + "-stray")
    stray.mkdir()
    assert f"more nodes than expected: {stray.name}" in user.sky("status", code=1).stderr
    user.launch()
    assert (user.node_folders(), user.status()["status"]) == ([folder], "UP")


def test_files_survive_stop_and_start_and_processes_do_not(user):
    user.task(setup=count(), run="echo work > result; sleep 600")
    user.launch("-d")
    eventually((user.node_home() / "sky_workdir/result").exists)
    assert user.json("stop", "dev", "-y")[0]["status"] == "STOPPED"
    assert (user.status("-r")["status"], user.processes()) == ("STOPPED", [])
    assert "skystack start dev" in user.sky("exec", "dev", "true", code=1).stderr
    assert "Add -y" in user.sky("start", "dev", code=2).stderr

    assert user.json("start", "dev", "-y")[0]["status"] == "UP"
    assert user.sky("exec", "dev", "cat result").stdout == "work\n"
    assert (user.jobs(), user.setups()) == (["CANCELLED", "SUCCEEDED"], ["setup"])

    user.sky("stop", "--all", "-y")
    user.task(setup=count("edited"))
    user.launch()
    assert user.setups() == ["setup", "edited"]


@pytest.mark.parametrize(
    ("fields", "code"), [({"run": "true"}, 0), ({"run": "exit 3"}, 100), ({"setup": "false"}, 100)]
)
def test_launch_with_down_leaves_nothing_however_it_ends(user, fields, code):
    user.task(**fields)
    assert "dev is gone (verified)" in user.launch("--down", code=code).stderr
    # The supervisor stood by for the command, and leaves a moment after it.
    eventually(lambda: not user.processes())
    assert user.remains() == []


def test_a_detached_launch_with_down_waits_for_every_job(user):
    user.task(run="until test -e ~/go; do sleep 0.05; done")
    user.launch("--down", "-d")
    assert user.status()["autodown"] is True
    result = user.base / "result"
    user.sky("exec", "dev", "-d", f"until test -e ~/go; do sleep 0.05; done; sleep 2; touch {result}")
    (user.node_home() / "go").touch()
    eventually(lambda: user.remains() == [], pause=0.5)
    assert result.exists()


def test_down_on_an_existing_cluster_asks_and_a_failed_setup_spares_it(user):
    user.task()
    user.launch()
    user.task(setup="false")
    assert "Destroy dev" in user.sky("launch", "task.yaml", "-c", "dev", "--down", code=2).stderr
    user.launch("--down", code=100)
    assert (user.status()["reason"], user.status()["autodown"]) == ("setup failed", False)


def test_a_teardown_finishes_although_nobody_reads_its_progress(user):
    user.task()
    user.launch()
    with user.start(SKYSTACK, "down", "dev", "-y") as down:
        down.stderr.close()
        assert down.wait() == 0
    assert user.remains() == []


@pytest.fixture
def shared_backend(user):
    (folder := user.base / "backend").mkdir()
    user.env |= {"PULUMI_BACKEND_URL": f"file://{folder}", "PULUMI_CONFIG_PASSPHRASE": "right"}
    user.task()
    user.launch()
    return folder


@pytest.mark.engine
def test_a_wrong_passphrase_leaves_only_the_stack(user, shared_backend):
    said = user.sky("down", "dev", "-y", code=123, env={"PULUMI_CONFIG_PASSPHRASE": "wrong"}).stderr
    assert "The machines of dev are gone (verified), but its stack is left" in said
    assert ("cost money" in said, user.node_folders()) == (False, [])
    assert user.json("down", "dev", "-y") == [{"name": "dev", "result": "gone"}]
    assert list(shared_backend.glob(".pulumi/stacks/*/dev.json")) == []


@pytest.mark.engine
def test_a_purge_of_a_damaged_state_says_that_the_machines_are_gone(user, shared_backend):
    (state,) = shared_backend.glob(".pulumi/stacks/*/dev.json")
    state.write_text("{")
    said = user.sky("down", "dev", "--purge", "-y").stderr
    assert "dev is forgotten. Its machines are gone (verified)" in said
    assert ("Nothing was verified" in said, "again" in said, user.node_folders()) == (False, False, [])
    assert "The stack stays in" in said
