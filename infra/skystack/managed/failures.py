"""Decides whether a launch that has failed is worth another try."""

import re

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

# What a node says of a task that would fail alike on any other. Only the text gets here, through the agent and Pulumi.
FAULTS_OF_THE_TASK = (
    r"could not be pulled: .*(manifest unknown|no matching manifest|not found|invalid reference|no space left)",
    r"has no bash on its PATH|is not built for this machine's CPU|could be started: (unknown .*flag|invalid argument)",
    r"cannot be (copied to|mounted at) .*(there is nothing at that address|directory not found|NoSuchBucket)",
    r"a mount needs root|the node has no /dev/fuse|a bucket is mounted where the workdir would go|; move one of them",
    r"Node \S+: .*No space left on device|its python3 is older than",
)
# What somebody may mend while the job waits: a login, a right, or what is installed.
FAULTS_OF_THE_SETTING = (
    # The rights of a node's own identity take a while to reach the registry.
    r"could not be pulled: (?!.*The node's identity).*(denied|unauthorized|no basic auth)",
    r"cannot be (copied to|mounted at).*(\b403\b|AccessDenied|not authorized|no credentials for)",
    r"this host lacks .*Install it there|Upgrade skystack",
)


def as_event(error: Exception, job: JobRecord) -> events.Event:
    """Shortages and outages are waited out. What is not known to be one of those, or final, gets a few tries."""
    # The advice of `launch` does not hold for a cluster that is about to go.
    cause = without_advice(error)
    if isinstance(error, SetupFailedError):
        return events.SetupFailed(cause)
    if isinstance(error, NoCapacityError):
        if error.is_denied:
            return events.LaunchFailed(cause, is_hopeless=True)
        if isinstance(error, BrokenMachineError):
            return events.LaunchFailed(cause)
        # What a job has run on may come back, such as the preempted hosts of a Kubernetes.
        is_refusal = error.is_final and not job.is_recovering
        return events.LaunchFailed(cause, is_refusal=True) if is_refusal else events.Delayed(cause)
    if has_code(error, InputError.code, PolicyError.code, BAD_TASK) or any(
        re.search(pattern, cause) for pattern in FAULTS_OF_THE_TASK
    ):
        return events.LaunchFailed(cause, is_refusal=True)
    if is_final(error) or any(re.search(pattern, cause) for pattern in FAULTS_OF_THE_SETTING):
        return events.LaunchFailed(cause, is_hopeless=True)
    return events.Delayed(cause) if isinstance(error, CloudError) else events.LaunchFailed(cause)
