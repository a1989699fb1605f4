"""A local account is one folder on one machine: a random id, and the path that holds the nodes."""

import os
from pathlib import Path

from skystack.errors import CloudError
from skystack.system import home


def current() -> str:
    root = home.folder("local")
    if not (root / "account").exists():
        home.write_once(root / "account", os.urandom(8).hex())
    return f"{(root / 'account').read_text()}:{root}"


def root_of(account: str) -> Path:
    """Where the account's nodes are. On another machine, an empty listing would mean nothing."""
    identity, _, path = account.partition(":")
    try:
        if Path(path, "account").read_text() == identity:
            return Path(path)
    except OSError:
        pass
    raise CloudError(f"The cluster belongs to another local account: {path} as it was on its machine.")
