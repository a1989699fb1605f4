"""Serves a client's calls on a controller's cluster, with one line of JSON each way.

A call names a function by its import path, and its arguments and result are JSON. The client has a shell here anyway.
"""

import json
import os
import pkgutil
import subprocess
import sys
import threading

from skystack.clouds import registry
from skystack.clouds.model import Placement
from skystack.clusters import ownership
from skystack.errors import SkystackError
from skystack.supervisor import daemon, startup

ANSWER_PREFIX = "skystack-answer "
# Raise it when a called function moves or changes. A client and a controller's cluster are upgraded at different times.
PROTOCOL = 2
# Runs the supervisor until it has no work. Nodes keep this line in their queue and their autostop, so it never changes.
SUPERVISE = f"until ~/{ownership.CONTROLLER_RUN} -m skystack.managed.controller; do sleep 5; done"
# Seconds that a client has to start the supervisor, after it has given it work.
CLIENT_TIMEOUT = 150


def protocol() -> int:
    return PROTOCOL


def account(cloud: str, placement: list[str | None]) -> str:
    return registry.load(cloud).account(Placement(*placement))


def needs_supervisor() -> bool:
    return not startup.is_running() and bool(daemon.has_work())


def start_supervisor() -> None:
    """Starts the supervisor outside the node's queue. The hook of the node's autostop waits for this one too."""
    if needs_supervisor():
        with open(startup.log_file(), "ab") as log:
            command = ["sh", "-c", f"({SUPERVISE}) &"]
            subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)


def main() -> None:
    """The first line of input has variables to set, and each further line is a call."""
    os.environ.update(json.loads(sys.stdin.readline()))
    # The client may go at any moment, and a laptop that is closed does not say so. This process waits for the timer.
    fallback: threading.Timer | None = None
    for line in sys.stdin:
        if not line.endswith("\n"):
            break
        function, arguments = json.loads(line)
        try:
            answer = {"result": pkgutil.resolve_name(function)(*arguments)}
        except (SkystackError, OSError) as error:
            answer = {"error": str(error), "kind": type(error).__name__}
        if needs_supervisor():
            if not fallback:
                fallback = threading.Timer(CLIENT_TIMEOUT, start_supervisor)
                fallback.start()
        elif fallback:
            fallback.cancel()
            fallback = None
        print(ANSWER_PREFIX + json.dumps(answer), flush=True)
