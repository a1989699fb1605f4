"""A VM of the rig whose agent a test drives over SSH, without Pulumi."""

import subprocess

from skystack.remote.agent import Agent
from skystack.remote.ssh import to_instance
from skystack.system.reporting import SILENT


class BareMachine:
    def __init__(self, aws, key):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        self.vm = aws.machine(key.with_suffix(".pub").read_text())
        self.transport = to_instance("node", self.vm.address, "ubuntu", key, aws.proxy_command)

    def agent(self):
        return Agent(self.transport, "node", SILENT)
