"""The KeyPair: one key for each cluster, kept as a secret in its state so that a teammate has it too."""

import os

from skystack.clouds.handler import Handler, Properties
from skystack.clusters import index
from skystack.remote import ssh
from skystack.system import home
from skystack.system.reporting import Reporter


class KeyPair(Handler):
    """Input: clusterId. Outputs: publicKey and privateKey, in OpenSSH's formats."""

    secret_outputs = ("privateKey",)

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        private, public = ssh.key_from_seed(os.urandom(32))
        home.write_atomically(index.key_file(inputs["clusterId"]), private)
        return f"{inputs['clusterId']}-key", inputs | {"publicKey": public, "privateKey": private}
