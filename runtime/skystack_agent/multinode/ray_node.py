"""Starts this node's Ray with `ray start`, and connects to it. Runs on Ray's own Python.

The cluster's Ray must stay hidden from a Ray that a task starts, and must leave out the dashboard, which probes
metadata addresses and reports usage even when told not to.
"""

from __future__ import annotations

import json
import os
import shutil
import site
import socket
import subprocess
import sys
import tempfile
from glob import escape, glob
from typing import Any

from skystack_agent import processes, scripts
from skystack_agent.database import Database
from skystack_agent.multinode import peers, ray_install
from skystack_agent.multinode.peers import Peers
from skystack_agent.node import RAY_VARIABLE, Node, remove_file, write_private
from skystack_agent.tools.install import write_program

LABEL = "skystack-node"
SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor",
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_open_telemetry": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_register_timeout_seconds": "600",
    # A rank descends from one of Ray's workers. It must not inherit their low priority, or be killed with them.
    "RAY_worker_niceness": "0",
    "RAY_worker_oom_score_adjustment": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_kill_child_processes_on_worker_exit": "0",
    "RAY_process_group_cleanup_enabled": "0",
    # How soon a worker's Ray notices that the head's is a new one.
    "RAY_raylet_liveness_self_check_interval_ms": "5000",
}
# Ray refuses a smaller one. Only pieces of logs pass through it.
OBJECT_STORE = 80 << 20
# Python runs this at the start of each of Ray's workers.
SITECUSTOMIZE = """\
import os, sys
sys.path.append(os.path.realpath({agent!r}))
# Ray prints each actor's name into a log, and on a full disk the worker would die of that.
sys.stdout = sys.stderr = nowhere = open(os.devnull, "w")
"""
# `ray start` cannot add a worker on loopback. It either refuses, or looks up the route to a public DNS server and
# listens on that address instead. It has no option for this, so the local cloud's workers replace the lookup.
START_ON_LOOPBACK = """\
import os
os.environ[{variable!r}] = "1"
from ray.scripts import scripts
os.environ[{variable!r}] = "0"
scripts.services.get_node_ip_address = lambda *_: {address!r}
scripts.main()
"""
CLUSTER_VARIABLE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


def start(node: Node, daemon_pid: int) -> None:
    """Leaves Ray running, and prints its pids and ids as JSON. The working directory is the folder `peers`."""
    db = Database(node)
    cluster = Peers.of(db)
    assert cluster
    _set_environment(node, cluster)
    _wrap_raylet(node)
    shutil.rmtree(peers.file(node, "ray"), ignore_errors=True)
    address = _resolved(cluster.addresses[cluster.rank])
    options: dict[str, object] = {
        "node-ip-address": address,
        "num-cpus": db.fact("capacity")["cpus"],
        "num-gpus": len(cluster.devices),
        # Ray would ask a metadata address about any TPU that it finds.
        "resources": '{"TPU": 0}',
        "labels": f"{LABEL}={cluster.labels[cluster.rank]}",
        "object-store-memory": OBJECT_STORE,
        # A socket's path has room for about 100 bytes.
        "temp-dir": f"/proc/{daemon_pid}/cwd/ray" if processes.HAS_PROC else tempfile.mkdtemp(dir="/tmp"),
        "include-log-monitor": False,
        # The usual ports are left to a task's own Ray.
        "min-worker-port": 0,
        "max-worker-port": 0,
    }
    program = [os.path.join(ray_install.folder(node), "bin", "ray"), "start"]
    if cluster.rank and _is_loopback(cluster):
        program[:1] = ["-c", START_ON_LOOPBACK.format(variable=CLUSTER_VARIABLE, address=address)]
    # Even with `--include-dashboard=False` a part of the dashboard runs, unless its port is taken.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        if cluster.rank:
            options["address"] = _head_address(cluster)
        else:
            program += ["--head", "--no-monitor", "--include-dashboard=False", "--dashboard-host=127.0.0.1"]
            options.update({"port": cluster.port, "dashboard-port": taken.getsockname()[1]})
        code = subprocess.call([sys.executable, "-I", *program, *(f"--{key}={one}" for key, one in options.items())])
    if code:
        sys.exit(code)
    with open(peers.file(node, "raylet-arguments")) as file:
        raylet = dict(line.partition("=")[::2] for line in file.read().splitlines())
    pids = _ray_pids(node, daemon_pid)
    print(json.dumps({"pids": pids, "id": raylet["--node_id"], "cluster": raylet["--cluster-id"]}))


def connect(node: Node, cluster: Peers, ray_node_id: str) -> Any:
    """Connects to Ray as a driver on the head node, and returns the module `ray`."""
    site.main()
    _set_environment(node, cluster)
    import ray

    # `ray.init` finds its node by the arguments of a process called raylet, and the real one has another name.
    command = ["raylet", "-c", "read -r", f"--node_id={ray_node_id}"]
    with subprocess.Popen(command, executable=scripts.bash(), stdin=subprocess.PIPE, env={}):
        ray.init(_head_address(cluster), log_to_driver=False, logging_level="ERROR")
    return ray


def _set_environment(node: Node, cluster: Peers) -> None:
    """Replaces the login's settings for Ray and Python with skystack's. Call it before Ray is imported."""
    for name in list(os.environ):
        if name.startswith(("RAY_", "PYTHON")) or name.lower().endswith("_proxy") or name == "CUDA_VISIBLE_DEVICES":
            del os.environ[name]
    os.environ.update(SETTINGS, RAY_AUTH_TOKEN_PATH=peers.file(node, "token"))
    # With 1, Ray would swap a loopback address for one that other machines reach.
    os.environ[CLUSTER_VARIABLE] = "0" if _is_loopback(cluster) else "1"


def _wrap_raylet(node: Node) -> None:
    """Puts `scripts/ray/raylet.sh` in the place of the raylet, in skystack's own install of Ray."""
    folder = glob(escape(ray_install.folder(node)) + "/lib/*/site-packages/ray/core/src/ray/raylet")[0]
    raylet = os.path.join(folder, "raylet")
    if not os.path.exists(raylet + ".real"):
        os.rename(raylet, raylet + ".real")
    write_program(raylet, scripts.read("ray/raylet"))
    remove_file(alias := peers.file(node, "skystack-node"))
    os.symlink(raylet + ".real", alias)
    write_private(peers.file(node, "site", "sitecustomize.py"), SITECUSTOMIZE.format(agent=node.agent))


def _ray_pids(node: Node, daemon_pid: int) -> list[int]:
    """Returns the processes that `ray start` has left running, without their children."""
    marked = set(processes.with_variable(RAY_VARIABLE, node.boot))
    return [one.pid for one in processes.everything() if one.pid in marked - {daemon_pid} and one.parent not in marked]


def _is_loopback(cluster: Peers) -> bool:
    return cluster.addresses[0].startswith("127.")


def _head_address(cluster: Peers) -> str:
    host = _resolved(cluster.addresses[0])
    return f"[{host}]:{cluster.port}" if ":" in host else f"{host}:{cluster.port}"


def _resolved(host: str) -> str:
    return host if ":" in host else socket.gethostbyname(host)
