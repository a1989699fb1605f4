"""A node's GPUs against its offer, and a driver that comes late."""

import sqlite3
from contextlib import closing

import pytest

from skystack.clouds.machines import Machines
from skystack.clusters import connect, index
from skystack.errors import InputError, SkystackError
from skystack.node_setup import gpu_check, prepare
from support.bucket_nodes import Listener, prepared
from support.gpus import fake_nvidia_smi

# The words and the exit code of the real program.
NO_DRIVER = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver"


@pytest.fixture
def driver(tmp_path):
    """Gives the node these GPUs. It starts with a driver that has not loaded."""
    fake_nvidia_smi(folder := tmp_path / "inside/bin", [])
    (folder / "nvidia-smi").write_text(f'#!/bin/sh\necho "{NO_DRIVER}."; exit 9\n')
    return lambda *products: fake_nvidia_smi(folder, products)


def machines(accelerator="L4:2", cloud="local", **more):
    return Machines(cloud=cloud, instance_type="any", accelerator=accelerator, count=1, **more)


def test_a_driver_gets_time_to_load_and_a_shortage_says_what_nvidia_smi_said(driver, new_node):
    def shortage(wanted, sleep=pytest.fail, **more):
        return gpu_check.shortage(agent, machines(wanted, **more), reporter, waits=True, sleep=sleep)

    agent, reporter, pauses = new_node().agent, Listener(), []
    assert shortage("A10:1", pauses.append, cloud="azure").endswith(f"0 GPUs: nvidia-smi exited with 9: {NO_DRIVER}.")
    assert sum(pauses) == 300
    assert shortage(None) is shortage("MI300X:8") is None
    assert shortage("A10:0.5", lambda _: driver("NVIDIA A10-12Q")) is None
    assert shortage("A10:2", pauses.append).endswith("should have A10:2, and has 1 GPUs: nvidia-smi lists A10.")
    assert (shortage("A10-SHARED:2", cloud="kubernetes"), reporter.warnings) == (None, [])
    driver(*["NVIDIA A10"] * 8)
    assert shortage("A10:1", cloud="kubernetes") is None
    assert "sees 8 GPUs and has asked for 1" in reporter.warnings[0]


def test_setup_does_not_run_without_the_gpus_unless_it_may_bring_their_driver(driver, new_node, tmp_path, monkeypatch):
    def launch(setup, **more):
        cluster, payload, _ = prepared({}, setup=setup)
        # As on a node that has never been set up.
        with node.connect() as agent:
            agent.begin_setup([])
        described = [node.machine.describe()]
        prepare.make_ready(
            *(cluster, machines(**more), described, payload, node.marker, prepare.SetupOptions(), reporter),
            is_reviewed=False,
            autostop=None,
        )

    node, reporter, reasons = new_node(), Listener(), []
    monkeypatch.setattr(connect, "open_agent", lambda *_, **__: node.connect())
    monkeypatch.setattr(index, "update", lambda _, reason, **__: reasons.append(reason))
    monkeypatch.setattr(gpu_check, "DRIVER_TIMEOUT", 0)
    with pytest.raises(SkystackError, match=f"{NO_DRIVER}. Setup has not run"):
        launch("touch ~/ran")
    assert (reasons[-1], (node.home / "ran").exists()) == (prepare.NO_GPUS, False)

    launch("echo apt-get install nvidia-driver-580")
    assert "The node stays, and bills" in reporter.warnings.pop()
    fake_nvidia_smi(tmp_path / "new", ["NVIDIA L4"] * 2)
    launch(f"cp {tmp_path}/new/nvidia-smi {tmp_path}/inside/bin", image="mine")
    assert (reporter.warnings, node.run("echo $CUDA_VISIBLE_DEVICES", gpus=2)) == ([], "0,1\n")


def test_gpus_are_counted_again_before_a_job_is_refused_and_after_an_upgrade(driver, new_node):
    node = new_node()
    with pytest.raises(InputError, match=f"the node has 0: nvidia-smi exited with 9: {NO_DRIVER}"):
        node.submit("true", gpus=1)
    driver("Tesla T4", "Tesla T4")
    assert node.run("echo $CUDA_VISIBLE_DEVICES", gpus=2) == "0,1\n"

    with closing(sqlite3.connect(node.home / ".skystack-node/node.db")) as db, db:
        db.execute("""UPDATE facts SET value = '{"cpus": 1, "devices": {"7": "T4"}}' WHERE name = 'capacity'""")
    node.agent = node.connect()
    assert node.run("echo $CUDA_VISIBLE_DEVICES", gpus=1) == "0\n"
