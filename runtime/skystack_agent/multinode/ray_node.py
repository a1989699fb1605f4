"""Starts this node's Ray, and connects to it. Runs on Ray's own Python.

`ray start` would add a dashboard process, which probes metadata addresses and reports usage even when told not to, and
two agents that nothing here needs. It would also use the name by which a task's `ray status` and `ray.init` find
their own. So this uses Ray's `Node` directly, and edits the commands that it runs.
"""

from __future__ import annotations

import json
import os
import shutil
import site
import subprocess
import sys
import tempfile
from typing import Any

from skystack_agent import processes
from skystack_agent.database import Database
from skystack_agent.multinode import peers
from skystack_agent.multinode.peers import Peers
from skystack_agent.node import Node, remove_file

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
WORKER = """\
import os, runpy, sys
sys.path.append(os.path.realpath({agent!r}))
sys.argv = [word for word in sys.argv if not word.startswith("--language=")]
# Ray prints each actor's name into a log, and on a full disk the worker would die of that.
sys.stdout = sys.stderr = nowhere = open(os.devnull, "w")
runpy.run_module("ray._private.workers.default_worker", run_name="__main__")
"""


def prepare(node: Node, cluster: Peers) -> None:
    """Call before Ray is imported."""
    site.main()
    for name in list(os.environ):
        if name.startswith("RAY_") or name.lower().endswith("_proxy") or name == "CUDA_VISIBLE_DEVICES":
            del os.environ[name]
    os.environ.update(SETTINGS, RAY_AUTH_TOKEN_PATH=peers.file(node, "token"))
    # Without this, Ray swaps a loopback address for one that other machines reach.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = str(int(not cluster.addresses[0].startswith("127.")))


def start(node: Node, owner: int) -> None:
    """Leaves Ray running, and prints what it is made of. `owner` is a process whose folder is the peers'."""
    db = Database(node)
    cluster = Peers.of(db)
    assert cluster
    prepare(node, cluster)
    from ray._private import node as nodes
    from ray._private import parameter, resource_and_label_spec, services

    start_process = services.start_ray_process
    services.start_ray_process = lambda command, *a, **k: start_process(_edited(node, command), *a, **k)
    services.get_webui_url_from_internal_kv = nodes.Node.start_api_server = lambda *_, **__: None
    # Its search for accelerators may ask a metadata address too.
    resource_and_label_spec.ResourceAndLabelSpec._get_current_node_accelerator = lambda *_: (None, 0)
    peers.write(peers.file(node, "worker.py"), WORKER.format(agent=node.agent))
    shutil.rmtree(peers.file(node, "ray"), ignore_errors=True)
    head = {"gcs_address": _address(cluster)} if cluster.rank else {"gcs_server_port": cluster.port, "no_monitor": True}
    settings = parameter.RayParams(
        node_ip_address=_resolved(cluster.addresses[cluster.rank]),
        num_cpus=db.fact("capacity")["cpus"],
        num_gpus=len(cluster.devices),
        labels={LABEL: cluster.labels[cluster.rank]},
        object_store_memory=OBJECT_STORE,
        # A socket's path has room for about 100 bytes.
        temp_dir=f"/proc/{owner}/cwd/ray" if processes.HAS_PROC else tempfile.mkdtemp(dir="/tmp"),
        include_dashboard=False,
        include_log_monitor=False,
        **head,
    )
    started = nodes.Node(settings, head=not cluster.rank, shutdown_at_exit=False, spawn_reaper=False)
    pids = [part.process.pid for parts in started.all_processes.values() for part in parts]
    print(json.dumps({"pids": pids, "id": started.node_id, "cluster": started.cluster_id.hex()}), flush=True)
    os._exit(0)


def connect(node: Node, cluster: Peers, ray_id: str) -> Any:
    """Returns the module `ray`, as a driver on the head node."""
    prepare(node, cluster)
    import ray

    # It would look for a process called raylet.
    ray._private.services.find_node_ids = lambda: {ray_id}
    ray.init(
        _address(cluster), log_to_driver=False, logging_level="ERROR", _node_ip_address=_resolved(cluster.addresses[0])
    )
    return ray


def _address(cluster: Peers) -> str:
    host = _resolved(cluster.addresses[0])
    return f"[{host}]:{cluster.port}" if ":" in host else f"{host}:{cluster.port}"


def _resolved(host: str) -> str:
    import socket

    return host if ":" in host else socket.gethostbyname(host)


def _edited(node: Node, command: list[str]) -> list[str]:
    if os.path.basename(command[0]) != "raylet":
        return command
    alias = peers.file(node, "skystack-node")
    remove_file(alias)
    os.symlink(command[0], alias)
    edited = [alias]
    for word in command[1:]:
        flag, _, value = word.partition("=")
        if flag == "--python_worker_command":
            python = subprocess.list2cmdline([sys.executable, "-I", peers.file(node, "worker.py")])
            word = f"{flag}={python}{value[value.index(' --node-ip-address=') :]}"
        elif flag.endswith("_agent_command"):
            # It insists on a process, and ends it by closing its input.
            word = f'{flag}=sh -c "exec cat"'
        elif flag == "--num_prestart_python_workers":
            word = f"{flag}=0"
        edited.append(word)
    # Without these it would wait for the agents to name their ports.
    agents = ("metrics-agent-port", "metrics_export_port", "runtime_env_agent_port", "dashboard_agent_listen_port")
    return edited + [f"--{flag}=1" for flag in agents]
