"""Creates the container that a task asks for. Until a new one runs, the old one stays as it is."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Callable

from skystack_agent import scripts
from skystack_agent.buckets import operations
from skystack_agent.containers import docker, state
from skystack_agent.containers.docker import Docker
from skystack_agent.containers.state import HOST_HOME, HOST_ROOT, TOOLS, Container
from skystack_agent.database import PENDING, Database
from skystack_agent.errors import BAD_TASK, FAILED, IMAGE_LACKS_BASH, NEEDS_USER, PRIVATE_MOUNT, WRONG_CPU, AgentError
from skystack_agent.host import volumes
from skystack_agent.multinode import peers
from skystack_agent.node import STATE, Node, remove_file
from skystack_agent.tools.install import write_program

# AMD's GPUs, and InfiniBand or EFA.
DEVICES = ("/dev/kfd", "/dev/dri", "/dev/infiniband")
# Lets a task make FUSE mounts of its own. It is as good as root on the host, so nobody's own machine gets it unasked.
FOR_FUSE = ("--cap-add=SYS_ADMIN", "--security-opt=apparmor=unconfined")

PRINT_HOME = 'printf "\\n%s\\n" "$HOME"'
# Docker's init is the first process, and ends with this one.
IDLE = 'trap exit TERM; while :; do sleep 86400 & wait "$!"; done'
# The name under which Docker looks for a login to its own registry.
HUB = {"docker.io": "https://index.docker.io/v1/"}
PULL_ADVICE = {
    "no space left": "Give the task a larger disk_size",
    "no matching manifest": "The image is not built for this machine's CPU",
    "manifest unknown": "Check the image's name and tag",
    "denied|unauthorized|authoriz|no basic auth": (
        "Check the image's name, and the login in SKYPILOT_DOCKER_USERNAME, _PASSWORD and _SERVER"
    ),
}
PULL_ERROR_CODES = {
    "manifest unknown|no matching manifest|not found|invalid reference|no space left": BAD_TASK,
    "denied|unauthorized|no basic auth": NEEDS_USER,
}

Say = Callable[[str], None]


def set_container(node: Node, db: Database, spec: dict[str, Any] | None, step: Say) -> list[str]:
    """Creates, keeps or removes the node's container. Returns warnings.

    `spec` has image, named, options, needs_gpus, registry, login and identity.
    """
    old = state.current(node)
    warnings: list[str] = []
    # A task without the login must not lead to Docker Hub's image of the same name.
    if spec and old and not spec["login"] and spec["image"] == old.named != old.image:
        spec = {**spec, "image": old.image}
    new = _ensure_running(node, db, spec, old, step, warnings.append) if spec else None
    if (old and old.name) == (new and new.name):
        state.record(node, new)
        _write_tools(node, new)
        return warnings
    try:
        with db.transaction():
            _refuse_if_busy(db)
            db.set_fact("marker", None)
    except AgentError:
        if new:
            new.docker("stop", new.name)
        raise
    if not (old and new):
        # With a container, buckets are mounted elsewhere and for other users.
        operations.release(node, db, keep=())
    state.record(node, new)
    _write_tools(node, new)
    engine, names = state.list_all(node)
    for name in set(names) - {one.name for one in (old, new) if one}:
        engine("rm", "--force", "--volumes", name)
    if not (old and old.name in names):
        return warnings
    if not new:
        # Scripts run as the node's user from now on.
        state.restore_ownership(node, old)
    engine("stop", old.name)
    copy = f"docker cp {old.name}:PATH ."
    stopped = f"the container of {old.image} was stopped. Until the next change, `{copy}` there saves its files"
    return [*warnings, stopped]


def _refuse_if_busy(db: Database) -> None:
    # Jobs that wait for a failed setup have nothing to lose.
    may_start = peers.may_start_jobs(db)
    if any(not job.is_setup and (job.status != PENDING or may_start) for job in db.live_jobs()):
        raise AgentError("the container cannot change while a job is unfinished. Wait for it, or cancel it")


def _ensure_running(
    node: Node, db: Database, spec: dict[str, Any], old: Container | None, step: Say, warn: Say
) -> Container:
    image, options = spec["image"], spec["options"]
    digest = hashlib.sha256(ascii((image, options)).encode()).hexdigest()[:8]
    name = f"skystack-{state.node_label(node)}-{digest}"
    if not (old and old.name == name):
        _refuse_if_busy(db)
    has_gpus = bool(db.fact("capacity")["devices"])
    engine = docker.ensure_installed(node, has_gpus and spec["needs_gpus"], step)
    state.record_engine(node, engine)
    usual = _usual_options(node, options, has_gpus and bool(shutil.which(docker.GPU_HOOK)))
    fit, names, unfit = " ".join(usual), state.list_all(node)[1], name + "-unfit"
    is_made = name in names
    # A container's devices are fixed, and one on a cloned disk may have been made on another kind of machine.
    if is_made and not (old and old.name == name) and _label(engine, name, "fit") != fit:
        engine("rename", name, unfit)
        is_made, names = False, [unfit]
    if not is_made:
        if unfit not in names:
            _fetch_image(node, engine, spec, step, warn)
        step(f"Starting a container of {image}")
    try:
        if not is_made:
            if unfit in names:
                source, home = engine("commit", unfit, timeout=7200).split()[-1], _label(engine, unfit, "home")
            else:
                source, home = image, _home_in(node, engine, image, options)
            _create(node, Container(engine, name, source, home), [*usual, *options, f"--label=skystack-fit={fit}"])
        container = Container(engine, name, image, _label(engine, name, "home"), spec["named"])
        container.start()
        container.bash(":")
    except AgentError as error:
        if not is_made:
            with suppress(AgentError):
                engine("rm", "--force", "--volumes", name)
        raise _start_error(image, error) from None
    return container


def _label(engine: Docker, name: str, key: str) -> str:
    return engine("inspect", f'--format={{{{index .Config.Labels "skystack-{key}"}}}}', name)


def _fetch_image(node: Node, engine: Docker, spec: dict[str, Any], step: Say, warn: Say) -> None:
    """Pulls the image, since its tag may have moved, unless it was built on the host."""
    try:
        (present,) = json.loads(engine("image", "inspect", "--", spec["image"]))
    except AgentError:
        present = None
    # containerd's store gives every image a digest, and only a recent Docker says where one came from.
    origin = (present or {}).get("Identity") or {}
    if present and (not present.get("RepoDigests") or (origin.get("Build") and not origin.get("Pull"))):
        return
    try:
        _pull(node, engine, spec, step)
    except AgentError as error:
        if not present:
            raise
        warn(f"the host's own copy is used, since {error}")


def _pull(node: Node, engine: Docker, spec: dict[str, Any], step: Say) -> None:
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
        failure = _follow([*engine.words, "--config", folder, "pull", "--", image], f"Pulling {image}", step)
    if failure:
        raise pull_error(image, failure, identity_note)


def pull_error(image: str, failure: str, identity_note: str) -> AgentError:
    advice = next((text for words, text in PULL_ADVICE.items() if re.search(words, failure, re.I)), "")
    code = next((code for words, code in PULL_ERROR_CODES.items() if re.search(words, failure)), FAILED)
    # The permissions of a node's own identity take a while to reach the registry.
    if code == NEEDS_USER and identity_note:
        code = FAILED
    sentences = f"the image {image} could not be pulled: {failure}", identity_note or advice
    return AgentError(". ".join(filter(None, sentences)), code)


def _follow(command: list[str], title: str, step: Say) -> str | None:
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
    return (docker.cause_in("\n".join(others)) or f"exit code {run.returncode}") if run.returncode else None


def _login_by_identity(program: dict[str, Any]) -> tuple[str | None, str | None]:
    """Returns USERNAME:PASSWORD from the node's cloud identity, and why there is none."""
    command = [sys.executable, "-I", "-S", "-c", program["source"], "login", json.dumps(program["argument"])]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd="/")
    if done.returncode:
        return None, "gave no login: " + done.stderr.strip().rpartition("\n")[2]
    return done.stdout.strip(), None


def _usual_options(node: Node, given: Sequence[str], gives_gpus: bool) -> list[str]:
    """Returns the default options, without those that Docker would not let the task's own override."""
    named = {word.partition("=")[0] for word in given}
    options = ["--ulimit=memlock=-1", "--cap-add=IPC_LOCK", "--cap-add=SYS_PTRACE"]
    options += [] if named & {"--net", "--network"} else ["--network=host"]
    options += [] if "--shm-size" in named else ["--ipc=host"]
    options += ["--gpus=all"] if gives_gpus and "--gpus" not in named else []
    options += FOR_FUSE if node.is_dedicated else ()
    devices = [*DEVICES, "/dev/fuse"] if node.is_dedicated else DEVICES
    return [*options, *(f"--device={path}" for path in devices if os.path.exists(path))]


def _home_in(node: Node, engine: Docker, image: str, options: list[str]) -> str:
    label = f"--label={state.LABEL}={state.node_label(node)}"
    # The workdir's place must be known when the container is made, and only a process of the image can tell it.
    probe = ["run", "--rm", label, "--network=none", "--cap-drop=ALL", "--env=BASH_ENV=", "--entrypoint=bash"]
    platform = [
        word for n, word in enumerate(options) if word.startswith("--platform") or options[n - 1] == "--platform"
    ]
    home = engine(*probe, *platform, image, "-c", PRINT_HOME).rpartition("\n")[2].rstrip("/")
    return home if home.startswith("/") and home != "/nonexistent" else "/root"


def _create(node: Node, container: Container, options: list[str]) -> None:
    shared = {node.home: HOST_HOME, node.container_root: HOST_ROOT}
    # A volume that is a folder of this machine is a link to that.
    shared.update((folder, folder) for folder in volumes.folders(node))
    for source, target in {**shared, node.workdir: container.workdir}.items():
        os.makedirs(source, exist_ok=True)
        # `rslave` lets in what is mounted there later, such as buckets. The fields are a line of CSV.
        fields = "type=bind", f"source={source}", f"target={target}", "bind-propagation=rslave"
        options.append("--mount=" + ",".join('"' + field.replace('"', '""') + '"' for field in fields))
    labels = f"--label={state.LABEL}={state.node_label(node)}", f"--label=skystack-home={container.home}"
    ours = [f"--name={container.name}", *labels, "--init", "--user=0", "--entrypoint=bash"]
    container.docker("create", "--no-healthcheck", *options, *ours, container.image, "-c", IDLE)


def _start_error(image: str, error: AgentError) -> AgentError:
    if error.code == IMAGE_LACKS_BASH:
        advice = "Add it, or choose another image"
        return AgentError(f"the image {image} has no bash on its PATH, which setup and run need. {advice}", BAD_TASK)
    if error.code == WRONG_CPU:
        return AgentError(f"the image {image} is not built for this machine's CPU ({os.uname().machine})", BAD_TASK)
    advice = ". Run `sudo mount --make-rshared /` on the host" if error.code == PRIVATE_MOUNT else ""
    return AgentError(f"no container of {image} could be started: {error}{advice}", error.code)


def _write_tools(node: Node, container: Container | None) -> None:
    if not container:
        remove_file(node.container_entry)
        return
    tools = os.path.join(node.state, state.TOOLS_FOLDER)
    for name, text in state.tool_files().items():
        write_program(os.path.join(tools, name), text)
    program, (*entry, name) = (
        shlex.join(container.docker.words),
        container.entry("--interactive", f"--workdir={container.home}"),
    )
    gang = f'"--env={peers.GANG_VARIABLE}=${{{peers.GANG_VARIABLE}-}}"'
    write_program(
        node.container_entry,
        f"#!/bin/sh\n{program} start {name} >/dev/null || exit\n"
        f"[ -t 0 ] && terminal='--tty --env=TERM=xterm-256color' || terminal=\n"
        f'exec {program} {shlex.join(entry)} $terminal {gang} {name} bash {TOOLS}/login "$@"\n',
    )


def link_mounts(node: Node, destinations: Sequence[str]) -> list[str]:
    """Shows each destination to the container. Returns the new names of its own files that were in the way."""
    if not (container := state.current(node)):
        return []
    # The agent's own links and settings name its folder by the host's path, and its templates by `~`.
    inner_state = f"{HOST_HOME}/{STATE}"
    words = [inner_state, node.state, "cover", inner_state, container.locate(f"~/{STATE}"), "cover"]
    templates = ["~/sky_templates"] if os.path.isdir(node.locate("~/sky_templates")) else []
    volumes.mount_all(node)
    volume_paths = {entry["path"] for entry in volumes.read(node)}
    for destination in sorted({*destinations, *templates, *volume_paths}):
        source = HOST_HOME + destination[1:] if destination.startswith("~") else HOST_ROOT + destination
        words += [
            source,
            container.locate(destination),
            "cover" if destination in volume_paths or os.path.ismount(node.locate(destination)) else "merge",
        ]
    try:
        container.start()
        return container.bash(scripts.read("container/link_mounts"), "link", *words).splitlines()
    except AgentError as error:
        raise AgentError(f"a mount cannot be put into the container: {error}", error.code) from None
