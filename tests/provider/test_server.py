"""The plugin as a process: started and closed as the CLI does it, from a terminal."""

import os
import pty
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

# The CLI leads a terminal's session. It gives a plugin a process group, and a pipe that it never writes to.
ENGINE = """
import fcntl, subprocess, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY)
plugin = subprocess.Popen([*sys.argv[1:], "127.0.0.1:9"], stdin=subprocess.PIPE, process_group=0)
print("pid", plugin.pid, file=sys.stderr, flush=True)
print("exit", plugin.wait(), file=sys.stderr, flush=True)
"""
# What a cloud's SDK or a credential helper may do inside a handler.
PROBE = """
import getpass, os, signal, subprocess, sys

def probe(*_):
    from grpc._cython import cygrpc
    try:
        asked = getpass.getpass(stream=open(os.devnull, "w"))
    except EOFError:
        asked = "no-answer"
    child = subprocess.run(["sh", "-c", "read -r a || (read -r a </dev/tty) 2>/dev/null || echo no-answer"],
                           stdout=subprocess.PIPE, text=True)
    print(asked, child.stdout.strip(), cygrpc.is_fork_support_enabled(), flush=True)

if "127.0.0.1:9" in sys.orig_argv and "-c" not in sys.orig_argv:
    signal.signal(signal.SIGUSR1, probe)
"""
ENTRY_POINTS = {
    "a project's": [sys.executable, "-P", "-m", "skystack.provider"],
    "the installed": [str(Path(sys.executable).with_name("pulumi-resource-skystack"))],
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_the_plugin_cannot_wait_at_a_prompt_has_no_fork_handlers_and_leaves_on_sigint(entry_point, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(PROBE)
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", ENGINE, *ENTRY_POINTS[entry_point]],
        env={**os.environ, "PYTHONPATH": str(tmp_path), "PYTHONWARNINGS": "ignore", "GRPC_ENABLE_FORK_SUPPORT": "1"},
        stdin=terminal,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as engine:
        plugin = int(engine.stderr.readline().removeprefix("pid"))
        try:
            assert engine.stdout.readline().strip().isdigit()
            os.kill(plugin, signal.SIGUSR1)
            assert select.select([engine.stdout], [], [], 20)[0], "it waits at a prompt"
            assert engine.stdout.readline().split() == ["no-answer", "no-answer", "False"]
            os.killpg(plugin, signal.SIGINT)
            assert engine.communicate(timeout=20)[1] == "exit 0\n"
        finally:
            if engine.poll() is None:
                os.killpg(plugin, signal.SIGKILL)
            os.close(screen)
            os.close(terminal)
