"""On a controller's cluster, the last step of setup: the code that has arrived takes the place of that in use.

Workers start all the time, so they must never find half of each, nor code whose libraries could not be installed.
"""

import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

from skystack.engine import locks
from skystack.errors import SkystackError
from skystack.managed import controller, hosting, order, store


def adopt() -> None:
    """Raises SkystackError, and changes nothing, if this code cannot carry on with the jobs."""
    for job in store.open_jobs():
        if order.is_kept(job.cluster):
            order.load(job.cluster)
    link = (Path.home() / hosting.RUN).parent
    spare = link.with_name("code-b" if link.resolve().name == "code-a" else "code-a")
    shutil.rmtree(spare, ignore_errors=True)
    shutil.copytree(Path.home() / hosting.INCOMING, spare)
    (new := link.with_name("code-new")).unlink(missing_ok=True)
    new.symlink_to(spare.name)
    new.replace(link)
    # It would go on writing records in the earlier way. Its loop starts it again, and its workers outlive it.
    if holder := re.search(r"\(pid (\d+)\)", locks.holder_of(controller.LOCK) or ""):
        with suppress(ProcessLookupError):
            os.kill(int(holder[1]), signal.SIGKILL)


if __name__ == "__main__":
    try:
        adopt()
    except SkystackError as error:
        sys.exit(str(error))
