"""One lock for each cluster on this machine. The kernel releases it when its holder dies.

Other things are locked here too, under names with a plus sign, which no cluster's name has.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from skystack.errors import LockedError
from skystack.system import home, tracing
from skystack.system.reporting import SILENT, Reporter

CLEANUP_LOCK = "+cleanup"


@contextmanager
def hold(cluster: str, verb: str, reporter: Reporter, *, waits: bool = True) -> Iterator[bool]:
    """Holds the cluster's lock, and yields whether its last holder died without releasing it."""
    path = home.folder("locks") / cluster
    with tracing.span("lock", f"wait for {cluster}"):
        descriptor = _acquire(str(path), cluster, reporter, waits)
    try:
        was_abandoned = bool(os.pread(descriptor, 1, 0))
        os.ftruncate(descriptor, 0)
        os.pwrite(descriptor, f"{verb} (pid {os.getpid()})".encode(), 0)
        yield was_abandoned
    finally:
        path.unlink(missing_ok=True)
        os.close(descriptor)
        if cluster != CLEANUP_LOCK:
            with suppress(OSError, LockedError):
                _remove_abandoned(path.parent)


def _remove_abandoned(folder: Path) -> None:
    """Removes the files that killed holders have left. Many of those names are never locked again."""
    if not (abandoned := [name for name in os.listdir(folder) if not holder_of(name)]):
        return
    from skystack.engine.command import has_run

    # If two processes removed a file at once, the second could remove the file of a new holder.
    with hold(CLEANUP_LOCK, "a cleanup", SILENT, waits=False):
        for name in abandoned:
            with suppress(FileNotFoundError, BlockingIOError), open(folder / name) as file:
                # A shared lock keeps new holders out, and `holder_of` does not mistake it for a holder's.
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                # While a killed command's engine lives on, the file tells the next holder to end it.
                is_needed = "+" not in name and has_run(name)
                if not is_needed and os.path.samestat(os.fstat(file.fileno()), os.stat(file.name)):
                    os.unlink(file.name)


def _acquire(path: str, cluster: str, reporter: Reporter, waits: bool) -> int:
    announced = ""
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A holder removes the file as it leaves, and a lock on a removed file excludes nobody.
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                return descriptor
        except BlockingIOError:
            # The file may name a dead holder, and be locked only by somebody who looks at it.
            holder = holder_of(cluster) and os.pread(descriptor, 200, 0).decode()
            if holder and not waits:
                os.close(descriptor)
                raise LockedError(f"{holder} is working on {cluster}.") from None
            if holder and holder != announced:
                reporter.step(f"Waiting for {holder}, which is working on {cluster}")
                announced = holder
        except FileNotFoundError:
            pass
        os.close(descriptor)
        time.sleep(0.03)


def holder_of(cluster: str) -> str | None:
    """Describes the command that has the lock, if any does. Never waits."""
    with suppress(FileNotFoundError), open(home.location() / "locks" / cluster) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read() or "another command"
    return None
