"""A layer of every VM's disk with what a training image would have: PyTorch, and a Ray for tasks to start."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from skystack_agent.multinode.ray_install import RELEASE
from support.rig import parts

# A CPU build will do, if pip's settings offer one.
PACKAGES = ("torch==2.13.0", f"ray[default]=={RELEASE}")
LAYER = parts._named("training", *PACKAGES, Path(__file__).read_text())
SITE, WHEELS = "/opt/training/site", "/opt/training/wheels"
WARM = "import torch.distributed.run, ray.scripts.scripts, ray.dashboard.head, ray.dashboard.agent"


def build(target: Path, run: Callable[..., None]) -> None:
    site, wheels = target / SITE[1:], target / WHEELS[1:]
    pip, for_debian = (sys.executable, "-m", "pip"), ("--only-binary=:all:", "--python-version=3.11")
    run(*pip, "download", *for_debian, f"--dest={wheels}", f"ray=={RELEASE}")
    run(*pip, "install", *for_debian, "--no-compile", f"--target={site}", *PACKAGES)
    # Compiles what the tests import, where the guest's Python is the host's.
    subprocess.run([sys.executable, "-S", "-c", WARM], env={"PYTHONPATH": str(site)}, capture_output=True)
    for program in site.glob("bin/*"):
        text = program.read_bytes()
        if text.startswith(b"#!" + os.fsencode(sys.executable)):
            program.write_bytes(b"#!/usr/bin/env python3\n" + text.partition(b"\n")[2])
