"""What Pulumi Cloud does differently from a folder or a bucket: its lock, and its organisations."""

import hashlib
import json
import os
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from skystack.compiler.project import NAME
from skystack.engine import command, messages, scaffold, stack_lock
from skystack.engine.backend import Backend
from skystack.engine.command import Pulumi
from skystack.engine.stack_lock import Holder, Liveness, StackLocks
from skystack.errors import EngineError
from skystack.system import home

# How skystack signs its updates. Pulumi Cloud keeps that in a stack's history.
SIGNATURE = re.compile(r"skystack (.*)@(\S+) pid (\d+) home (\w+)")
# Stands for an update that made Pulumi refuse a command, although the list of stacks does not show it.
UNLISTED = Holder("unlisted", "unknown", "unknown", 0, "an unknown time")


def _json(pulumi: Pulumi, backend: Backend, arguments: Sequence[str]) -> list[dict[str, Any]]:
    done = pulumi.query([*arguments, "--json"], scaffold.workspace())
    if done.returncode:
        raise EngineError(f"The stacks in {backend.url} cannot be listed: {done.stderr.strip()}")
    return list(json.loads(done.stdout))


def _by_organization(pulumi: Pulumi, backend: Backend, project: str = NAME) -> dict[tuple[str, str], dict[str, Any]]:
    """Returns the rows of `pulumi stack ls` for all the caller's organisations, by organisation and name."""
    rows = _json(
        pulumi,
        backend,
        ["stack", "ls", "--fully-qualify-stack-names", *([] if project == NAME else ["--project", project])],
    )
    return {(row["name"].partition("/")[0], row["name"].rpartition("/")[2]): row for row in rows}


def stack_rows(pulumi: Pulumi, backend: Backend) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """Returns the rows of `pulumi stack ls` for this backend, and other organisations' stacks as ORG/NAME."""
    if not backend.organization:
        rows = {row["name"]: row for row in _json(pulumi, backend, ["stack", "ls"])}
        return {name: row for name, row in rows.items() if "/" not in name}, [name for name in rows if "/" in name]
    found, wanted = _by_organization(pulumi, backend), backend.organization.lower()
    own = {name: row for (organization, name), row in found.items() if organization.lower() == wanted}
    return own, [f"{organization}/{name}" for organization, name in found if organization.lower() != wanted]


def organizations_with(stack: str, pulumi: Pulumi, backend: Backend, project: str = NAME) -> dict[str, bool]:
    """Returns the organisations that have a stack of this name, each with whether it is being updated."""
    found = _by_organization(pulumi, backend, project).items()
    return {organization: bool(row.get("updateInProgress")) for (organization, name), row in found if name == stack}


def organization_of_update(stack: str, pulumi: Pulumi, backend: Backend, project: str = NAME) -> str | None:
    """Finds the organisation that a plugin is working in. None in a preview of a name that several have."""
    found = organizations_with(stack, pulumi, backend, project)
    updating = [organization for organization, is_updating in found.items() if is_updating]
    if len(updating) > 1:
        raise EngineError(
            f"The organisations {' and '.join(updating)} are each updating a stack {stack}, "
            "and Pulumi does not say which this is. Try again when the other has finished."
        )
    return next(iter(found if len(found) == 1 else updating), None)


def _home_id() -> str:
    """Returns an id for this home on this machine, although CI runners share host names and disks are cloned."""
    file = home.folder() / "engine-id"
    if not file.exists():
        home.write_once(file, os.urandom(16).hex())
    parts = file.read_text(), socket.gethostname(), stack_lock.pid_namespace(), str(file)
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


class UpdateLock(StackLocks):
    """The lock on a Pulumi Cloud stack, which is its running update. That has a lease, so it needs no heartbeat."""

    has_lease = True

    def __init__(self, backend: Backend, stack: str, pulumi: Pulumi) -> None:
        super().__init__(backend, stack)
        self._backend, self._pulumi = backend, pulumi

    @property
    def can_be_read(self) -> bool:
        return True

    def update_flags(self) -> list[str]:
        return ["--exec-agent", f"skystack {home.user()}@{socket.gethostname()} pid {os.getpid()} home {_home_id()}"]

    def holders(self) -> list[Holder]:
        if not self._is_updating():
            return []
        latest: dict[str, Any] = {}
        history = ["stack", "history", "--page-size", "1", "--stack", self._backend.full_name(self._stack)]
        with suppress(EngineError):
            updates = _json(self._pulumi, self._backend, history)
            latest = next((update for update in updates if update.get("result") == "in-progress"), {})
        since = latest.get("startTime", UNLISTED.since)
        if signed := SIGNATURE.fullmatch((latest.get("environment") or {}).get("exec.agent", "")):
            return [Holder(signed[4], signed[1], signed[2], int(signed[3]), since)]
        return [Holder("", "unknown", "unknown", 0, since)]

    def holders_in_error(self, error_text: str) -> list[Holder]:
        if not messages.means(error_text, messages.UPDATE_IN_PROGRESS):
            return []
        with suppress(EngineError):
            return self.holders() or [UNLISTED]
        return [UNLISTED]

    def can_watch(self, holder: Holder) -> bool:
        return holder != UNLISTED

    def is_held_by(self, holder: Holder) -> bool:
        with suppress(EngineError):
            return holder == UNLISTED or self._is_updating()
        return True

    def liveness_of(self, holder: Holder) -> Liveness:
        return stack_lock.liveness(holder.key == _home_id(), command.has_run(self._stack), None)

    def clear(self, holder: Holder) -> None:
        # `pulumi cancel` takes whichever update is running, and that may be another by now.
        if holder in self.holders():
            self._pulumi.cancel(self._backend.full_name(self._stack))

    def _is_updating(self) -> bool:
        return bool(stack_rows(self._pulumi, self._backend)[0].get(self._stack, {}).get("updateInProgress"))
