"""Stands for a Python program that runs in a fork of a preloaded interpreter. See preload.py.

Its arguments are the server's socket, and then those that Python would get. It imports only what is built in.
"""

import _signal
import _socket
import marshal
import os
import sys


def conditions(environment):
    """Returns what a running interpreter cannot take over from another process."""
    settings = {name: value for name, value in environment.items() if name.startswith(("PYTHON", "LANG", "LC_", "TZ"))}
    # The test cloud's folder only adds modules.
    if settings.get("PYTHONPATH") == os.path.join(os.path.dirname(__file__), "plugins"):
        del settings["PYTHONPATH"]
    with open("/proc/self/status") as status:
        rights = [line for line in status if line.startswith(("Uid", "Cap", "Umask", "Cpus_allowed:"))]
    return settings, rights, os.readlink("/proc/self/ns/mnt")


def main(address, *arguments):
    server = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    server.connect(address)
    lifeline, _ = os.pipe()
    files = [0, 1, 2, os.open(".", os.O_PATH), os.open("/proc/self/ns/net", os.O_RDONLY), lifeline]
    request = marshal.dumps((conditions(os.environ), dict(os.environ), arguments, os.getpid()))
    numbers = b"".join(file.to_bytes(4, sys.byteorder) for file in files)
    server.sendmsg([request], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)])
    if not (pid := int(server.recv(16))):
        os.execv(sys.executable, [sys.executable, *arguments])

    def forward(number, _):
        try:  # noqa: SIM105
            os.kill(pid, number)
        except ProcessLookupError:
            pass

    for number in _signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP:
        _signal.signal(number, forward)
    if (code := int(server.recv(16))) < 0:
        if -code != _signal.SIGKILL:
            _signal.signal(-code, _signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


if __name__ == "__main__":
    main(*sys.argv[1:])
