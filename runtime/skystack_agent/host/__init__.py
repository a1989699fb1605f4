"""The machine under the node: its hardware, systemd, sudo and mounts."""
