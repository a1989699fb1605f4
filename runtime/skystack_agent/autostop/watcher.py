"""The autostop daemon, which detects idleness and stops or destroys the node, and the requests that set it.

Facts: `autostop`, the policy, and `switch`, the cloud's program that stops the node, both from the client; `active_at`;
`awaited_until`, before which a client is expected back; `leaving`, the boot in which the node began to go down;
`awaited_downloads`, the keys of the jobs whose files are yet to be fetched; `rescued`, the writes that a client has;
`autostop_failure`; `watched_boot`; and on a worker `is_unheard`, which says that the head does not answer.
"""

from __future__ import annotations

import os
import re
import sqlite3
import subprocess
import time
from contextlib import suppress
from typing import IO, Any

from skystack_agent import group, processes, reserve
from skystack_agent.autostop import coordinator, holds, switch
from skystack_agent.database import PENDING, Database, Job
from skystack_agent.errors import GOING_DOWN, AgentError
from skystack_agent.host import daemons
from skystack_agent.jobs import scheduler
from skystack_agent.multinode import peers
from skystack_agent.node import LEASE_LASTS, LEASE_VARIABLE, LOGIN_VARIABLE, NODE_VARIABLE, STATE, WORKDIR, Node
from skystack_agent.sleep_clock import SleepClock

# A client holds this lock from when it has read the marker until its job is queued.
CLIENT_LOCK = "client"
# Held for each forwarded connection, which counts as a login.
LOGIN_LOCK = "login"
# Seconds for the client that has made or started the node to come back with its job.
CLIENT_TIMEOUT = 120
RETRY_AFTER = 60
SHUTDOWN_TIMEOUT = 900
HOOK_TIMEOUT = 3600
# The only variable that the container's entry script passes on.
HOOK_MARK = f"{peers.GANG_VARIABLE}=hook"
# Seconds without an answer from the head, after which a worker reports that, and after which it decides alone.
WARN_AFTER_SILENCE, ORPHANED_AFTER_SILENCE = 60, 600


def arm(node: Node, db: Database, program: dict[str, Any], policy: dict[str, Any] | None, is_awaited: bool) -> None:
    """Sets or cancels autostop. Changes nothing unless the node would be able to stop itself."""
    cause = switch.run(program["source"], "check", program["argument"])
    if cause:
        raise AgentError(cause)
    with db.transaction():
        refuse_if_going_down(node, db)
        facts = {"autostop": policy, "switch": program, "active_at": time.time(), "autostop_failure": None}
        facts["is_unheard"] = False
        earlier = {name: db.fact(name) for name in ("autostop", "switch")}
        for name, value in facts.items():
            db.set_fact(name, value)
        db.set_fact("watched_boot", node.boot)
        db.set_fact("awaited_until", time.time() + CLIENT_TIMEOUT if is_awaited else 0)
    try:
        (daemons.enable_autostop if policy else daemons.disable_autostop)(node)
    except (AgentError, OSError):
        for name, value in earlier.items():
            db.set_fact(name, value)
        if not earlier["autostop"]:
            daemons.disable_autostop(node)
        raise
    daemons.cancel_boot_fallback(node)


def refuse_if_going_down(node: Node, db: Database) -> None:
    if db.fact("leaving") == node.boot:
        raise AgentError("autostop has begun to shut it down", GOING_DOWN)


def note_activity(db: Database, *, is_awaited: bool) -> None:
    if db.fact("autostop"):
        db.set_fact("active_at", time.time())
        db.set_fact("awaited_until", time.time() + CLIENT_TIMEOUT if is_awaited else 0)


def failure(node: Node, db: Database) -> str | None:
    if db.fact("autostop") and not daemons.is_running(node, daemons.AUTOSTOP):
        return "the autostop daemon is not running"
    unheard = "the head node does not answer it" if db.fact("is_unheard") else None
    return db.fact("autostop_failure") or unheard


def watch(node: Node) -> None:
    lock = daemons.acquire_lock(node, daemons.AUTOSTOP)
    if not lock:
        return
    db, agent = Database(node), os.path.realpath(node.agent)
    if db.fact("watched_boot") != node.boot:
        with suppress(sqlite3.OperationalError):
            note_activity(db, is_awaited=True)
            db.set_fact("watched_boot", node.boot)
    watcher = Watcher(node, db)
    while db.fact("autostop"):
        daemons.restart_if_upgraded(node, daemons.AUTOSTOP, agent)
        watcher.check()
        time.sleep(1)


class Watcher:
    def __init__(self, node: Node, db: Database) -> None:
        self.node, self.db = node, db
        # In memory, so that a full disk does not keep the node running.
        self.busy_at = self.heard_at = time.time()
        self.held_since: float | None = None
        self.idle_lock: IO[str] | None = None
        self.clock, self.awaited_until = SleepClock(), 0.0
        self.coordinator, self.switch = coordinator.Coordinator(node), switch.Switch(db)

    def check(self) -> None:
        cluster = peers.Peers.of(self.db)
        if cluster and cluster.rank:
            self._follow_head(cluster)
            return
        self.coordinator.keep_running(cluster)
        if not self.is_due():
            return
        # The hook may take long, and meanwhile nothing would notice a new job.
        self._show_idle(False)
        policy = self.db.fact("autostop") or {}
        if policy.get("hook"):
            self._run_hook(policy["hook"], policy.get("hook_timeout") or HOOK_TIMEOUT)
        try:
            with self.db.transaction():
                if not self.is_due(may_write=False):
                    return
                self.db.set_fact("leaving", self.node.boot)
            scheduler.park(self.node, self.db)
        except (sqlite3.OperationalError, OSError, AgentError):
            if not self.is_due(may_write=False):
                return
        self.coordinator.park_workers(cluster)
        unsaved = self._save_writes()
        have_workers_saved = self.coordinator.wait_until_parked()
        stops = bool(unsaved or not have_workers_saved or self._unfetched_jobs()) and self.switch.can_stop_instead()
        self.coordinator.dismiss_workers(coordinator.STOP if stops else coordinator.GO)
        # A client ends all nodes at the head's sign.
        if not have_workers_saved and switch.needs_client(self.db):
            unsaved = unsaved or "another node has writes that are not in their bucket"
        self._go_down(unsaved, stops)
        self.coordinator.order = coordinator.STAY

    def _follow_head(self, cluster: peers.Peers) -> None:
        """Takes a worker down when the head says so, or once it is idle and the head has long been silent."""
        is_due, policy = self.is_due(), self.db.fact("autostop") or {"wait_for": "none"}
        state = coordinator.BUSY if self._is_busy(policy["wait_for"]) else coordinator.IDLE
        order, now = coordinator.ask_head(self.node, cluster, state), time.time()
        self.heard_at = now if order else self.heard_at
        with suppress(sqlite3.OperationalError):
            self.db.set_fact("is_unheard", now - self.heard_at > WARN_AFTER_SILENCE)
        if order == coordinator.STAY or not (order or (is_due and now - self.heard_at > ORPHANED_AFTER_SILENCE)):
            return
        with suppress(sqlite3.OperationalError, OSError, AgentError):
            self.db.set_fact("leaving", self.node.boot)
            scheduler.park(self.node, self.db)
        unsaved = self._save_writes()
        state = coordinator.UNSAVED if unsaved else coordinator.PARKED
        while (last_order := coordinator.ask_head(self.node, cluster, state)) == coordinator.PARK:
            time.sleep(0.5)
        stops = bool(unsaved or coordinator.STOP in (order, last_order)) and self.switch.can_stop_instead()
        self._go_down(unsaved, stops)

    def _go_down(self, unsaved: str | None, stops: bool) -> None:
        """Does what the policy says, or with `stops` only stops. `unsaved` says why writes are not in their bucket."""
        rescued = self.db.fact("rescued")
        cause = self._why_held(None if stops else unsaved) or self.switch.throw(only_stops=stops)
        time.sleep(0 if cause else SHUTDOWN_TIMEOUT)
        with suppress(sqlite3.OperationalError):
            self.db.set_fact("autostop_failure", cause or "the node asked its cloud to stop it, but is still running")
            self.db.set_fact("leaving", None)
            self.db.set_fact("parked", False)
        retry_at = time.monotonic() + RETRY_AFTER
        while time.monotonic() < retry_at and self.db.fact("rescued") == rescued:
            time.sleep(min(RETRY_AFTER, 1))

    def _save_writes(self) -> str | None:
        """Saves writes to buckets, and returns why that has failed, unless a client has copied them."""
        if os.path.isdir(self.node.buckets):
            from skystack_agent.buckets import rescue, uploads

            timeout = rescue.LAST_UPLOAD_TIMEOUT if rescue.is_complete(self.node, self.db) else None
            try:
                uploads.end_jobs_and_save(self.node, self.db, "the node is about to go down", timeout)
            except (AgentError, OSError) as error:
                return None if rescue.is_complete(self.node, self.db) else str(error)
        return None

    def _why_held(self, unsaved: str | None) -> str | None:
        """Returns why the node stays: being destroyed would lose these writes, and their time is not up."""
        if not (unsaved and (self.db.fact("autostop") or {}).get("down")):
            self.held_since = None
            return None
        self.held_since = max(self.held_since or time.time(), self.busy_at, self.db.fact("active_at") or 0)
        until = self.held_since + holds.MAX_HOLD
        moment = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(until))
        return f"{unsaved}. The node cannot stop, and keeps retrying until {moment}" if time.time() < until else None

    def _unfetched_jobs(self) -> list[Job]:
        """Lists the jobs whose files a client has yet to fetch."""
        return [job for key in self.db.fact("awaited_downloads") or () for job in self.db.jobs("key = ?", key)]

    def is_due(self, *, may_write: bool = True) -> bool:
        db, now = self.db, time.time()
        # A controller that has slept with this machine has had no chance to renew a replica's lease.
        if self.clock.slept():
            self.awaited_until = time.time() + CLIENT_TIMEOUT
        policy = db.fact("autostop")
        if not policy:
            return False
        if may_write and db.fact("boot") == self.node.boot:
            with suppress(sqlite3.OperationalError, OSError):
                scheduler.advance(self.node, db)
        moments = [self.busy_at, db.fact("active_at") or 0]
        if policy["wait_for"] != "none":
            moments.append(db.sql.execute("SELECT max(ended_at) FROM jobs").fetchone()[0] or 0)
        if self._is_busy(policy["wait_for"]):
            self.busy_at = now
            self._show_idle(False)
            return False
        self._show_idle(may_write and now > (db.fact("awaited_until") or 0))
        if now < max(max(moments) + policy["idle_minutes"] * 60, db.fact("awaited_until") or 0, self.awaited_until):
            return False
        unfetched = self._unfetched_jobs()
        if any(now < holds.download_deadline(job, destroys=False) for job in unfetched):
            return False
        is_held = policy["down"] and any(now < holds.download_deadline(job, destroys=True) for job in unfetched)
        return not is_held or self.switch.can_stop_instead()

    def _show_idle(self, is_idle: bool) -> None:
        """Tells a client that must end the node, which then keeps the cloud's scheduled shutdown near."""
        if is_idle:
            with suppress(OSError):
                self.idle_lock = self.idle_lock or self.node.try_lock(daemons.IDLE_LOCK)
        elif self.idle_lock:
            self.idle_lock.close()
            self.idle_lock = None

    def _is_busy(self, wait_for: str) -> bool:
        if any(map(self.node.is_locked, (CLIENT_LOCK, "equip", "setup", "files"))) or self.coordinator.has_report(
            coordinator.BUSY
        ):
            return True
        if wait_for == "none" or group.is_abandoned(self.db):
            return False
        # Jobs from before this boot are lost, and those that wait for a failed setup would wait for ever.
        jobs = self.db.live_jobs() if self.db.fact("boot") == self.node.boot else []
        may_start = peers.may_start_jobs(self.db)
        if any(may_start if job.status == PENDING else processes.is_alive(job.pid, job.started) for job in jobs):
            return True
        return wait_for == "jobs_and_ssh" and _has_open_login(self.node)

    def _run_hook(self, script: str, timeout: float) -> None:
        """Runs the task's autostop hook. The node goes down whether it succeeds or not."""
        path = os.path.join(self.node.state, "autostop-hook.log")
        with suppress(OSError):
            if not os.path.exists(path):
                reserve.write(self.node, path, room=reserve.FILE_SIZE)
        with suppress(OSError), open(path, "ab") as log:
            folder = self.node.workdir if os.path.isdir(self.node.workdir) else self.node.home
            command = ["bash", "-c", script]
            if self.node.has_container:
                command = ["env", HOOK_MARK, self.node.container_entry, f"cd ~/{WORKDIR}\n{script}"]
            hook = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            try:
                hook.wait(timeout)
            except subprocess.TimeoutExpired:
                self._end_hook(hook)

    def _end_hook(self, hook: subprocess.Popen[bytes]) -> None:
        from skystack_agent.containers import state as container_state

        processes.end(lambda: [hook.pid], grace=5, use_sudo=self.node.may_use_sudo)
        if container := container_state.current(self.node):
            with suppress(AgentError):
                container.end_marked(HOOK_MARK, 5)
        # One that cannot be ended must not keep the node running.
        hook.poll()


def _has_open_login(node: Node) -> bool:
    """Returns whether somebody is logged in. A login's background processes and skystack's sessions do not count."""
    own = os.environ.get(NODE_VARIABLE, "")
    logins = [pid for pid, value in processes.marked(LOGIN_VARIABLE).items() if value == f"{own} {pid}"]
    leases = processes.marked(LEASE_VARIABLE) if logins else {}
    if node.is_locked(LOGIN_LOCK) or any(pid not in leases or _is_renewed(leases[pid]) for pid in logins):
        return True
    # The SSH server of a machine that the node shares is not the node's.
    if not node.is_dedicated:
        return False
    table = processes.everything()
    servers = {process.pid for process in table if _read_proc(process.pid, "comm").startswith(b"sshd")}
    # Only one that serves a login is titled USER@TERMINAL. The others run helpers for anyone who knocks.
    sessions = {pid for pid in servers if re.match(rb"sshd[\w-]*: [^ ]+@(pts|notty)", _read_proc(pid, "cmdline"))}
    served = (process.pid for process in table if process.parent in sessions and process.pid not in servers)
    # The server's own SFTP has no other mark than its title.
    is_copying = any(b"@internal-sftp" in _read_proc(pid, "cmdline") for pid in servers)
    return is_copying or any(f"{STATE}/agent.pyz".encode() not in _read_proc(pid, "cmdline") for pid in served)


def _is_renewed(lease: str) -> bool:
    try:
        return time.time() - os.path.getmtime(lease) < LEASE_LASTS
    except OSError:
        # A full disk may have kept the client from making the file.
        return True


def _read_proc(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""
