"""Decides whether a launch that has failed is worth another try."""

from skystack.errors import (
    BAD_TASK,
    CloudError,
    InputError,
    NoCapacityError,
    PolicyError,
    SetupFailedError,
    has_code,
    is_final,
    without_advice,
)
from skystack.managed import events
from skystack.managed.record import JobRecord
from skystack.provisioning.failover import BrokenMachineError


def as_event(error: Exception, job: JobRecord) -> events.Event:
    """Shortages and outages are waited out. What is not known to be one of those, or final, gets a few tries."""
    # The advice of `launch` does not hold for a cluster that is about to go.
    cause = without_advice(error)
    if isinstance(error, SetupFailedError):
        return events.SetupFailed(cause)
    if isinstance(error, NoCapacityError):
        if error.is_denied:
            return events.LaunchFailed(cause, needs_user=True)
        if isinstance(error, BrokenMachineError):
            return events.LaunchFailed(cause)
        # What a job has run on may come back, such as the preempted hosts of a Kubernetes.
        is_bad_task = error.is_final and not job.is_recovering
        return events.LaunchFailed(cause, is_bad_task=True) if is_bad_task else events.Delayed(cause)
    if has_code(error, InputError.code, PolicyError.code, BAD_TASK):
        return events.LaunchFailed(cause, is_bad_task=True)
    if is_final(error):
        return events.LaunchFailed(cause, needs_user=True)
    return events.Delayed(cause) if isinstance(error, CloudError) else events.LaunchFailed(cause)
