"""Runs `post_provision_runcmd`: once on each node, before setup, and outside the task's container."""

import json
import tempfile

from skystack.clouds import registry
from skystack.clouds.machines import RUNCMD, Machines
from skystack.clouds.model import ClusterRef, Node
from skystack.clusters import connect, index
from skystack.clusters.record import SETUP_FAILED
from skystack.compiler.hashing import fingerprint
from skystack.errors import SetupFailedError, UnreachableError
from skystack.system import templates
from skystack.system.reporting import Reporter
from skystack_agent.node import STATE

# A transport starts only Python.
BASH = "import os, sys; os.execvp('bash', ['bash', '-c', sys.argv[1]])"


def run(cluster: ClusterRef, machines: Machines, node: Node, reporter: Reporter) -> None:
    """Runs the commands unless these very ones have succeeded on this node. Raises SetupFailedError."""
    commands = json.loads(machines.setting(RUNCMD) or "[]")
    script = templates.render(
        "node_setup/templates/post_provision.sh.j2",
        commands=commands,
        base=f"{STATE}/post-provision",
        # With the node's id, since a clone has the disk of another node.
        key=fingerprint([node.id, commands]),
        as_root=not registry.load(cluster.cloud).traits.runs_containers,
    )
    reporter.step(f"Running {RUNCMD} where it has not run")
    with tempfile.TemporaryFile() as errors:
        process = connect.transport_to(cluster, node, reporter).start_python(["-c", BASH, script], errors)
        reporter.output(process.communicate()[0])
        errors.seek(0)
        said = errors.read().decode(errors="replace").strip()
    if process.returncode == 255:
        raise UnreachableError(f"Node {node.id} was lost during {RUNCMD}. {said}")
    if process.returncode:
        index.update(cluster.id, reason=SETUP_FAILED)
        raise SetupFailedError(f"{RUNCMD} failed on node {node.id}, so setup has not run. {said}")
