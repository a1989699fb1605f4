"""How a task names a container's run options and its registry."""

import re
import shlex
from dataclasses import replace

from skystack.task.document import Value
from skystack.task.model import Task

LOGIN = USERNAME, PASSWORD, SERVER = "SKYPILOT_DOCKER_USERNAME", "SKYPILOT_DOCKER_PASSWORD", "SKYPILOT_DOCKER_SERVER"
HUB = "docker.io"
# Options that are refused, because skystack names, starts and keeps the container.
RESERVED = ("--name", "--entrypoint", "--rm", "--restart", "--user", "-u", "--detach", "-d")
# The options that take no value.
SWITCHES = (
    "--disable-content-trust", "--help", "--init", "--interactive", "--no-healthcheck", "--oom-kill-disable",
    "--privileged", "--publish-all", "--quiet", "--read-only", "--sig-proxy", "--tty", "--use-api-socket",
)  # fmt: skip


def run_options(value: Value) -> list[str]:
    """Reads the options for `docker run`. Each item is split into words as a shell would, but nothing is expanded."""
    words: list[str] = []
    awaits_value = False
    for item in value.one_or_more():
        try:
            found = shlex.split(item.text())
        except ValueError as error:
            item.fail(f"cannot be split into words: {str(error).lower()}.")
        for word in found:
            awaits_value = not awaits_value and _needs_value(word, item)
        words += found
    if awaits_value:
        value.fail(f"{words[-1]} needs a value.")
    return words


def _needs_value(word: str, item: Value) -> bool:
    """Checks an option, and returns whether the next word is its value. Docker takes a stray word for the image."""
    if not re.match("--?[a-zA-Z]", word):
        item.fail(f'expected an option of `docker run`, such as --shm-size=16g, and got "{word}".')
    name, rest = word.partition("=")[:2]
    if not word.startswith("--"):
        # Letters that take no value may lead another, as in -itv.
        letters = word[1:].lstrip("itPq")
        name, rest = "-" + letters[:1], letters[1:]
    if name in RESERVED:
        item.fail(f"{name} is not supported, since skystack starts the container and runs scripts in it.")
    return not (rest or name in ("-", *SWITCHES))


def with_password_secret(task: Task) -> Task:
    """Moves a registry's password to secrets. SkyPilot's tasks give it in envs, which are stored in the clear."""
    if not (password := task.envs.get(PASSWORD)):
        return task
    envs = {name: value for name, value in task.envs.items() if name != PASSWORD}
    return replace(task, envs=envs, secrets={**task.secrets, PASSWORD: password})


def registry_of(image: str) -> str | None:
    """Returns the registry in an image's name. By Docker's rule, the first part is one only if it looks like a host."""
    first, slash, _ = image.partition("/")
    return _canonical_host(first) if slash and (re.search("[.:]", first) or first == "localhost") else None


def login_server(text: str) -> str:
    """Returns the registry's host for a login's server, which may be written as a URL."""
    return _canonical_host(re.sub("^https?://|(/v[12])?/*$", "", text.strip()))


def _canonical_host(host: str) -> str:
    return HUB if host in ("index.docker.io", "registry-1.docker.io", "registry.hub.docker.com") else host
