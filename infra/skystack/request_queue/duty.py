"""Sees to it that a dispatcher runs while there are requests, and that there is never more than one."""

import fcntl
import os
import subprocess
import sys

from skystack.request_queue import store
from skystack.system import home

# The shell starts a killed dispatcher again. It is nobody's child, so a program that makes requests gets no zombie.
KEEPER = '(for _ in 1 2 3 4 5; do "$0" -P -m skystack.request_queue.dispatcher "$1" && exit; sleep 1; done) &'
# It serves every caller, so it gets nobody's credentials.
INHERITED = ("HOME", "PATH", "LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUTF8")


def take(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def ensure_dispatcher() -> str:
    """Returns the last words of the one before, if a new one had to be started.

    Call it after the request is stored. A dispatcher that is leaving looks once more when it has let go.
    """
    with open(store.folder() / "dispatcher.lock", "ab") as lock:
        if not take(lock.fileno()):
            return ""
        # A caller without standard input gets low numbers, which the child's own streams would replace.
        passed = fcntl.fcntl(lock, fcntl.F_DUPFD_CLOEXEC, 3)
        environment = {name: os.environ[name] for name in INHERITED if name in os.environ}
        try:
            with open(store.folder() / "dispatcher.log", "ab+") as log:
                log.seek(0)
                last_words = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                log.truncate(0)
                subprocess.run(
                    ["/bin/sh", "-c", KEEPER, sys.executable, str(passed)],
                    cwd="/",
                    env={**environment, "SKYSTACK_HOME": str(home.location())},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[passed],
                    start_new_session=True,
                    check=True,
                )
        finally:
            os.close(passed)
    return last_words
