"""Pulls an image, with a login that lasts for this one pull."""

from __future__ import annotations

import base64
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from skystack_agent.containers.docker import Docker, cause_in
from skystack_agent.errors import BAD_TASK, FAILED, NEEDS_USER, AgentError
from skystack_agent.node import Node

# The name under which Docker looks for a login to its own registry.
HUB = {"docker.io": "https://index.docker.io/v1/"}
ADVICE = {
    "no space left": "Give the task a larger disk_size",
    "no matching manifest": "The image is not built for this machine's CPU",
    "manifest unknown": "Check the image's name and tag",
    "denied|unauthorized|authoriz|no basic auth": (
        "Check the image's name, and the login in SKYPILOT_DOCKER_USERNAME, _PASSWORD and _SERVER"
    ),
}
ERROR_CODES = {
    "manifest unknown|no matching manifest|not found|invalid reference|no space left": BAD_TASK,
    "denied|unauthorized|no basic auth": NEEDS_USER,
}


def pull(node: Node, docker: Docker, spec: dict[str, Any], step: Callable[[str], None]) -> None:
    image, login, identity_note = spec["image"], spec["login"], ""
    step(f"Pulling {image}")
    if not login and spec["identity"]:
        # The image may be public, so it is tried in any case.
        login, failure = _login_by_identity(spec["identity"])
        identity_note = f"The node's identity {failure or 'was used'}. {spec['identity']['advice']}"
    logins = {}
    if login:
        logins[HUB.get(spec["registry"], spec["registry"])] = {"auth": base64.b64encode(login.encode()).decode()}
    # The file has no name, and is in memory where it can be, so that no kill leaves the password behind.
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else node.state
    with tempfile.TemporaryFile("w", dir=memory) as file, tempfile.TemporaryDirectory(dir=node.state) as folder:
        json.dump({"auths": logins}, file)
        file.flush()
        os.symlink(f"/proc/{os.getpid()}/fd/{file.fileno()}", os.path.join(folder, "config.json"))
        failure = _follow([*docker.words, "--config", folder, "pull", "--", image], f"Pulling {image}", step)
    if failure:
        raise pull_error(image, failure, identity_note)


def pull_error(image: str, failure: str, identity_note: str) -> AgentError:
    """Turns what `docker pull` has printed into an error with advice and a code."""
    advice = next((text for words, text in ADVICE.items() if re.search(words, failure, re.I)), "")
    code = next((code for words, code in ERROR_CODES.items() if re.search(words, failure)), FAILED)
    # The permissions of a node's own identity take a while to reach the registry.
    if code == NEEDS_USER and identity_note:
        code = FAILED
    sentences = f"the image {image} could not be pulled: {failure}", identity_note or advice
    return AgentError(". ".join(filter(None, sentences)), code)


def _follow(command: list[str], title: str, step: Callable[[str], None]) -> str | None:
    """Runs `docker pull` and reports its progress. Returns why it failed, or None."""
    layers: dict[str, str] = {}
    others, shown = [], title
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:
        for line in (raw.decode(errors="replace").strip() for raw in run.stdout or ()):
            if layer := re.fullmatch("([0-9a-f]{12}): (.*)", line):
                layers[layer[1]] = layer[2]
                done = sum(state in ("Pull complete", "Already exists") for state in layers.values())
                if done and shown != (shown := f"{title}: {done} of {len(layers)} layers"):
                    step(shown)
            elif not re.match(r"\S+: Pulling from|Using default tag", line):
                others.append(line)
    return (cause_in("\n".join(others)) or f"exit code {run.returncode}") if run.returncode else None


def _login_by_identity(program: dict[str, Any]) -> tuple[str | None, str | None]:
    """Returns USERNAME:PASSWORD from the node's cloud identity, and why there is none."""
    command = [sys.executable, "-I", "-S", "-c", program["source"], "login", json.dumps(program["argument"])]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd="/")
    if done.returncode:
        return None, "gave no login: " + done.stderr.strip().rpartition("\n")[2]
    return done.stdout.strip(), None
