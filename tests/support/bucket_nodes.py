"""Gives a task's buckets to a node's agent as a launch does, without Pulumi."""

from pathlib import Path

import yaml

from skystack.clouds.machines import Machines
from skystack.clouds.model import ClusterRef, Placement
from skystack.node_setup import buckets
from skystack.provisioning.task_input import payload_of, read_task
from skystack.remote.jobs import Marker
from skystack.storage import resolve
from skystack.system.reporting import Reporter


class Listener(Reporter):
    def __init__(self):
        self.warnings = []

    def warn(self, text):
        self.warnings.append(text)


def prepared(file_mounts, cloud="local", identity=None, deadline=None, **fields):
    """The cluster, its payload and its buckets, of which none is made yet."""
    Path("task.yaml").write_text(yaml.safe_dump({"file_mounts": file_mounts, **fields}))
    payload = payload_of(read_task("task.yaml", None, None, None, None))
    services = tuple(resolve.service_entries(payload.runtime.buckets, cloud))
    cluster = ClusterRef("dev", "abc123", cloud, "account", (Placement(None, None),), services, "ann", 1, deadline)
    settings = (f"remote_identity={identity}",) if identity else ()
    machines = Machines(cloud=cloud, instance_type="any", count=1, settings=settings)
    return cluster, payload, buckets.Buckets(cluster, machines, payload, Listener())


def attach(agent, file_mounts, **more):
    cluster, payload, wanted = prepared(file_mounts, **more)
    agent.release_buckets(buckets.keys(payload.runtime.buckets))
    agent.begin_setup(payload.runtime.destinations)
    wanted.attach(agent)
    agent.mark(Marker("m", "r", "p", True))
    return cluster
