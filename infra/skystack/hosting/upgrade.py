"""The last step of setup on a controller's cluster: the code that has arrived replaces the code in use.

Workers start all the time, so they must never find half of each, nor code whose libraries could not be installed.
"""

import shutil
import sys
from pathlib import Path

from skystack.clusters.ownership import CONTROLLER_RUN
from skystack.errors import SkystackError
from skystack.hosting.controller_cluster import INCOMING
from skystack.supervisor import controller, startup


def activate() -> None:
    """Switches to this code. Raises SkystackError, and changes nothing, if it cannot carry on with the open work."""
    for entry in controller.CONTROLLERS.values():
        if entry.is_in_use():
            entry.load().check_records()
    link = (Path.home() / CONTROLLER_RUN).parent
    spare = link.with_name("code-b" if link.resolve().name == "code-a" else "code-a")
    shutil.rmtree(spare, ignore_errors=True)
    shutil.copytree(Path.home() / INCOMING, spare)
    (new := link.with_name("code-new")).unlink(missing_ok=True)
    new.symlink_to(spare.name)
    new.replace(link)
    # It would go on running the old code. Its loop starts it again, and its workers outlive it.
    startup.stop()
    startup.kill_standalone_controller()


if __name__ == "__main__":
    try:
        activate()
    except SkystackError as error:
        sys.exit(str(error))
