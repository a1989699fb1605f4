"""Puts a rehearsed call into the queue."""

import inspect
import json
import os
import pickle
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, is_dataclass
from functools import partial
from typing import Any, ParamSpec

import skystack
from skystack.clouds import config
from skystack.compiler import names
from skystack.engine import locks
from skystack.errors import InputError, SkystackError
from skystack.request_queue import duty, machine, queries, schedule, sealing, store
from skystack.request_queue.model import CANCELLED, INTERRUPTED, Failure, Outcome, Request
from skystack.request_queue.precheck import Rehearsal
from skystack.request_queue.verbs import BRING_UP, JOBS_CANCEL, JOBS_LAUNCH, REHEARSED, Lane, lane_of
from skystack.system.reporting import SILENT, Reporter

Arguments = ParamSpec("Arguments")
# These make up a cluster's name if they are given none.
NAMING = ("launch", "run")


def submit(verb: Callable[Arguments, object], /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Request:
    """Has one of the long verbs run in the background, as in `submit(skystack.launch, "task.yaml", "dev")`.

    Bad input raises at once. A `reporter` is asked its questions now, and hears nothing of the request afterwards.
    """
    name = getattr(verb, "__name__", "")
    if not lane_of(name) or getattr(skystack, name, None) is not verb:
        raise InputError(f"{name or verb!r} cannot be a request. Give one of skystack's long verbs, such as launch.")
    bound = inspect.signature(verb).bind(*args, **kwargs)
    rehearsal = Rehearsal(name, bound.arguments.pop("reporter", SILENT), yes=False)
    given = {key: dict(value) if isinstance(value, Mapping) else value for key, value in bound.arguments.items()}
    bound.arguments.update(given | fixed(name, given, bound.signature.parameters))
    if name in REHEARSED:
        with rehearsal.running():
            _call(name, bound.args, bound.kwargs, rehearsal)
    elif task := bound.arguments.get("task"):
        rehearsal.read_task(task, given.get("envs") or {}, given.get("secrets") or {})
    bound.arguments.pop("show", None)
    return enqueue(rehearsal, partial(_call, name, bound.args, bound.kwargs), bound.arguments)


def fixed(verb: str, given: Mapping[str, Any], known: Mapping[str, object]) -> dict[str, Any]:
    """The arguments that differ in the background."""
    # As in SkyPilot, a request ends when its job is queued. A thousand followers would need a thousand workers.
    changes: dict[str, Any] = {"detach": True} if "detach" in known else {}
    if verb in NAMING and given.get("cluster") is None:
        changes["cluster"] = names.generate()
    return changes


def enqueue(rehearsal: Rehearsal, perform: Callable[[Reporter], Outcome], given: Mapping[str, Any]) -> Request:
    verb, limit = rehearsal.verb, queries.time_limit()
    # A launch that reads another cluster first may have been left there.
    clusters = tuple(dict.fromkeys([given["cluster"], *rehearsal.clusters] if verb in NAMING else rehearsal.clusters))
    # These ask only about another owner's cluster, and such a one fails the request if it turns up.
    is_harmless = verb == "exec" or (verb == "autostop" and not given.get("down"))
    work = pickle.dumps(rehearsal.script(perform, may_ask=not is_harmless))
    call = sealing.Call(sys.executable, {**os.environ, **config.as_it_stands()}, os.getcwd(), _umask(), work)
    now, boot = time.time(), machine.boot()

    def make(live: list[Request]) -> Request:
        return Request(
            id=os.urandom(6).hex(),
            verb=verb,
            clusters=clusters,
            created_at=now,
            lane=lane_of(verb) or Lane.LONG,
            deadline=now + limit,
            boot=boot,
            needs=_launch_under_way(clusters, [one for one in live if one.boot == boot]) if verb == "exec" else None,
        )

    request = store.add(make, sealing.seal(call))
    try:
        duty.ensure_dispatcher()
    except BaseException as error:
        # Or it would run at some later call, though its caller never saw an id.
        store.change(request.id, partial(Request.ended, error=Failure.of(error)))
        raise
    return request


def _launch_under_way(clusters: tuple[str, ...], live: list[Request]) -> str | None:
    if launch := schedule.latest_launch(schedule.ahead("exec", clusters, live)):
        return launch.id
    holders = filter(None, map(locks.holder_of, clusters))
    return next((holder for holder in holders if holder.partition(" (")[0] in BRING_UP), None)


def _umask() -> int:
    # Python can read it only by setting it. Another thread's file is at worst too private.
    os.umask(mask := os.umask(0o077))
    return mask


def _call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], reporter: Reporter) -> Outcome:
    value = getattr(skystack, name)(*args, **kwargs, reporter=reporter)
    parts = value if isinstance(value, list) else [value]
    code = max((getattr(part, "exit_code", None) or 0 for part in parts), default=0)
    causes = [getattr(part, field, None) for part in parts for field in ("error", "teardown_error")]
    if name in (*JOBS_LAUNCH, *JOBS_CANCEL):
        # A managed job's code is for who waits for its end.
        code = code if any(causes) else 0
    if name == "run":
        # Or a job that exits with 130 would pass for a cancellation.
        job = value.job if value.outcome == "finished" else None
        causes += [job and job.outcome and f"The job {job.status}.", *value.download_errors]
    return Outcome(json.loads(json.dumps(value, default=_plain)), failure_by_code(name, code, [*filter(None, causes)]))


def failure_by_code(verb: str, code: int, causes: list[str]) -> Failure | None:
    """For a verb whose failure is a result, and no exception."""
    if code == INTERRUPTED and not causes:
        return CANCELLED
    return Failure(SkystackError.__name__, "\n".join(causes) or f"{verb} exited with {code}.", code) if code else None


def _plain(value: object) -> object:
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)
