"""Starts Python programs as forks of an interpreter that has done their imports. Those are half of what a test costs.

A small client takes the program's place: it lends the fork its streams, folder, network and environment, passes signals
on, and ends as the fork does. Where a fork would differ from a new interpreter, the client starts one after all.
"""

import atexit
import ctypes
import fcntl
import gc
import importlib
import marshal
import os
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

from support import preload_client

# What each kind of program imports, besides what they have in common.
IMPORTS = {
    "skystack": "rich.console rich.table",
    "real": "skystack.provider.server skystack.program.settings skystack.clouds.local.resources",
    "fake": "support.fake_pulumi.update support.fake_pulumi.cli skystack.provider.server skystack.program.settings",
}
COMMON = "yaml cryptography.hazmat.primitives.serialization importlib.metadata skystack.clouds.local.cloud"
# Every module of skystack's other packages is preloaded.
NOT_WHOLE = ("clouds", "program", "provider")
CLONE_NEWNET = 0x40000000
_servers = {}


@cache
def _folder(kind):
    return tempfile.TemporaryDirectory(prefix="skystack-tests-")


def _start_server(kind):
    """Starts a server that lasts as long as this process."""
    folder = Path(_folder(kind).name)
    (folder / "socket").unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener, open(folder / "log", "w") as log:
        listener.bind(f"{folder}/socket")
        listener.listen(64)
        tests = str(Path(__file__).parents[1])
        program = f"import sys; sys.path.append({tests!r}); from support import preload; preload.main(*sys.argv[1:])"
        _servers[kind] = subprocess.Popen(
            [sys.executable, "-P", "-c", program, kind, str(listener.fileno())],
            env={"LANG": "C.UTF-8", "HOME": str(folder), "GRPC_ENABLE_FORK_SUPPORT": "0"},
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=log,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )


def restart_dead_servers():
    """Keeps a test that has ended a server from failing all later ones, and says so."""
    for kind, server in list(_servers.items()):
        if server.poll() is not None:
            said = Path(_folder(kind).name, "log").read_text()
            warnings.warn(f"The preloaded {kind} server ended with {server.returncode}. {said}", stacklevel=1)
            _start_server(kind)


def python(kind):
    """Returns a command that takes Python's place for this kind of program."""
    if not hasattr(os, "pidfd_open"):
        return [sys.executable]
    if kind not in _servers:
        _start_server(kind)
    return [sys.executable, "-I", "-S", preload_client.__file__, f"{_folder(kind).name}/socket"]


def main(kind, listener):
    for name in *IMPORTS[kind].split(), *COMMON.split():
        importlib.import_module(name)
    for package in pkgutil.iter_modules(sys.modules["skystack"].__path__):
        if package.ispkg and package.name not in NOT_WHOLE:
            parent = importlib.import_module(f"skystack.{package.name}")
            for found in pkgutil.iter_modules(parent.__path__):
                if found.name != "__main__":
                    importlib.import_module(f".{found.name}", parent.__name__)
    # Each new node gets this, and it takes a tenth of a second to compile.
    sys.modules["skystack.remote.bundle"].build()
    gc.freeze()
    environment, arguments, client_pid, files = _serve(socket.socket(fileno=int(listener)))
    _take_over(environment, client_pid, files)
    _run(list(arguments))


def _serve(listener):
    """Returns only in a fork, with its request."""
    own_conditions, running = preload_client.conditions(os.environ), {}
    while sys.stdin not in (ready := select.select([sys.stdin, listener, *running], [], [])[0]):
        for pidfd in running.keys() & ready:
            pid, client = running.pop(pidfd)
            os.close(pidfd)
            with client:
                _answer(client, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        if listener not in ready:
            continue
        client, _ = listener.accept()
        message, files, *_ = socket.recv_fds(client, 1 << 18, 6)
        conditions, *request = marshal.loads(message) if message else [None]
        if conditions != own_conditions:
            with client:
                _answer(client, 0)
        elif pid := os.fork():
            running[os.pidfd_open(pid)] = pid, client
            _answer(client, pid)
        else:
            for inherited in listener, client, *(other for _, other in running.values()):
                inherited.close()
            for pidfd in running:
                os.close(pidfd)
            return *request, files
        for file in files:
            os.close(file)
    os._exit(0)


def _answer(client, number):
    with suppress(ConnectionError):
        client.send(str(number).encode())


def _take_over(environment, client_pid, files):
    *streams, folder, network, lifeline = files
    os.setsid()
    # When the client dies, and so closes this pipe, the kernel kills the fork at once.
    os.set_inheritable(lifeline, False)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([lifeline], [], [], 0)[0]:
        os._exit(1)
    if not os.path.samestat(os.stat(network), os.stat("/proc/self/ns/net")):
        assert ctypes.CDLL(None).setns(network, CLONE_NEWNET) == 0
    os.chdir(folder)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    for file in *streams, folder, network:
        os.close(file)
    sys.stdin, sys.stdout = open(0, closefd=False), open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = filter(None, [environment.get("PYTHONPATH")])
    # A plugin watches its parent, and a lock names the process that was started.
    os.getppid = lambda: int(Path(f"/proc/{client_pid}/stat").read_text().rpartition(")")[2].split()[1])
    sys.started_as_pid = client_pid


def _run(arguments):
    sys.argv = arguments[arguments[0] == "-P" :]
    code = 0
    try:
        if sys.argv[0] == "-m":
            del sys.argv[0]
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as ending:
        if not isinstance(code := ending.code or 0, int):
            raise
    # Taking the interpreter apart would copy every page that it shares with the server.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)
