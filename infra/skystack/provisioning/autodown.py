"""`--down`: destroys a cluster once its jobs have ended, even if the command that asked is gone by then."""

import subprocess
import sys
import time
from typing import Self

from skystack.clouds import registry
from skystack.clouds.model import NodeState
from skystack.clusters import connect, health, index, lookup, shared_autostop
from skystack.clusters.record import DOWN, Record, Status
from skystack.compiler.codec import encode
from skystack.errors import CloudError, UnreachableError
from skystack.request_queue import hooks
from skystack.system import home
from skystack.system.reporting import SILENT, Reporter
from skystack.task.model import Autostop

# A line dismisses it. If the pipe closes without one, the command has detached or died, and it takes over.
WATCHER = 'read -r _ || exec "$0" -P -m skystack.provisioning.autodown "$1" "$2"'
CALLED_OFF = "autodown-called-off"
# Should this machine sleep or die first, the node does it by itself.
ON_THE_NODE = Autostop(5, down=True, wait_for="jobs")


def call_off(record: Record) -> None:
    if record.autodown:
        (home.folder("clusters", record.name) / CALLED_OFF).touch()
        index.update(record.cluster.id, autodown=False)


class Autodown:
    """Once armed, leaving the `with` block leads to the teardown: here, or in a process of its own."""

    def __init__(self, name: str, reporter: Reporter, *, is_wanted: bool, in_background: bool) -> None:
        self._name, self._reporter = name, reporter
        self._is_wanted, self._in_background = is_wanted, in_background
        self._watcher: subprocess.Popen[bytes] | None = None
        self._cluster_id = ""

    def __enter__(self) -> Self:
        return self

    def arm(self, cluster_id: str) -> None:
        """For this life of the cluster alone, which need not have begun. Another of the same name is safe."""
        if not self._is_wanted:
            return
        index.update(cluster_id, autodown=True)
        (home.cluster_folder(self._name) / CALLED_OFF).unlink(missing_ok=True)
        if cluster_id == self._cluster_id:
            return
        earlier, self._cluster_id = self._watcher, cluster_id
        with open(home.folder("clusters", self._name) / "autodown.log", "ab") as log:
            self._watcher = subprocess.Popen(
                ["/bin/sh", "-c", WATCHER, sys.executable, self._name, cluster_id],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        if earlier:
            earlier.communicate(b"\n")

    def __exit__(self, _: object, error: BaseException | None, traceback: object) -> None:
        if not self._watcher or not self._watcher.stdin:
            return
        with self._watcher.stdin:
            if isinstance(error, KeyboardInterrupt | BrokenPipeError) or (self._in_background and not error):
                if (record := index.get(self._name)) and record.cluster.id == self._cluster_id:
                    self._reporter.note(f"{self._name} will be destroyed in the background when its jobs have ended.")
                return
            try:
                finish(self._name, self._cluster_id, self._reporter)
            except Exception:
                self._watcher.communicate(b"\n")
                raise
            self._watcher.communicate(b"\n")


def finish(name: str, cluster_id: str, reporter: Reporter) -> None:
    from skystack.provisioning.teardown import tear_down

    while True:
        hooks.current().wait_for_queued_jobs(name, reporter)
        with lookup.locked(name, "launch --down", reporter):
            record = lookup.find(name, reporter)
            # A teammate may have had a hand in it.
            record = record and health.refreshed(shared_autostop.applied(record), thorough=True)
            # Somebody has destroyed it and made another, has stopped it to keep its disks, or has set an autostop.
            if record and (
                record.cluster.id != cluster_id or record.status is Status.STOPPED or _is_called_off(record)
            ):
                index.update(cluster_id, autodown=False)
                return
            if not record or not _is_busy(record, reporter):
                if tear_down(name, reporter, only=cluster_id):
                    reporter.note(f"{name} is gone (verified).")
                return
        reporter.step(f"Waiting for the jobs on {name} to end")
        try:
            with connect.open_agent(record.cluster, record.nodes[0], reporter) as agent:
                agent.wait_idle()
        except (UnreachableError, CloudError):
            time.sleep(1)


def _is_called_off(record: Record) -> bool:
    was_armed = record.autodown and "autostop" in registry.load(record.cluster.cloud).supported_fields
    return (home.cluster_folder(record.name) / CALLED_OFF).exists() or (
        was_armed and record.autostop != encode(ON_THE_NODE)
    )


def _is_busy(record: Record, reporter: Reporter) -> bool:
    if not record.nodes:
        return False
    try:
        with connect.open_agent(record.cluster, record.nodes[0], reporter) as agent:
            return not agent.is_idle()
    except (UnreachableError, CloudError):
        # A node that does not answer may be in the middle of a job, or of a stop that the next look will see.
        state = health.refreshed(record, thorough=False).nodes[0].state
        return state in (NodeState.RUNNING, *DOWN) or _is_called_off(shared_autostop.applied(record))


if __name__ == "__main__":
    finish(sys.argv[1], sys.argv[2], SILENT)
