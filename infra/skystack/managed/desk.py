"""What the verbs ask of the machine on which the controller runs. Arguments and answers are plain data."""

import base64
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from skystack.clouds import registry
from skystack.clouds.model import Placement
from skystack.clusters import connect, index, ownership
from skystack.engine import locks
from skystack.errors import SkystackError
from skystack.managed import controller, events, logbook, order, settings, store, surroundings, view
from skystack.managed.record import JobRecord, Phase, Stage
from skystack.system.reporting import SILENT
from skystack.task.model import JobRecovery

ANSWER = "skystack-answer "
# Of the calls and their answers. A client and a controller's cluster are upgraded at different times.
PROTOCOL = 1
SERVE = f"until ~/{ownership.CONTROLLER_RUN} -m {controller.__name__}; do sleep 5; done"
# Seconds for the client that has submitted a job to start the controller.
CLIENT_TAKES = 150


def accept(
    cluster: str,
    ordered: dict[str, Any],
    config: dict[str, str],
    max_launches: int | None,
    depends_on: Sequence[int] = (),
) -> int:
    """For a job whose files are in its folder. Returns its id."""
    wanted = order.Order(**ordered)
    pipeline = wanted.pipeline()
    stages = (
        Stage(task.name, next((one.job_recovery for one in task.resources if one.job_recovery), JobRecovery()))
        for task in pipeline.tasks
    )
    priorities = [one.priority for task in pipeline.tasks for one in task.resources if one.priority is not None]
    variables, reach = surroundings.of_this_call(cluster, config)
    pace = settings.Settings(max_launches).pace()
    order.discard_strays({cluster, *(job.cluster for job in store.open_jobs())})
    order.keep(cluster, wanted, variables)
    job = JobRecord(
        name=pipeline.name,
        cluster=cluster,
        stages=tuple(stages),
        submitted_at=time.time(),
        pace=pace,
        access=reach,
        priority=max(priorities, default=0),
        depends_on=tuple(depends_on),
    )
    return store.add(job).id


def accept_once(
    cluster: str,
    ordered: dict[str, Any],
    config: dict[str, str],
    max_launches: int | None,
    depends_on: Sequence[int] = (),
) -> int:
    """For a client that asks again when it gets no answer."""
    with locks.hold(f"{cluster}+accept", "jobs launch", SILENT):
        known = next((job.id for job in store.everything() if job.cluster == cluster), None)
        return known or accept(cluster, ordered, config, max_launches, depends_on)


def jobs(job_ids: list[int] | None) -> list[dict[str, Any]]:
    records = store.everything() if job_ids is None else [store.get(job_id) for job_id in job_ids]
    return [asdict(job) for job in view.shown(records)]


def cancel(job_ids: list[int]) -> None:
    for job_id in job_ids:
        store.apply(store.get(job_id), events.Cancelled(), any_attempt=True)


def fetch_output(job_id: int) -> None:
    """For somebody who follows a job, and would otherwise wait for the controller's next look."""
    job = store.get(job_id)
    if job.phase is Phase.WATCH and not job.reason and (record := index.get(job.cluster)) and record.nodes:
        with suppress(SkystackError), connect.open_agent(record.cluster, record.nodes[0], SILENT) as agent:
            logbook.collect(job, agent)


def tail(job_id: int, stage: int | None, of_controller: bool, lines: int) -> dict[str, int]:
    return logbook.tail(logbook.files(store.get(job_id), stage, controller=of_controller), lines)


def read(job_id: int, stage: int | None, of_controller: bool, offsets: Mapping[str, int]) -> list[Any] | None:
    """The next piece: its file, the offset after it, and its bytes in base64."""
    files = logbook.files(store.get(job_id), stage, controller=of_controller)
    for name, offset, data in logbook.unread(files, offsets):
        return [name, offset, base64.b64encode(data).decode()]
    return None


def lacks_controller() -> bool:
    return controller.is_missing()


def account(cloud: str, placement: list[str | None]) -> str:
    return registry.load(cloud).account(Placement(*placement))


def protocol() -> int:
    return PROTOCOL


def serve_apart() -> None:
    """Starts the controller outside the node's queue. The hook of its autostop waits for this one too."""
    if controller.is_missing():
        with open(controller.log_file(), "ab") as log:
            command = ["sh", "-c", f"({SERVE}) &"]
            subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)


CALLS: dict[str, Callable[..., Any]] = {
    call.__name__: call
    for call in (jobs, cancel, fetch_output, tail, read, lacks_controller, account, protocol, serve_apart)
} | {accept.__name__: accept_once}


def main() -> None:
    """Serves a client on another machine, a line of JSON each way. The first line has variables to set."""
    if sys.argv[1:] == ["any-open"]:
        sys.exit(ownership.HAS_JOBS if store.open_jobs() else 0)
    os.environ.update(json.loads(sys.stdin.readline()))
    # The client may go at any moment, and a laptop that is closed does not say so. This process waits for the timer.
    stand_in = threading.Timer(CLIENT_TAKES, serve_apart)
    # A line that the client could not finish is no call.
    for line in (line for line in sys.stdin if line.endswith("\n")):
        name, arguments = json.loads(line)
        try:
            answer = {"result": CALLS[name](*arguments)}
        except (SkystackError, OSError) as error:
            answer = {"error": str(error), "kind": type(error).__name__}
        if name == accept.__name__:
            stand_in.start()
        elif name == lacks_controller.__name__ and answer == {"result": False} and stand_in.is_alive():
            stand_in.cancel()
        print(ANSWER + json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
