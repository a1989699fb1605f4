"""Carries the path in a stage's `outputs` to later stages of the pipeline, by way of the controller's disk."""

import os
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from skystack.clusters import connect, index
from skystack.errors import InputError, SkystackError
from skystack.managed import database, events, poll, state_machine, submission
from skystack.managed.record import JobRecord
from skystack.remote import download
from skystack.system import home
from skystack.system.reporting import Reporter
from skystack.task import mounts
from skystack.task.model import Pipeline, Storage, Task


class Handover(NamedTuple):
    # The stage that makes it, with its path and estimated GB there.
    maker: int
    source: str
    size: float
    destination: str


def _path(task: Task, section: str) -> tuple[str, float] | None:
    """Returns the path in `inputs` or `outputs`, with its GB. What is in a bucket needs no carrying."""
    given = task.sections.get(section)
    for typed, size in given.items() if isinstance(given, Mapping) else ():
        if not mounts.URL.match(typed) and not _is_in_bucket(task, mounts.normalise(typed)):
            return mounts.normalise(typed), size
    return None


def _is_in_bucket(task: Task, path: str) -> bool:
    places = (place for place, one in task.file_mounts.items() if isinstance(one, Storage) and one.mode != "COPY")
    return any(PurePosixPath(path).is_relative_to(mounts.normalise(place)) for place in places)


def plan(pipeline: Pipeline) -> dict[int, Handover]:
    """Returns what each stage gets from an earlier one. Raises InputError."""
    found: dict[int, Handover] = {}
    made: list[Handover] = []
    for number, task in enumerate(() if pipeline.group else pipeline.tasks):
        wanted = _path(task, "inputs")
        if made and (wanted or "inputs" not in task.sections):
            path = wanted[0] if wanted else made[-1].source
            source = next((one for one in reversed(made) if one.source == path), made[-1])
            found[number] = source._replace(destination=path)
            if "*" in source.source:
                raise InputError(
                    f"{pipeline.tasks[source.maker].places['outputs']}: name a file or a folder, without *."
                )
            _check_destination(task, path, pipeline.tasks[source.maker].places["outputs"])
        if output := _path(task, "outputs"):
            made.append(Handover(number, *output, output[0]))
    return found


def _check_destination(task: Task, path: str, place: str) -> None:
    taken = [*map(mounts.normalise, task.file_mounts), mounts.normalise("."), "/"]
    if (
        ".." in path.split("/")
        or _is_in_bucket(task, path)
        or any(PurePosixPath(one).is_relative_to(path) for one in taken)
    ):
        raise InputError(
            f"{task.places.get('inputs', place)}: a later stage cannot get this at {path}, where it has its workdir or "
            "a mount. Give that stage another path in `inputs`."
        )


def check_space(pipeline: Pipeline) -> None:
    """Raises InputError if the outputs, by their stated sizes, would not fit on this machine."""
    needed = sum({one.maker: one.size for one in plan(pipeline).values()}.values())
    if needed and needed > (free := shutil.disk_usage(home.folder()).free / 2**30):
        raise InputError(
            f"The stages' outputs, of {needed:g} GB, pass through the controller's disk, which has {free:.0f} GB free. "
            "Mount a bucket in those stages, and write there."
        )


def folder(job: JobRecord) -> str:
    """Returns the name, for `submission.folder`, of the folder that holds a job's outputs."""
    return f"{job.files_folder}/{submission.PRIVATE}/outputs/{job.cluster}"


def _kept(job: JobRecord, stage: int) -> Path:
    return submission.folder(folder(job)) / str(stage)


def with_input(task: Task, job: JobRecord, pipeline: Pipeline) -> Task:
    """Returns the stage's task with a mount of what it gets from an earlier stage."""
    if not (given := plan(pipeline).get(job.stage)):
        return task
    mount = {given.destination: str(_kept(job, given.maker) / "output")}
    places = {**task.places, f"file_mounts.{given.destination}": pipeline.tasks[given.maker].places["outputs"]}
    return replace(task, file_mounts={**task.file_mounts, **mount}, places=places)


def wanted_output(job: JobRecord) -> Handover | None:
    """Returns the output of a stage that has just succeeded, if a later one needs it and it is yet to be fetched."""
    stage = job.stage - 1
    has_just_succeeded = job.stage and job.is_queued and not (job.was_ready or job.outcome or job.parent)
    if not has_just_succeeded or _kept(job, stage).exists():
        return None
    return next((one for one in plan(submission.of(job).pipeline()).values() if one.maker == stage), None)


def save_output(job: JobRecord, reporter: Reporter) -> JobRecord:
    """Fetches the output of a stage that has just succeeded, before its cluster goes. Returns the job after that.

    Raises SkystackError while the cluster may yet answer.
    """
    if not (wanted := wanted_output(job)):
        return job
    stage = job.stage - 1
    if (record := index.get(job.cluster)) and record.nodes:
        submission.remove(f"{folder(job)}/partial")
        (unfinished := submission.folder(folder(job)) / "partial").mkdir(parents=True)
        with ExitStack() as sessions:
            # Its autostop must wait for a long transfer.
            with suppress(SkystackError):
                head = sessions.enter_context(connect.open_agent(record.cluster, record.nodes[0], reporter))
                head.condition(stays=True)
            nodes = [partial(connect.open_agent, record.cluster, node, reporter) for node in record.nodes]
            copied = download.download({wanted.source: str(unfinished / "output")}, nodes, reporter)
        if not (errors := " ".join(copied.errors)):
            os.rename(unfinished, _kept(job, stage))
            return job
        record, observed = poll.observe_nodes(record, None)
        if not observed.loss:
            passing = copied.can_retry and job.failures < state_machine.max_tries_while_running(job) and errors
            if why := observed.unreachable or poll.why_unreachable(record, record.nodes) or passing:
                raise SkystackError(f"The output of its last stage is not fetched yet. {why}")
            return database.apply(job, events.OutputMissing(f"Its output {errors}"))
        return database.apply(job, events.OutputLost(observed))
    return database.apply(job, events.OutputLost(events.Observed(loss="somebody has destroyed it")))
