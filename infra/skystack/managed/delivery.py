"""Brings the downloads of managed jobs from a controller's cluster to this machine.

The controller knows only a token for each submission. The destinations stay here, so it can write nowhere else.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from skystack.clusters import download_notices, ownership
from skystack.hosting import controller_cluster
from skystack.hosting.client import RemoteHost, open_host
from skystack.hosting.host import Host
from skystack.managed import downloads as on_controller
from skystack.managed import settings
from skystack.provisioning import downloads
from skystack.remote.download import Copied
from skystack.supervisor import watches
from skystack.system import home
from skystack.system.reporting import SILENT, Reporter

FORMAT = 1
WATCH = "delivery"
# The watch looks once in this many of the controller's cycles.
CYCLES = 3
# After these, the files wait on the controller for a command to fetch them.
MAX_UNATTENDED_TRIES = 6


@contextmanager
def staging(host: Host, token: str, paths: Mapping[str, str]) -> Iterator[Mapping[str, str]]:
    """Surrounds a submission, and yields the paths at which the host is to save these downloads."""
    if not (paths and isinstance(host, RemoteHost)):
        yield paths
        return
    destinations = [local + "/" if os.path.isdir(local) else local for local in paths.values()]
    # It takes over if this process is killed.
    held = _add_watch(f"-{token}", is_held=True)
    content = json.dumps({"version": FORMAT, "destinations": destinations})
    home.write_atomically(home.folder("downloads", host.name) / token, content)
    try:
        yield {
            remote: f"{ownership.STAGED}/{token}/{downloads.JOB}/{number}/{_name(local)}{'/' * local.endswith('/')}"
            for number, (remote, local) in enumerate(zip(paths, destinations, strict=True))
        }
    finally:
        _add_watch("", is_held=False)
        held.remove()


def _name(local: str) -> str:
    return os.path.basename(local.rstrip("/")) or "root"


def _add_watch(suffix: str, *, is_held: bool) -> watches.Watch:
    return watches.add(
        WATCH + suffix,
        f"{__name__}:{deliver_in_background.__name__}",
        {},
        interval=CYCLES * settings.current().pace().cycle,
        log=home.folder("downloads") / "watch.log",
        survives_reboot=True,
        is_held=is_held,
    )


def deliver_in_background() -> bool:
    """The function of the watch."""
    with open_host(settings.current().controller, SILENT) as host:
        if not isinstance(host, RemoteHost):
            cause = (
                "its controller's cluster is gone, or no longer in the config file. Some files may not have arrived."
            )
            download_notices.add(WATCH, "a managed job", [cause])
        return deliver(host, SILENT, is_unattended=True)


def deliver(host: Host, reporter: Reporter, *, is_unattended: bool = False) -> bool:
    """Fetches the files that wait for this machine. Returns whether no more are to come."""
    if not isinstance(host, RemoteHost):
        return True
    if not (known := ownership.awaited_downloads(host.name)):
        return True
    is_done = True
    with downloads.locked(host.name):
        # Read before the jobs are, so that a submission under way keeps its watch and its destinations.
        earlier = {watch.key: watch for watch in watches.everything()}
        staged = [one for one in host.call(on_controller.list_staged) if one[1] in known]
        # `down` of a stopped controller takes a token that is left for files that have not come.
        settled = {token for token in known if f"{WATCH}-{token}" not in earlier} | {one[1] for one in staged}
        for job_id, token, failures, entries in staged:
            is_due = True
            if entries is None:
                is_done = False
            elif not (is_unattended and failures >= MAX_UNATTENDED_TRIES):
                result = _deliver_job(host, int(job_id), known[token], entries, reporter)
                if is_unattended and (not result.can_retry or failures + 1 == MAX_UNATTENDED_TRIES):
                    download_notices.add(f"{token}-{int(job_id)}", f"managed job {int(job_id)}", result.errors)
                is_due = result.can_retry
                is_done &= not is_due
            if is_due:
                settled.discard(token)
        for token in settled:
            known[token].unlink(missing_ok=True)
        if is_done and WATCH in earlier:
            earlier[WATCH].remove()
    return is_done


def _deliver_job(host: RemoteHost, job_id: int, file: Path, entries: list[str], reporter: Reporter) -> Copied:
    folder = f"~/{controller_cluster.HOME}/{ownership.STAGED}/{file.name}/{job_id}"
    destinations = [one.replace(downloads.JOB, str(job_id)) for one in json.loads(file.read_text())["destinations"]]
    paths = {f"{folder}/{entry}": local for entry, local in _places(entries, destinations).items()}
    result = downloads.fetch(host.record, paths, reporter)
    result.errors = [re.sub(rf"{re.escape(folder)}/\d+/", "", error) for error in result.errors]
    if result.can_retry:
        result.errors.append(f"The files wait on {host.name}. `skystack jobs wait {job_id}` tries again.")
    host.call(on_controller.mark_delivered, job_id, result.errors, result.can_retry)
    return result


def _places(entries: list[str], destinations: list[str]) -> dict[str, str]:
    """Returns the local path of each entry that is a destination, or another node's file of that name."""
    places = {}
    for number, local in enumerate(destinations):
        stem, extension = map(re.escape, os.path.splitext(_name(local)))
        for entry in entries:
            if re.fullmatch(rf"{number}/{stem}(\.node\d+)?{extension}", entry):
                places[entry] = os.path.join(os.path.dirname(local.rstrip("/")), os.path.basename(entry))
    return places
