"""Runs an update again while the cloud does not yet know something that the update has just made."""

import time
from collections.abc import Callable

from skystack.clouds.base import Cloud
from skystack.errors import EngineError
from skystack.system.reporting import Reporter

FIRST_PAUSE, LONGEST_PAUSE = 5, 30


def update_patiently(
    update: Callable[[bool], None],
    cloud: Cloud,
    reporter: Reporter,
    sleep: Callable[[float], None] = time.sleep,
    clock: Callable[[], float] = time.monotonic,
) -> None:
    """Calls `update` until it succeeds, fails for another reason, or the wait that the cloud asks for is over.

    `update` is told whether it has run before. Nothing is destroyed in between: a role or account that was made
    again would be just as new.
    """
    first_failure: float | None = None
    pause = FIRST_PAUSE
    while True:
        try:
            return update(first_failure is not None)
        except EngineError as error:
            setback = cloud.classify(str(error))
            if first_failure is None:
                first_failure = clock()
            if clock() - first_failure >= setback.wait:
                raise
        reporter.step(f"Waiting for {cloud.name} to catch up: {setback.cause}")
        sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE)
