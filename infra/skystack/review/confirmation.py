"""Whether a cluster's nodes confirm its stack file, so that no preview is needed. In doubt, they do not."""

import os

from skystack.clouds import config
from skystack.clouds.model import NodeState
from skystack.clusters import connect
from skystack.clusters.record import Record
from skystack.compiler.project import Project
from skystack.engine.state import State
from skystack.errors import SkystackError
from skystack.node_setup.payload import Payload
from skystack.node_setup.prepare import meets
from skystack.node_setup.stack_job import StackJob
from skystack.remote.agent import glance
from skystack.remote.jobs import Marker
from skystack.review.declarations import Declaration, Standing
from skystack.system.reporting import SILENT, Reporter


def is_confirmed(
    job: StackJob, declaration: Declaration, standing: Standing, state: State, record: Record, reporter: Reporter
) -> bool:
    """For a state that holds the declaration's spec. `record` has the nodes as the cloud has just listed them."""
    if not (record.is_settled and record.nodes) or record.extra_nodes:
        return False
    if any(node.state is not NodeState.RUNNING for node in record.nodes):
        return False
    try:
        wanted = _marker(job.payload.project, declaration, standing, state, record)
        if wanted is None:
            return False
        found = [
            glance(connect.transport_to(record.cluster, node, SILENT), node.id, with_mounts=True)
            for node in record.nodes
        ]
        head = job.look(record.cluster, record.nodes[0], found[0], reporter)
        if not head.has_workdir or job.drift(record.cluster, record.nodes, found, head, reporter):
            return False
    except (SkystackError, OSError):
        return False
    had_job = state.outputs("Runtime").get("jobKey", job.key)
    if (job.key and head.needs_job) or bool(had_job) != bool(job.key):
        return False
    autostop = declaration.spec.autostop
    is_armed = autostop is None or all(one.autostop == autostop and not one.autostop_failure for one in found)
    return is_armed and all(meets(one.marker, wanted) and not one.gang_failure for one in found)


def _marker(
    project: Project, declaration: Declaration, standing: Standing, state: State, record: Record
) -> Marker | None:
    spec, secrets = declaration.spec, {}
    for name in spec.runtime.secrets:
        value = standing.task.secrets.get(name)
        value = os.environ.get(name) if value is None else value
        # Only the engine can open what the stack file holds.
        if value is None or {f"skystack:secret.{name}", f"secret.{name}"} & declaration.options.keys():
            return None
        secrets[name] = value
    payload = Payload(project, spec.runtime, secrets).for_cluster(declaration.name, spec.machines)
    payload.refuse_missing_files()
    if secrets or payload.private_mounts or spec.machines.setting(config.IDENTITY) == config.UPLOAD:
        return payload.marker(spec.hashes, connect.key_file(record.cluster, SILENT).read_text())
    # Nothing is private, so the state's hash of that stands, and a new home need not fetch the key.
    return Marker(spec.hashes.machines, spec.hashes.runtime, state.outputs("Runtime")["private"], True)
