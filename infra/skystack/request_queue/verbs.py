"""What the queue has to know of a verb."""

from enum import StrEnum


class Lane(StrEnum):
    """Each has workers of its own, so that neither a job nor a teardown queues behind launches."""

    LONG = "long"
    ENDING = "ending"
    SHORT = "short"


# By any word of a verb's name, so that `jobs cancel` is as short as `cancel`.
LANES = {
    **dict.fromkeys(["launch", "run", "start", "apply"], Lane.LONG),
    **dict.fromkeys(["stop", "down", "delete"], Lane.ENDING),
    **dict.fromkeys(["exec", "cancel", "autostop"], Lane.SHORT),
}
# As a command and as a function.
JOBS_LAUNCH, JOBS_CANCEL = ("jobs launch", "jobs_launch"), ("jobs cancel", "jobs_cancel")
# These call `Hooks.before_change` before they change anything, so they can be run as far as that at the call.
REHEARSED = (
    *("launch", "run", "start", "apply", "stop", "down", "exec", "cancel", "autostop"),
    *(*JOBS_LAUNCH, *JOBS_CANCEL, "storage delete", "storage_delete"),
)
BRING_UP = ("launch", "run", "start")
# Machines bill for as long as one of these is not done, so nothing but a restart makes the queue give it up.
WIND_DOWN = ("stop", "down", "autostop", *JOBS_CANCEL)


def lane_of(verb: str) -> Lane | None:
    return next((LANES[word] for word in verb.replace("_", " ").split() if word in LANES), None)
