"""Pieces of the cloud-init settings that a VM gets on any cloud."""

from skystack_agent.host.daemons import HANDED_OVER
from skystack_agent.node import STATE

# Seconds, beyond the idle time, for a client to reach a new node and hand autostop to the agent.
HANDOVER = 1800
# Automatic upgrades hold apt's lock against setup, and can swap the driver under a running job.
NO_UPGRADES = {"path": "/etc/apt/apt.conf.d/99skystack", "content": 'APT::Periodic::Enable "0";\n'}
# Not through systemd-run, which would wait for a bus that comes only after this stage of the boot.
UNLESS_WATCHED = """\
cat > /run/systemd/system/skystack-handover.service <<'END'
[Service]
EnvironmentFile=-/etc/environment
ExecStart=/bin/sh -c 'sleep {seconds} && [ ! -e {trace} ] && exec {leave} || true'
END
systemctl daemon-reload
systemctl start --no-block skystack-handover.service
"""


def handover(user: str, idle_seconds: int, leave: str) -> str:
    """A boot command that runs the plain words `leave` later, unless autostop has been armed by then."""
    trace = f"/home/{user}/{STATE}/{HANDED_OVER}"
    return UNLESS_WATCHED.format(seconds=idle_seconds + HANDOVER, trace=trace, leave=leave)
