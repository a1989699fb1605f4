"""Asking hosts. The agent's code goes along with each request and runs from memory, so asking leaves no trace."""

import json
import subprocess
import tempfile
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from skystack.clouds.ssh.pools import Host
from skystack.clouds.ssh.transport import HostTransport
from skystack.errors import CloudError
from skystack.remote import bundle
from skystack_agent.host.pool_host import ANSWER

# Seconds. Removing a large folder takes long, and a dead connection ends by itself well before.
PATIENCE = {"release": 1800}
# How long the slower hosts are waited for when their answer is not needed.
COURTESY = 3
KEY_CHANGED = "its host key has changed. If you expect that, remove the old one with `ssh-keygen -R`"


def call(host: Host, request: str, **arguments: object) -> Any:
    """Raises CloudError. The request may have been carried out all the same."""
    program, data = bundle.from_memory("host.pool_host", {"do": request, **arguments})
    with tempfile.TemporaryFile() as errors, HostTransport(host).start_python(program, errors) as process:
        try:
            output = process.communicate(data, timeout=PATIENCE.get(request, 90))[0]
        except subprocess.TimeoutExpired:
            process.kill()
            raise CloudError(f"Host {host.name} did not answer in time.") from None
        errors.seek(0)
        said = errors.read().decode(errors="replace").strip()
    _, found, answer = output.decode(errors="replace").partition("\n" + ANSWER)
    if not found:
        cause = KEY_CHANGED if "IDENTIFICATION HAS CHANGED" in said else said.rpartition("\n")[2].rstrip(".")
        raise CloudError(f"Host {host.name} does not answer: {cause or 'the connection was lost'}.")
    message = json.loads(answer.partition("\n")[0])
    if "error" in message:
        raise CloudError(f"Host {host.name}: {message['error']}.")
    return message["result"]


def call_all(hosts: Iterable[Host], request: str, **arguments: object) -> dict[Host, "Future[Any]"]:
    """All at once, in threads that do not hold up the exit for a host that is dead."""

    def ask(host: Host, future: "Future[Any]") -> None:
        try:
            future.set_result(call(host, request, **arguments))
        except Exception as error:
            future.set_exception(error)

    futures: dict[Host, Future[Any]] = {host: Future() for host in hosts}
    for pair in futures.items():
        threading.Thread(target=ask, args=pair, daemon=True).start()
    return futures
