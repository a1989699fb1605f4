"""What an instance is told when it is made. Anyone on it can read this, so nothing of the task is in it."""

import json
from pathlib import Path

from skystack.clouds.aws.settings import USER
from skystack.clouds.common import cloud_init

LIFETIME_UNIT = "skystack-lifetime.service"
# It reads the clock again and again, which a suspended or late machine cannot fool.
LIFETIME = """\
cat > /etc/systemd/system/{unit} <<'END'
[Service]
EnvironmentFile=-/etc/environment
ExecStart=/bin/sh -c 'until [ $$(date +%%s) -ge {deadline} ]; do sleep 2; done; {first}exec systemctl poweroff -i'
Restart=on-failure
RestartSec=5
[Install]
WantedBy=multi-user.target
END
systemctl daemon-reload
systemctl enable --now --no-block {unit}
"""
# In /run, so that no image of the disk has it.
RELEASE_FILE = "/run/skystack-release-address"


def node_program() -> str:
    return Path(__file__).with_name("on_node.py").read_text()


def text(deadline: int, idle_seconds: int | None, clearing: str = "", *, address: str = "", region: str = "") -> str:
    """Returns the cloud-config. The deadline may be 0, and `address` is the allocation id of the node's Elastic IP.

    `bootcmd` comes before all else, so a boot that fails later is still covered.
    """
    commands: list[object] = [clearing] if clearing else []
    if deadline:
        first = ""
        if address:
            commands.append(f"cat > {RELEASE_FILE} <<'END_OF_PROGRAM'\n{node_program()}END_OF_PROGRAM\n")
            first = f"timeout 30 python3 -I -S {RELEASE_FILE} release {region} {address}; "
        commands.append(LIFETIME.format(unit=LIFETIME_UNIT, deadline=deadline, first=first))
    else:
        # An image that was made from a node with a lifetime holds that node's deadline.
        commands.append(f"systemctl disable --now --no-block {LIFETIME_UNIT} 2>/dev/null || true")
    if idle_seconds is not None and not deadline:
        commands.append(cloud_init.handover(USER, idle_seconds, "systemctl poweroff -i"))
    settings = {"user": {"name": USER}, "write_files": [cloud_init.NO_UPGRADES], "bootcmd": commands}
    return f"#cloud-config\n{json.dumps(settings, indent=1)}\n"
