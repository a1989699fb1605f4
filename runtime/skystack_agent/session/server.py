"""Answers one client's requests on standard input and output, until the client goes."""

from __future__ import annotations

import os
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import IO, Any

import skystack_agent
from skystack_agent import reserve
from skystack_agent.database import PENDING, Database
from skystack_agent.errors import MARKER_CHANGED, AgentError
from skystack_agent.host.hardware import TPU
from skystack_agent.jobs import change_queue, scheduler, settings, sweeps
from skystack_agent.jobs.allocation import eligible_gpus
from skystack_agent.multinode import peers
from skystack_agent.node import Node
from skystack_agent.session import stack
from skystack_agent.session.preparation import pending_state
from skystack_agent.session.streaming import Streaming
from skystack_agent.setup import setup_record
from skystack_agent.wire import Wire


def serve(node: Node) -> None:
    wire = Wire(sys.stdin.buffer, sys.stdout.buffer)
    digest = os.path.basename(os.path.realpath(node.agent))[len("agent-") : -len(".pyz")]
    with suppress(EOFError, BrokenPipeError), ExitStack() as at_end:
        # The greeting comes before the database is opened, and keeps this form in every version.
        wire.send({"version": skystack_agent.VERSION, "protocol": skystack_agent.PROTOCOL, "digest": digest})
        session = None
        while True:
            request, _ = wire.receive()
            try:
                session = session or at_end.enter_context(closing(Session(node, wire)))
                wire.send({"result": getattr(session, "do_" + request.pop("do"))(**request)})
            except BrokenPipeError:
                raise
            except (AgentError, OSError, sqlite3.OperationalError) as error:
                wire.send({"error": reserve.explain(error), "kind": reserve.error_code(error)})
                # The client may be in the middle of a file, and what follows would be no request.
                if not isinstance(error, AgentError):
                    return


class Session(Streaming):
    def __init__(self, node: Node, wire: Wire) -> None:
        super().__init__(node, Database(node), wire)
        self._client_lock: IO[str] | None = None
        self._written: dict[tuple[int, int], str] = {}
        scheduler.handle_reboot(node, self.db)
        scheduler.advance(node, self.db)

    def do_condition(self, stays: bool, with_mounts: bool = False) -> dict[str, Any]:
        """Returns the hashes that the node was last made ready for, and its autostop.

        With `stays`, the node does not count as idle until this session has queued a job or ended.
        With `with_mounts`, it looks at every mounted file.
        """
        policy, failure, needs_client = self.db.fact("autostop"), None, False
        if policy:
            from skystack_agent.autostop import switch, watcher

            if stays:
                self._client_lock = self._client_lock or self.node.share(watcher.CLIENT_LOCK)
                with self.db.transaction():
                    watcher.refuse_if_going_down(self.node, self.db)
                    watcher.note_activity(self.db, is_awaited=False)
            failure, needs_client = watcher.failure(self.node, self.db), switch.needs_client(self.db)
        found = {"marker": self.db.fact("marker"), "autostop": policy, "autostop_failure": failure}
        found["needs_client"] = needs_client
        self.last_job_seen = change_queue.last_job_id(self.db)
        found.update(pending_state(self.node, self.db, with_mounts))
        found["stack"] = stack.describe(self.db)
        if cluster := peers.Peers.of(self.db):
            from skystack_agent.multinode import ray_daemon

            found["peers"], found["gang_failure"] = cluster.ids, ray_daemon.failure(self.node, self.db)
            if not (cluster.rank or self.db.fact("assembled")):
                found["gang_failure"] = found["gang_failure"] or "its workers have not joined"
        return found

    def do_enlist(self, given: dict[str, Any] | None) -> int | None:
        """Tells the node of the others, or that it is alone. Returns the cluster's port."""
        if given:
            return peers.save(self.node, self.db, given).port
        from skystack_agent.multinode import ray_daemon

        self.db.set_fact("peers", None)
        ray_daemon.stop(self.node, self.db)
        return None

    def do_join(self, key: list[str], variables: dict[str, str]) -> list[str]:
        """Begins to install and start Ray, which goes on beside setup. Returns warnings."""
        from skystack_agent.multinode import ray_daemon

        with self.node.lock("equip"):
            return ray_daemon.join(self.node, self.db, self.wire, key, variables)

    def do_install_ray(self, variables: dict[str, str]) -> list[str]:
        from skystack_agent.multinode import ray_daemon

        ray_daemon.install_early(self.node, self.db, self.wire, variables)
        return []

    def do_muster(self, cluster: str | None) -> str:
        from skystack_agent.multinode import ray_daemon

        with self.node.lock("equip"):
            return ray_daemon.wait_until_joined(self.node, self.db, cluster, self._ticks())

    def do_assemble(self) -> None:
        """Tells the head that all nodes are ready, so jobs may start."""
        from skystack_agent.autostop import watcher

        self.db.set_fact("assembled", True)
        watcher.note_activity(self.db, is_awaited=True)
        scheduler.advance(self.node, self.db)

    def do_arm(self, switch: dict[str, Any], policy: dict[str, Any] | None, is_awaited: bool) -> None:
        """Confirms the lifetime, and sets or cancels autostop. `is_awaited` promises that a client comes back."""
        from skystack_agent.autostop import watcher

        self._client_lock = self._client_lock or self.node.share(watcher.CLIENT_LOCK)
        watcher.arm(self.node, self.db, switch, policy, is_awaited)

    def do_fetch(self, path: str, resumes: bool = False) -> None:
        from skystack_agent.sync import copying

        with self._awake():
            copying.send(self.wire, self.node, path, resumes)

    def do_receive(self, source: str, path: str) -> Sequence[object]:
        from skystack_agent.sync import copying

        with self._awake():
            return copying.receive(self.wire, self.node, self.db, source, path, self._written)

    @contextmanager
    def _awake(self) -> Iterator[None]:
        """Keeps autostop away for the length of a transfer."""
        with ExitStack() as held:
            if self.db.fact("autostop"):
                from skystack_agent.autostop import watcher

                with suppress(OSError):
                    held.enter_context(self.node.share(watcher.CLIENT_LOCK))
            yield

    def do_await_download(self, keys: list[str], is_awaited: bool) -> None:
        """Has autostop wait for a client to fetch the files of the jobs with these keys, or wait no more."""
        with self.db.transaction():
            others = set(self.db.fact("awaited_downloads") or ()).difference(keys)
            self.db.set_fact("awaited_downloads", sorted(others.union(keys if is_awaited else ())))

    def do_forward(self) -> None:
        """Connects the client to the node's own ports, for the rest of the session."""
        from skystack_agent import tunnel
        from skystack_agent.autostop import watcher

        tunnel.serve("127.0.0.1", "::1", held=lambda: self.node.share(watcher.LOGIN_LOCK))
        # A result would be read as a frame.
        os._exit(0)

    def do_contain(self, wish: dict[str, Any] | None) -> list[str]:
        """Creates, keeps or removes the container that scripts run in. Returns warnings."""
        if not (wish or self.node.has_container):
            return []
        from skystack_agent.containers import create

        with self.node.lock("equip"):
            return create.set_container(self.node, self.db, wish, lambda text: self.wire.send({"step": text}))

    def do_mount_volumes(self, entries: list[dict[str, Any]], for_container: bool) -> list[str]:
        from skystack_agent.host import volumes
        from skystack_agent.sync import apply

        self.db.set_fact("absolute_mounts", apply.absolute_mounts(self.db, [entry["path"] for entry in entries]))
        return volumes.set_volumes(self.node, entries, for_container)

    def do_link_mounts(self, destinations: list[str]) -> list[str]:
        from skystack_agent.containers import create

        return create.link_mounts(self.node, destinations)

    def do_equip(self) -> list[str]:
        """Waits for the machine's boot to end, and gives it the usual tools. Returns warnings."""
        from skystack_agent.tools import bootstrap

        with self.node.lock("equip"):
            return bootstrap.install_tools(self.node, self.db, self.wire, self._ticks())

    def do_count_gpus(self, gpu_name: str) -> dict[str, Any]:
        """Returns the names of the GPUs that work now, and what nvidia-smi has said if it failed."""
        if gpu_name.lower().startswith(TPU):
            self.db.set_fact(TPU, gpu_name)
        found = scheduler.count_gpus(self.db)
        # The node was enlisted before its driver had loaded. Nodes that share a machine keep their shares.
        if (cluster := peers.Peers.of(self.db)) and found["devices"] and not self.node.shares_with_peers:
            self.db.set_fact("peers", cluster._replace(devices=eligible_gpus(found["devices"], gpu_name))._asdict())
        return {"names": list(found["devices"].values()), "failure": found["failure"]}

    def do_usage(self, with_gpus: bool) -> dict[str, Any]:
        from skystack_agent.host import usage

        return usage.measure(self.db, with_gpus)

    def do_open_addresses(self, port: int) -> list[str]:
        from skystack_agent.host import ports

        return ports.open_addresses(port)

    def do_join_group(self, given: dict[str, Any]) -> None:
        from skystack_agent import group

        group.join(self.node, self.db, given)

    def do_release_buckets(self, keep: list[str]) -> None:
        if os.path.isdir(self.node.buckets):
            from skystack_agent.buckets import operations

            operations.release(self.node, self.db, keep)

    def do_attach_bucket(self, request: dict[str, Any]) -> list[str]:
        from skystack_agent.buckets import operations

        return operations.Attachment(self.node, self.db, self.wire, self._ticks(), request).make()

    def do_restore_buckets(self) -> None:
        if os.path.isdir(self.node.buckets):
            from skystack_agent.buckets import mount_daemon
            from skystack_agent.host import daemons

            if mount_daemon.mount_all(self.node):
                daemons.start(self.node, daemons.MOUNTS)

    def do_save_buckets(self, patience: float) -> None:
        """Ends the jobs and saves their writes to buckets, before the node stops or is destroyed."""
        from skystack_agent.buckets import uploads

        uploads.end_jobs_and_save(self.node, self.db, "the node is about to go down", patience)

    def do_lay_out_unsaved(self) -> dict[str, object] | None:
        from skystack_agent.buckets import rescue

        return rescue.lay_out(self.node, self.db)

    def do_confirm_rescued(self, versions: dict[str, str]) -> None:
        from skystack_agent.buckets import rescue

        rescue.confirm(self.node, self.db, versions)

    def do_check_fit(self, cpus: float, gpus: float, gpu_name: str | None, nodes: int) -> None:
        """Raises AgentError unless the cluster is large enough for such a job."""
        self._count_missing_gpus(gpus, gpu_name)
        scheduler.check_fit(self.db, cpus, gpus, gpu_name, nodes)

    def _count_missing_gpus(self, gpus: float, gpu_name: str | None) -> None:
        if gpus > len(eligible_gpus(self.db.fact("capacity")["devices"], gpu_name)):
            scheduler.count_gpus(self.db)

    def do_expect_job(self) -> None:
        """Starts a runner for the job that this session is about to submit."""
        if not self.db.fact("peers"):
            scheduler.start_spare_runner(self.node, self.db)

    def do_submit(
        self,
        request: dict[str, Any],
        expect: dict[str, Any],
        runs: list[dict[str, str]] | None = None,
        sweep: str | None = None,
    ) -> int:
        """Queues a job if the marker is the expected one. With `runs`, it queues one for each, all or none."""
        self._count_missing_gpus(request["gpus"], request["gpu_name"])
        for run in runs or ():
            settings.python_version(run)
        # The node is to wait as long as any of them may take to end.
        if runs and settings.GRACE_VARIABLE in runs[0]:
            request["envs"].update(max(runs, key=settings.grace_seconds))
        with self.db.transaction():
            if self.db.fact("marker") != expect:
                raise AgentError("the node's setup changed before the job was queued", MARKER_CHANGED)
            self.refuse_if_workdir_moved()
            job_id = scheduler.enqueue(self.node, self.db, {**request, "done_for": setup_record.hashes(expect)})
            if runs and not sweeps.runs_among(self.db, job_id, job_id):
                sweeps.multiply(self.node, self.db, self.db.job(job_id), runs, sweep)
        self.last_job_seen = None
        scheduler.advance(self.node, self.db)
        scheduler.release_spare_runner()
        if self._client_lock:
            self._client_lock.close()
            self._client_lock = None
        return job_id

    def do_create_job_folder(self, key: str, has_files: bool) -> None:
        from skystack_agent.jobs import folders

        with self.node.lock("files"):
            folders.create(self.node, self.db, key, has_files)

    def do_remove_job_folder(self, key: str) -> list[str]:
        from skystack_agent.jobs import folders

        return folders.remove(self.node, self.db, key)

    def do_note_stack(self, workdir: str | None, withdrawn: int | None, is_sent: bool) -> None:
        stack.note(self.db, workdir, withdrawn, is_sent)

    def do_sent_workdir(self) -> dict[str, Any]:
        return stack.sent_workdir(self.node, self.db)

    def do_find(self, key: str) -> int | None:
        return next((job.id for job in self.db.jobs("key = ?", key)), None)

    def do_jobs(self) -> list[dict[str, Any]]:
        return self._describe(change_queue.as_shown(self.db, self.db.jobs("id > 0")))

    def do_some_jobs(self, search: str, before: int | None, limit: int) -> list[dict[str, Any]]:
        words = "lower(printf('%d %s %s %s', id, name, user, status))"
        found = f"SELECT id FROM jobs WHERE id > 0 AND id < ? AND instr({words}, ?)"
        values = before or sys.maxsize, search.lower(), limit
        jobs = self.db.jobs(f"id IN ({found} ORDER BY id DESC LIMIT ?)", *values)
        return self._describe(change_queue.as_shown(self.db, jobs))

    def do_sweeps(self) -> list[list[Any]]:
        return sweeps.count_runs(self.db)

    def do_count_live(self, job_ids: list[int]) -> int:
        scheduler.advance(self.node, self.db)
        return len({job.id for job in self.db.live_jobs()}.intersection(job_ids))

    def do_job(self, job_id: int | str | None) -> dict[str, Any]:
        return self._describe(change_queue.as_shown(self.db, [self.db.job(job_id)]))[0]

    def do_cancel(self, job_ids: list[int]) -> list[int]:
        setups = change_queue.unneeded_setups(self.db, job_ids)
        return [one for one in scheduler.cancel(self.node, self.db, [*job_ids, *setups]) if one not in setups]

    def do_wait_turn(self) -> None:
        """Returns once a change would overtake no job."""
        for _ in self._ticks():
            if not change_queue.jobs_ahead(self.db):
                return

    def do_is_idle(self) -> bool:
        # Jobs that wait for a failed setup would wait for ever.
        return not any(job.status != PENDING or peers.may_start_jobs(self.db) for job in self.db.live_jobs())

    def do_has_work(self) -> bool:
        """Returns whether a job is unfinished, or has left something running."""
        return bool(self.db.live_jobs() or scheduler.runner_pids(self.node))

    def do_wait_idle(self) -> None:
        for _ in self._ticks():
            if self.do_is_idle():
                return

    def do_park(self) -> None:
        scheduler.park(self.node, self.db)
