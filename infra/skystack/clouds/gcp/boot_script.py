"""What an instance is told when it is made. Anyone on it can read this, so nothing of the task is in it."""

from skystack.clouds.common import cloud_init
from skystack.clouds.gcp.instances import LOGIN

# The login without OS Login. Google's guest agent makes it.
USER = "gcpuser"
# All of Google's images have the guest agent, which runs this late in each boot. Only some have cloud-init.
# Automatic upgrades hold apt's lock against setup, and can swap the driver under a running job.
STARTUP = """\
#!/bin/sh
[ ! -d /etc/apt/apt.conf.d ] || echo 'APT::Periodic::Enable "0";' > /etc/apt/apt.conf.d/99skystack
"""


def of(public_key: str, os_login_user: str | None, idle_seconds: int | None, clearing: str = "") -> dict[str, str]:
    user, script = os_login_user or USER, STARTUP + clearing
    if idle_seconds is not None:
        script += cloud_init.handover(user, idle_seconds, "systemctl poweroff -i")
    keys = {"enable-oslogin": "FALSE", "ssh-keys": f"{USER}:{public_key.strip()}", "block-project-ssh-keys": "TRUE"}
    return {"startup-script": script, LOGIN: user, **({"enable-oslogin": "TRUE"} if os_login_user else keys)}
