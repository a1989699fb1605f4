"""Which GPUs a machine or a container may use, by what nvidia-smi and NVIDIA's container runtime say."""

import os

import pytest

import skystack
from skystack_agent.host import hardware
from skystack_agent.jobs import allocation
from support.gpus import fake_nvidia_smi

WITH_MIG = """\
[ "$1" != -L ] || exec cat <<'END'
GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aa)
GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-bb)
  MIG 3g.20gb     Device  0: (UUID: MIG-cc)
  MIG 1g.5gb      Device  1: (UUID: MIG-dd)
END
echo "0, NVIDIA A100-SXM4-40GB, 40960, GPU-aa, Disabled"
echo "1, NVIDIA A100-SXM4-40GB, [Insufficient Permissions], GPU-bb, Enabled"
"""


@pytest.fixture
def programs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path / 'gpus'}:{os.environ['PATH']}")
    for name in "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES":
        monkeypatch.delenv(name, raising=False)
    fake_nvidia_smi(tmp_path / "gpus", [])
    return tmp_path / "gpus"


@pytest.mark.parametrize(
    ("seen", "allotted", "devices"),
    [
        (8, "GPU-0005", "5"),
        (8, "6,1", "16"),
        (8, "none", ""),
        (3, "all", "012"),
        # CDI sets this in a container that has GPUs.
        (2, "void", "01"),
        # Not privileged: the host's GPUs 5 and 6 are the container's 0 and 1.
        (2, "5,6", "01"),
    ],
)
def test_a_container_uses_only_the_gpus_that_it_was_given(programs, monkeypatch, seen, allotted, devices):
    fake_nvidia_smi(programs, ["Tesla T4"] * seen)
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", allotted)
    assert [gpu.device for gpu in hardware.gpus()] == list(devices)


def test_the_device_plugin_may_name_the_gpus_by_files(programs, monkeypatch, tmp_path):
    fake_nvidia_smi(programs, ["Tesla T4"] * 8)
    (tmp_path / "devices/imex").mkdir(parents=True)
    (tmp_path / "devices/GPU-0003").touch()
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", str(tmp_path / "devices"))
    assert [gpu.device for gpu in hardware.gpus()] == ["3"]


def test_each_mig_slice_is_a_gpu_of_its_own_name(programs, monkeypatch):
    (programs / "nvidia-smi").write_text("#!/bin/sh\n" + WITH_MIG)
    small = "MIG-dd", "A100-MIG-1G.5GB", 5120
    assert hardware.gpus() == [("0", "A100", 40960), ("MIG-cc", "A100-MIG-3G.20GB", 20480), small]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-dd")
    assert hardware.gpus() == [small]


def test_a_failure_of_nvidia_smi_is_told_in_its_own_words(programs, monkeypatch):
    (programs / "nvidia-smi").write_text("#!/bin/sh\necho 'Failed to initialize NVML: Unknown Error'; exit 255")
    with pytest.raises(hardware.GpuError, match=r"^nvidia-smi exited with 255: Failed to initialize NVML: Unknown"):
        hardware.query_gpus()
    assert hardware.gpus() == []
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(hardware.GpuError, match="not on PATH"):
        hardware.query_gpus()


@pytest.mark.parametrize("name", ["A6000", "rtxa6000"])
def test_a_workstation_gpu_goes_by_skypilots_name_and_by_the_drivers(programs, name):
    fake_nvidia_smi(programs, ["NVIDIA RTX A6000"])
    assert len(skystack.offers(overrides={"infra": "local", "gpus": name})) == 1
    assert allocation.eligible_gpus({"0": "RTXA4000", "1": "RTXA6000"}, name) == ["1"]
