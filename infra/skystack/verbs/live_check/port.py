"""The step that opens a port to this machine alone, connects to it, and closes it."""

import ipaddress
import random
import re
import shlex
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

from skystack.clouds import config
from skystack.clouds.features import Access
from skystack.clusters import connect, lookup
from skystack.compiler import policy
from skystack.errors import SkystackError
from skystack.verbs import addresses, jobs, logs
from skystack.verbs.live_check.cluster import STEP_TIMEOUT, NotApplicableError, StepFailedError, TrialCluster

RANGES = "port_ranges"
# Above those of a cluster's own nodes, and below Kubernetes' node ports and those that the kernel hands out.
PORTS = range(23000, 30000)
# Seconds, for the address and again for an answer.
LONGEST_WAIT = 300
# It reads nothing from whoever connects. A load balancer's probes connect too, so it serves until it is cancelled.
SERVER = """
import contextlib, socket, sys
server, token = socket.create_server((sys.argv[1], int(sys.argv[2]))), open("token", "rb").read()
while True:
    with contextlib.suppress(OSError), server.accept()[0] as client:
        client.sendall(token)
"""


def reach_a_port(trial: TrialCluster) -> str:
    port = random.choice(PORTS)
    source = _narrowest_source(trial, port)
    trial.port_setting = source and f"{trial.cloud.name}.{RANGES}={source}/32"
    python, host = (sys.executable, "127.0.0.1") if trial.cloud.traits.is_this_machine else ("python3", "")
    try:
        trial.launch(shlex.join([python, "-c", SERVER, host, str(port)]), port=port)
        trial.log.announce(f"Port {port} is open{' to this machine alone' if source else ''}.")
        _connect(trial, port)
    except Exception:
        # Not after an interrupt, when the teardown is the quicker way to close it.
        with suppress(SkystackError):
            _close(trial)
        raise
    _close(trial)
    opened = ", to which alone it was open," if source else ""
    return f"It answered this machine{opened} and was closed again."


def _narrowest_source(trial: TrialCluster, port: int) -> str | None:
    """Returns this machine's address as the node sees it, or None where skystack makes no firewall."""
    cloud, record = trial.cloud, trial.record
    if "ports" not in cloud.supported_fields:
        raise NotApplicableError(f"{cloud.name} opens no ports.")
    if not policy.current().allow_ports:
        raise NotApplicableError("The admin policy allows no ports.")
    machines = lookup.machines_of(record)
    assert machines
    exposure = cloud.feature(Access).exposure(replace(machines, ports=(str(port),)))
    if exposure and str(port) not in exposure.ports:
        raise NotApplicableError("The config file keeps ports inside the cloud's network.")
    transport = connect.transport_to(record.cluster, record.nodes[0], trial.log)
    options = transport.ssh_options() or {}
    if any(options.get(key, "none") != "none" for key in ("ProxyCommand", "ProxyJump")):
        raise NotApplicableError("This machine reaches the nodes through a proxy, which carries only SSH.")
    # A cloud that has the setting lists who may reach SSH, too.
    if not exposure or "22" not in exposure.ports:
        return None
    command = transport.shell('echo "client=$SSH_CONNECTION"')
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=STEP_TIMEOUT)
    if not (found := re.search(r"client=([\d.]+) ", done.stdout)):
        raise StepFailedError(f"The node did not say from which IPv4 address it is reached. {done.stderr.strip()}")
    allowed = map(ipaddress.ip_network, exposure.ports[str(port)])
    if not any(ipaddress.ip_address(found[1]) in network for network in allowed):
        raise NotApplicableError(f"{cloud.name}.{RANGES} in {config.path()} leaves this machine out.")
    return found[1]


def _connect(trial: TrialCluster, port: int) -> None:
    def answer() -> bytes:
        if not jobs.job(trial.name, reporter=trial.log).is_live:
            logs.logs(trial.name, reporter=trial.log)
            raise StepFailedError(f"The server on the node has ended: {trial.log.printed.decode(errors='replace')}")
        host, _, number = endpoint.rpartition(":")
        with socket.create_connection((host.strip("[]"), int(number)), timeout=10) as client:
            return client.makefile("rb").read(len(trial.token))

    # A load balancer takes minutes to get its address, and more to pass connections on.
    seconds = min(trial.cloud.traits.state_change_timeout, LONGEST_WAIT)
    endpoint = trial.wait_for("the port's address", lambda: addresses.endpoints(trial.name).get(port), seconds)
    if trial.wait_for("the port to answer", answer, seconds) != trial.token.encode():
        raise StepFailedError(f"Something other than the job answered at {endpoint}.")


def _close(trial: TrialCluster) -> None:
    jobs.cancel(trial.name, everything=True, reporter=trial.log)
    trial.launch(None)
    if trial.record.machines.get("ports"):
        raise StepFailedError("A launch without the port has left it open.")
    trial.log.announce("The port is closed.")
