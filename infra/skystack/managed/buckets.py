"""A job's buckets. One that is not persistent outlives each of the job's clusters, and goes with the job."""

from collections.abc import Iterator
from dataclasses import replace

from skystack.clouds import buckets
from skystack.clusters import ownership
from skystack.errors import CloudError
from skystack.system.reporting import Reporter
from skystack.task.buckets import Address, split_url
from skystack.task.model import Pipeline, Storage, Task
from skystack.verbs import storage


def for_attempt(task: Task, *, is_filled: bool) -> Task:
    """A second upload would overwrite what the job has written since the first."""

    def lasting(mount: str | Storage) -> str | Storage:
        if isinstance(mount, str):
            return mount
        is_upload = mount.source and "://" not in mount.source
        return replace(mount, persistent=True, source=None if is_upload and is_filled else mount.source)

    return replace(task, file_mounts={place: lasting(mount) for place, mount in task.file_mounts.items()})


def turn_off_soft_delete(cluster: str, pipeline: Pipeline, reporter: Reporter) -> None:
    """For the job's temporary buckets, which its clusters have made as lasting ones."""
    try:
        for address in _temporary(cluster, pipeline):
            buckets.store(address.store).turn_off_soft_delete(address)
    except CloudError as error:
        reporter.warn(f"What the job deletes from its temporary buckets may bill for some days: {error}")


def release(cluster: str, pipeline: Pipeline, reporter: Reporter) -> None:
    """Deletes the job's temporary buckets. Raises SkystackError."""
    for address in _temporary(cluster, pipeline):
        storage.delete_verified(address)
        reporter.note(f"{address} is gone (verified).")


def _temporary(cluster: str, pipeline: Pipeline) -> Iterator[Address]:
    """The buckets that were made for this job and that no stage wants kept."""
    given = [mount for task in pipeline.tasks for mount in task.file_mounts.values() if isinstance(mount, Storage)]
    doomed = {one.name for one in given if not one.persistent} - {one.name for one in given if one.persistent}
    for address, _ in filter(None, map(split_url, ownership.buckets(cluster))):
        if address.name in doomed and buckets.store(address.store).tags(address).get(ownership.MADE_FOR) == cluster:
            yield address
