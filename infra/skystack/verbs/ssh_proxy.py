"""The ProxyCommand with which plain `ssh`, `scp` and `rsync` reach a node that has no SSH server, such as a pod.

It is that server, for one connection, on this machine. It listens nowhere, and runs each command through the node's
transport with the caller's own rights. So there is nobody to authenticate, and no host key to remember.
"""

import asyncio
import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
import termios
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO, Any

import asyncssh

from skystack.clusters import connect, lookup
from skystack.errors import SkystackError
from skystack.remote import bundle
from skystack.remote.transport import Transport
from skystack.remote.tunnel import Tunnel
from skystack.system import confinement, home
from skystack.system.reporting import SILENT
from skystack_agent.wire import BATCH

# Gives a program the terminal that is its standard input. A function between fork and exec is unsafe beside threads.
ON_TERMINAL = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"
# ssh says that its output is closed only to a server of this name.
VERSION = "OpenSSH_compatible_skystack"
OWN_HOSTS = ("localhost", "127.0.0.1", "::1")


class _Session(asyncssh.SSHServerSession[bytes]):
    """One login, command or SFTP server. Its pipes block, so threads move the bytes."""

    def __init__(self, transport: Transport) -> None:
        self._transport, self._loop = transport, asyncio.get_running_loop()
        self._input: asyncio.Queue[bytes] = asyncio.Queue()
        self._may_write = asyncio.Event()
        self._may_write.set()
        self._terminal: IO[bytes] | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def connection_made(self, chan: asyncssh.SSHServerChannel[bytes]) -> None:
        self._channel = chan
        # Sent when nobody reads ssh's output any more, as in `ssh dev yes | head`. AsyncSSH has no hook for it.
        vars(chan)["_process_eow_at_openssh_dot_com_request"] = lambda _: self._hang_up()

    def shell_requested(self) -> bool:
        return True

    def exec_requested(self, command: str) -> bool:
        return True

    def subsystem_requested(self, subsystem: str) -> bool:
        return subsystem == "sftp"

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        if self._terminal:
            fcntl.ioctl(self._terminal, termios.TIOCSWINSZ, struct.pack("4H", height, width, pixwidth, pixheight))

    def data_received(self, data: bytes, datatype: int | None) -> None:
        self._input.put_nowait(data)
        if self._input.qsize() > 64:
            self._channel.pause_reading()

    def eof_received(self) -> bool:
        self._input.put_nowait(b"")
        return True

    def pause_writing(self) -> None:
        self._may_write.clear()

    def resume_writing(self) -> None:
        self._may_write.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._input.put_nowait(b"")
        self._may_write.set()
        self._hang_up()

    def _hang_up(self) -> bool:
        if self._process and self._process.poll() is None:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGHUP)
        return True

    def session_started(self) -> None:
        try:
            self._process = process = self._start()
        except (SkystackError, OSError) as error:
            self._channel.write_stderr(f"{error}\n".encode())
            self._channel.exit(255)
            return
        threading.Thread(target=self._feed, args=[self._terminal or process.stdin], daemon=True).start()
        threading.Thread(target=self._follow, args=[process], daemon=True).start()

    def _start(self) -> subprocess.Popen[bytes]:
        if self._channel.get_subsystem():
            return self._transport.start_python(["-I", "-S", bundle.PATH, "sftp"], sys.stderr.buffer)
        command, pipe = self._channel.get_command(), subprocess.PIPE
        if (kind := self._channel.get_terminal_type()) is None:
            words = _without_escapes(self._transport.shell(command or "exec bash"))
            return subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
        words = [sys.executable, "-I", "-S", "-c", ON_TERMINAL]
        words += _without_escapes(self._transport.shell_on_terminal(command or ""))
        own_end, other_end = os.openpty()
        with open(other_end, "rb") as terminal:
            self._terminal = open(own_end, "wb")  # noqa: SIM115
            self.terminal_size_changed(*self._channel.get_terminal_size())
            return subprocess.Popen(words, stdin=terminal, env=os.environ | {"TERM": kind.partition("\0")[0]})

    def _feed(self, pipe: IO[bytes]) -> None:
        async def take() -> bytes:
            if self._input.empty():
                self._channel.resume_reading()
            return await self._input.get()

        with suppress(OSError, ValueError), ExitStack() as closing:
            if not self._terminal:
                closing.enter_context(pipe)
            while data := asyncio.run_coroutine_threadsafe(take(), self._loop).result():
                pipe.write(data)
                pipe.flush()

    def _follow(self, process: subprocess.Popen[bytes]) -> None:
        errors = threading.Thread(target=self._pass_on, args=[process.stderr, self._channel.write_stderr], daemon=True)
        errors.start()
        self._pass_on(self._terminal or process.stdout, self._channel.write)
        errors.join()
        code = process.wait()
        self._loop.call_soon_threadsafe(self._channel.exit, code if code >= 0 else 128 - code)

    def _pass_on(self, pipe: IO[bytes] | None, write: Callable[[bytes], None]) -> None:
        async def give(data: bytes) -> None:
            await self._may_write.wait()
            write(data)

        # A terminal ends with an error, and so does a channel that the client has closed.
        with suppress(OSError):
            while pipe and (data := os.read(pipe.fileno(), BATCH)):
                asyncio.run_coroutine_threadsafe(give(data), self._loop).result()
        if pipe and not self._terminal:
            pipe.close()


def _without_escapes(words: list[str]) -> list[str]:
    """Switches ssh's own command line off. With it, whoever types could forward ports of the machine that runs it.

    The API server's people also get nothing that its SSH config forwards: no agent, display, ticket or port.
    """
    flags = ["-e", "none", *(["-axk", "-oClearAllForwardings=yes"] if confinement.is_confined() else [])]
    return ["ssh", *flags, *words[1:]] if words[0] == "ssh" else words


class _Server(asyncssh.SSHServer):
    def __init__(self, sessions: lookup.RankSessions, transport: Transport) -> None:
        self._sessions, self._transport = sessions, transport
        self._tunnels: dict[int, Tunnel] = {}

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn

    def begin_auth(self, username: str) -> bool:
        return False

    def session_requested(self) -> _Session:
        return _Session(self._transport)

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> Any:
        """Serves `ssh -L` and `-D`, as editors use them, for the node's own ports."""
        if dest_host not in OWN_HOSTS:
            return False
        if dest_port not in self._tunnels:
            try:
                self._tunnels[dest_port] = Tunnel(self._sessions.open, [(0, dest_port)])
            except SkystackError:
                return False
        host, port = self._tunnels[dest_port].addresses[dest_port].split(":")
        return self._connection.forward_connection(host, int(port))


async def _serve(near: socket.socket, server: Callable[[], _Server]) -> None:
    options: Mapping[str, Any] = {
        "encoding": None,
        "line_editor": False,
        "agent_forwarding": False,
        "gss_host": None,
        "server_version": VERSION,
    }
    key = asyncssh.generate_private_key("ssh-ed25519")
    with suppress(asyncssh.Error, OSError):
        connection = await asyncssh.run_server(
            near, config=None, server_factory=server, server_host_keys=[key], **options
        )
        await connection.wait_closed()


def serve(near: socket.socket, sessions: lookup.RankSessions, transport: Transport) -> None:
    """Serves the one SSH connection on this socket, until it closes."""
    asyncio.run(_serve(near, partial(_Server, sessions, transport)))


def main(cluster: str, rank: int) -> None:
    """Hands ssh a socket, as ProxyUseFdpass asks, and serves that from a child, since ssh waits for this process."""
    home.act_locally()
    try:
        with lookup.RankSessions(cluster, rank, SILENT) as sessions:
            transport = connect.transport_to(sessions.record.cluster, sessions.record.nodes[rank], SILENT)
    except SkystackError as error:
        sys.exit(str(error))
    near, far = socket.socketpair()
    if os.fork():
        socket.send_fds(socket.socket(fileno=1), [b"\0"], [far.fileno()])
        os._exit(0)
    far.close()
    # Ctrl-C is for ssh. Whoever reads ssh's errors must not wait for this process or its children.
    os.setsid()
    # Under `nohup`, the node's commands would inherit that these are ignored, and outlive their connection.
    for number in signal.SIGHUP, signal.SIGQUIT:
        signal.signal(number, signal.SIG_DFL)
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    serve(near, sessions, transport)
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
