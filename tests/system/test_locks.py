"""The files in `locks/`, after their holders have been killed."""

import fcntl
import os
import subprocess
import sys
from threading import Timer

from skystack.engine import command, locks
from skystack.system import home
from skystack.system.reporting import SILENT

HOLD_AND_DIE = """
import contextlib, os, sys
from skystack.engine import locks
from skystack.system.reporting import SILENT
with contextlib.ExitStack() as held:
    for name in sys.argv[1:]:
        held.enter_context(locks.hold(name, "the victim", SILENT))
    os.kill(os.getpid(), 9)
"""


def abandon(*names):
    assert subprocess.run([sys.executable, "-c", HOLD_AND_DIE, *names]).returncode == -9
    assert lock_files() == sorted(names)


def lock_files():
    return sorted(os.listdir(home.folder("locks")))


def test_the_next_command_removes_the_files_of_killed_holders_and_no_others():
    abandon("+follower-1", "+controller", "+code", "+cleanup", "job-1+worker", "job-1+accept", "never-made")
    with locks.hold("busy", "launch", SILENT):
        with locks.hold("dev", "stop", SILENT):
            pass
        assert lock_files() == ["busy"]
    assert lock_files() == []


def test_a_clusters_file_stays_while_the_killed_commands_engine_lives():
    abandon("dev")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={command.RUN_VARIABLE: command._run_id("dev")}):
        with locks.hold("other", "stop", SILENT):
            pass
        with locks.hold("dev", "launch", SILENT) as was_abandoned:
            assert was_abandoned


def test_a_look_at_an_abandoned_file_is_not_taken_for_its_dead_holder():
    abandon("+controller")
    with open(home.folder("locks") / "+controller") as looking:
        fcntl.flock(looking, fcntl.LOCK_SH)
        Timer(0.1, looking.close).start()
        with locks.hold("+controller", "the controller", SILENT, waits=False):
            assert locks.holder_of("+controller") == f"the controller (pid {os.getpid()})"
