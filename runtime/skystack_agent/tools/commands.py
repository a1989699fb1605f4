"""`uv`, `conda` and `docker` as a script calls them: the image's own, or else installed on first use."""

from __future__ import annotations

import os
import re
import shutil
import signal
import sys
from collections.abc import Iterator

from skystack_agent import scripts
from skystack_agent.errors import AgentError
from skystack_agent.node import Node, remove_file
from skystack_agent.tools.install import download, run

INSTALLER_VARIABLE = "SKYSTACK_CONDA_INSTALLER"
MINIFORGE = "https://github.com/conda-forge/miniforge/releases/latest/download/Miniforge3-{0.sysname}-{0.machine}.sh"
NAMES_CONDA = re.compile(r"""(?m)^[^#\n]*(~|HOME}?"?|/home/[^/\s]+|/root)/miniconda3/(bin|condabin|etc)\b""")
INSTALLS_CONDA = re.compile(r"(?m)^[^#\n]*\s-[a-z]*p\s+\S*/miniconda3\b")
# The commands of `uv pip` that act on an environment.
TARGETED = ("install", "uninstall", "sync", "list", "show", "freeze", "tree", "check")


def provide(home: str, name: str, *given: str) -> None:
    node, arguments = Node(home, "", None), list(given)
    # A cancelled job must get to clear away half an install.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        if name == "conda-if-named":
            with open(arguments[0], errors="replace") as script:
                if names_conda(script.read()):
                    _install_conda(node)
        elif name == "conda-base":
            print(_conda_base(node))
        elif name == "docker":
            from skystack_agent.containers import docker
            from skystack_agent.host import hardware

            docker.install_for_scripts(
                node, bool(hardware.gpus()), lambda step: print(f"skystack: {step}", file=sys.stderr)
            )
        elif name == "conda":
            _exec(os.path.join(_conda_base(node), "bin", "conda"), arguments)
        else:
            _exec(uv(node, name), _with_target_python(node, arguments) if name == "uv" else arguments)
    except (AgentError, OSError) as error:
        sys.exit(f"skystack: {name.partition('-')[0]} is not available: {error}")


def names_conda(script: str) -> bool:
    return bool(NAMES_CONDA.search(script)) and not INSTALLS_CONDA.search(script)


def _exec(program: str, arguments: list[str]) -> None:
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [program, *arguments])


def _on_path(node: Node, name: str) -> Iterator[str]:
    """Yields each command of this name on PATH that is not a shim."""
    shims = [os.path.realpath(os.path.join(node.tools, folder)) for folder in ("first", "last", "named")]
    for folder in os.get_exec_path():
        found = shutil.which(name, path=folder)
        if found and os.path.dirname(os.path.realpath(found)) not in shims:
            yield found


def _conda_base(node: Node) -> str:
    for command in _on_path(node, "conda"):
        base = os.path.dirname(os.path.dirname(os.path.realpath(command)))
        if base != os.path.realpath(node.conda) and os.path.exists(os.path.join(base, "etc/profile.d/conda.sh")):
            return base
    _install_conda(node)
    return node.conda


def _install_conda(node: Node) -> None:
    # conda cannot be moved once it is installed, so a file beside it says that it is not whole.
    partial = os.path.join(node.tools, "conda.partial")
    with node.lock("conda"):
        if os.path.exists(partial):
            from skystack_agent.buckets import fuse

            inside = os.path.realpath(node.conda) + "/"
            if sys.platform == "linux" and any((row[2] + "/").startswith(inside) for row in fuse.mounts_of("self")):
                raise AgentError(
                    f"{node.conda} holds a broken conda, which cannot be removed while a bucket is mounted inside it"
                )
            shutil.rmtree(node.conda, ignore_errors=True)
        elif os.path.exists(os.path.join(node.conda, "bin", "conda")):
            return
        elif os.path.lexists(node.conda):
            raise AgentError(f"{node.conda} exists and holds no conda. Remove it")
        print(f"skystack: installing conda into {node.conda}", file=sys.stderr, flush=True)
        url = os.environ.get(INSTALLER_VARIABLE) or MINIFORGE.format(os.uname())
        open(partial, "w").close()
        try:
            with download(url, os.path.join(node.tools, "conda-installer.sh")) as installer:
                run("its installer", [scripts.bash(), installer, "-b", "-p", node.conda])
            if not os.path.exists(os.path.join(node.conda, "bin", "conda")):
                raise AgentError(f"{url} installed no conda")
        except BaseException as error:
            shutil.rmtree(node.conda, ignore_errors=True)
            if isinstance(error, AgentError):
                raise AgentError(f"{error}\nName another installer's URL in {INSTALLER_VARIABLE}.") from None
            raise
        remove_file(partial)


def uv(node: Node, name: str) -> str:
    folder = os.path.join(node.tools, "uv")
    if found := next(_on_path(node, name), None):
        return found
    with node.lock("uv"):
        if not os.path.exists(folder):
            print("skystack: installing uv", file=sys.stderr, flush=True)
            shutil.rmtree(folder + ".partial", ignore_errors=True)
            install = ["-m", "pip", "install", "--disable-pip-version-check", "--only-binary=:all:", "--target"]
            own = os.path.join(node.tools, "python", "bin", "python")
            python = own if os.path.exists(own) else _system_python(node) or sys.executable
            run("`pip install uv`", [python, *install, folder + ".partial", "uv"])
            os.rename(folder + ".partial", folder)
    return os.path.join(folder, "bin", name)


def _system_python(node: Node) -> str | None:
    """Returns the first Python on PATH that is in none of the user's virtual environments."""
    for python in _on_path(node, "python"):
        if python.startswith(node.tools) or not os.path.exists(os.path.dirname(python) + "/../pyvenv.cfg"):
            return python
    return None


def _with_target_python(node: Node, arguments: list[str]) -> list[str]:
    """Points `uv pip` at the node's Python. uv does not count it as the system's, and would install nowhere."""
    words = [word for word in arguments if not word.startswith("-")]
    is_aimed = "UV_PYTHON" in os.environ or any(re.match("-p|--python(=|$)", word) for word in arguments)
    if is_aimed or not (len(words) > 1 and words[0] == "pip" and words[1] in TARGETED):
        return arguments
    wants_system = "--system" in arguments or os.environ.get("UV_SYSTEM_PYTHON", "").lower() in ("1", "true")
    python = _system_python(node)
    if not python or (not wants_system and (os.environ.get("VIRTUAL_ENV") or _has_venv(os.getcwd()))):
        return arguments
    os.environ.pop("UV_SYSTEM_PYTHON", None)
    os.environ["UV_PYTHON"] = python
    return [word for word in arguments if word != "--system"]


def _has_venv(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, ".venv")) or (folder != "/" and _has_venv(os.path.dirname(folder)))
