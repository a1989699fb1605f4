"""What a VM is told when it is made. Anyone on it can read this, so nothing of the task is in it."""

import base64
import json

from skystack.clouds.azure import self_stop
from skystack.clouds.azure.settings import USER
from skystack.clouds.common import cloud_init
from skystack.task.model import Autostop

FOLDER = "/var/lib/skystack"
RUN = f'exec python3 -I -S {FOLDER}/switch.py "$1" "$(cat {FOLDER}/switch.json)"\n'
UNIT = f"""\
[Unit]
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0
[Service]
EnvironmentFile=-/etc/environment
ExecStart=/bin/sh {FOLDER}/switch expire
ExecStop=-/bin/sh {FOLDER}/switch release
Restart=always
RestartSec=5
OOMScoreAdjust=-900
[Install]
WantedBy=multi-user.target
"""


def encoded(identity: str, deadline: int, autostop: Autostop | None) -> str:
    """The deadline may be 0. `bootcmd` comes before all else, so a boot that fails later is still covered."""
    given = self_stop.argument(identity, "down" if autostop and autostop.down else "stop") | {"deadline": deadline}
    files = {"switch.py": self_stop.source(), "switch.json": json.dumps(given), "switch": RUN}
    commands: list[object] = [["mkdir", "-p", FOLDER], *(_writing(f"{FOLDER}/{name}", files[name]) for name in files)]
    if deadline:
        commands.append(_writing(f"/etc/systemd/system/{self_stop.LIFETIME_UNIT}", UNIT))
        commands.append(f"systemctl daemon-reload && systemctl enable --now --no-block {self_stop.LIFETIME_UNIT}")
    else:
        # An image that was made from a node with a lifetime has that node's service.
        commands.append(f"systemctl disable --now --no-block {self_stop.LIFETIME_UNIT} 2>/dev/null || true")
    if autostop and not deadline:
        commands.append(cloud_init.handover(USER, round(autostop.idle_minutes * 60), f"sh {FOLDER}/switch throw"))
    settings = {"write_files": [cloud_init.NO_UPGRADES], "bootcmd": commands}
    return base64.b64encode(f"#cloud-config\n{json.dumps(settings, indent=1)}\n".encode()).decode()


def _writing(path: str, text: str) -> list[str]:
    """At every boot, over what an image may hold. One with a full disk must not empty the file."""
    return ["sh", "-c", 'printf %s "$1" > "$0.new" && mv "$0.new" "$0"', path, text]
