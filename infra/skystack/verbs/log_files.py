"""`logs --sync-down`."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO

from skystack.errors import JobNotFoundError, SkystackError
from skystack.remote.agent import Agent
from skystack.remote.jobs import Job
from skystack.system.reporting import SILENT, Reporter
from skystack.verbs import jobs

USUAL_FOLDER = "~/sky_logs"


def download_logs(
    cluster: str,
    job_ids: Sequence[int | str] = (),
    *,
    folder: str | os.PathLike[str] = USUAL_FOLDER,
    reporter: Reporter = SILENT,
) -> dict[int, Path]:
    """Saves what these jobs have printed so far, and returns each one's file. Raises JobNotFoundError.

    An id may be a glob, such as "*". Without ids, it is the latest job.
    """
    saved = {}
    with jobs.reach(cluster, reporter)[1] as agent:
        for job in _chosen(agent, cluster, [job_ids] if isinstance(job_ids, str) else job_ids):
            reporter.step(f"Downloading the log of job {job.id}")
            saved[job.id] = log_folder(Path(folder, cluster), job.id, job.submitted_at) / "run.log"
            with saving_output(saved[job.id]) as writer:
                jobs.stream(agent, job.id, writer, follow=False)
    return saved


def log_folder(parent: Path, job_id: int, submitted_at: float) -> Path:
    """Named by the job's time too, since a later cluster of the same name counts its jobs from 1 again."""
    name = f"{int(job_id)}-{time.strftime('%Y-%m-%d-%H-%M-%S', time.gmtime(submitted_at))}"
    return parent.expanduser().absolute() / name


def _chosen(agent: Agent, cluster: str, patterns: Sequence[int | str]) -> list[Job]:
    if not patterns:
        return [agent.job(None)]
    known, chosen = agent.jobs(), set[Job]()
    for pattern in patterns:
        if not (found := [job for job in known if fnmatchcase(str(job.id), str(pattern))]):
            raise JobNotFoundError(f"{cluster} has no job {pattern}.")
        chosen.update(found)
    return [job for job in known if job in chosen]


class _Writer(Reporter):
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def output(self, data: bytes) -> None:
        self._file.write(data)


@contextmanager
def saving_output(path: Path) -> Iterator[Reporter]:
    """A reporter whose output goes to this file. An earlier copy stays unless this one arrives whole."""
    partial = path.with_name(f".{os.urandom(6).hex()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                yield _Writer(file)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise SkystackError(f"{path} cannot be written: {error.strerror}.") from error
