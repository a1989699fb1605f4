"""`jobs queue`, `jobs logs` and `jobs cancel`. Each starts the controller again if it has died."""

import base64
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from skystack.errors import InputError, JobNotFoundError, SkystackError, did_you_mean
from skystack.managed import desk, settings, store
from skystack.managed.site import Hosted, Site, visited
from skystack.managed.view import ManagedJob
from skystack.request_queue import hooks, queries
from skystack.request_queue.model import JOBS_LAUNCH
from skystack.system.reporting import SILENT, Reporter
from skystack.task import input_files

PAUSE = 1


@contextmanager
def _site(reporter: Reporter) -> Iterator[Site]:
    with visited(settings.current().controller, reporter) as site:
        earlier = [Site()] if isinstance(site, Hosted) and store.open_jobs() else []
        if earlier:
            reporter.warn("Earlier jobs still run from this machine. To see them, unset jobs.controller.")
        for place in site, *earlier:
            try:
                place.revive()
            except SkystackError as error:
                reporter.warn(f"{error}\nNo job is started, recovered or cleaned up until it runs.")
        yield site


def _all(site: Site, job_ids: Sequence[int] | None = None) -> list[ManagedJob]:
    return [ManagedJob.from_json(job) for job in site.ask(desk.jobs, None if job_ids is None else list(job_ids))]


def one(site: Site, job_id: int) -> ManagedJob:
    return _all(site, [job_id])[0]


def _named(site: Site, name: str) -> list[ManagedJob]:
    jobs = _all(site)
    if found := [job for job in jobs if job.name == name]:
        return found
    near = did_you_mean(name, [job.name for job in jobs if job.name])
    raise JobNotFoundError(f"No managed job is named {name}.{near}")


def jobs_queue(*, skip_finished: bool = False, reporter: Reporter = SILENT) -> list[ManagedJob]:
    """The managed jobs, oldest first. One whose teardown is still being tried counts as unfinished."""
    with _site(reporter) as site:
        return [job for job in _all(site) if job.ended_at is None or not skip_finished]


def jobs_logs(
    job_id: int | None = None,
    stage: int | str | None = None,
    *,
    name: str | None = None,
    follow: bool = True,
    tail: int | None = None,
    controller: bool = False,
    reporter: Reporter = SILENT,
) -> ManagedJob:
    """Sends the output of every attempt of a job, by default the latest, to `reporter.output`. Returns the job.

    `stage` is the name or the number, from 0, of one task of a pipeline. With `controller`, it sends what the
    controller has done for the job instead.
    """
    if job_id is not None and name is not None:
        raise InputError("Give a job's id or its name, not both.")
    with _site(reporter) as site:
        if not (found := _named(site, name) if name else _all(site, None if job_id is None else [job_id])):
            raise JobNotFoundError("There are no managed jobs.")
        log = _Log(site, found[-1].id, _stage_number(found[-1], stage), controller, tail)
        if follow:
            return _followed(site, log, reporter)
        log.pass_on(reporter)
        return found[-1]


def _stage_number(job: ManagedJob, stage: int | str | None) -> int | None:
    if stage is None:
        return None
    names = [one["name"] for one in job.stages]
    for words in names, [str(number) for number in range(len(names))]:
        if str(stage) in words:
            return words.index(str(stage))
    listed = ", ".join(f"{number} ({name})" if name else str(number) for number, name in enumerate(names))
    raise InputError(f"Managed job {job.id} has no task {stage}, only {listed}.")


class _Log:
    def __init__(self, site: Site, job_id: int, stage: int | None, of_controller: bool, tail: int | None) -> None:
        self.job_id, self.stage, self._site, self._which = job_id, stage, site, (job_id, stage, of_controller)
        self._offsets = {} if tail is None else site.ask(desk.tail, *self._which, tail)

    def pass_on(self, reporter: Reporter) -> None:
        while piece := self._site.ask(desk.read, *self._which, self._offsets):
            name, offset, data = piece
            self._offsets[name] = offset
            reporter.output(base64.b64decode(data))


def follow(site: Site, job_id: int, reporter: Reporter) -> ManagedJob:
    return _followed(site, _Log(site, job_id, None, False, None), reporter)


def _followed(site: Site, log: _Log, reporter: Reporter) -> ManagedJob:
    said = None
    try:
        while True:
            # In this order, the log of a job that has ended is whole.
            job = one(site, log.job_id)
            site.ask(desk.fetch_output, job.id)
            log.pass_on(reporter)
            if job.has_ended or (log.stage is not None and job.stages[log.stage]["status"] == "SUCCEEDED"):
                return job
            if said != (said := (job.status, job.reason)):
                reporter.note(f"Managed job {job.id} is {job.status}. {job.reason or ''}".strip())
            site.revive()
            time.sleep(PAUSE)
    except KeyboardInterrupt:
        reporter.note(f"The job goes on. To end it, run `skystack jobs cancel {log.job_id}`.")
        raise


def jobs_cancel(
    job_ids: Sequence[int] = (), *, name: str | None = None, everything: bool = False, reporter: Reporter = SILENT
) -> list[ManagedJob]:
    """Cancels those of the jobs that have not ended, and returns them once their teardown is verified or has failed."""
    if [bool(job_ids), name is not None, everything].count(True) != 1:
        raise InputError("Give the jobs' ids, or a name, or ask for all of them.")
    for request in queries.live() if hooks.may_have_requests() and not job_ids else ():
        if request.verb in JOBS_LAUNCH:
            reporter.warn(f"The job of {request.title} is yet to come. See `skystack requests cancel {request.id}`.")
    with _site(reporter) as site:
        found = _all(site, job_ids or None) if name is None else _named(site, name)
        chosen = input_files.snapshot_names(
            "jobs", list(dict.fromkeys(job.id for job in found if job.ended_at is None))
        )
        if not chosen:
            return []
        reporter.confirm(f"Cancel managed job {', '.join(map(str, chosen))}?")
        hooks.current().before_change()
        site.ask(desk.cancel, chosen)
        # From here on a request only waits, and leaves its lane to others.
        hooks.current().after_change(found[0].cluster)
        reporter.step("Cancelling")
        while not all(job.has_ended for job in _all(site, chosen)):
            site.revive()
            time.sleep(PAUSE)
        return _all(site, chosen)
