"""A call with its surroundings, which hold credentials, encrypted for as long as it has to wait."""

import hashlib
import os
import pickle
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from skystack.errors import SkystackError
from skystack.request_queue import machine, store
from skystack.system import home

NONCE = 12


class Call(NamedTuple):
    python: str
    environment: dict[str, str]
    folder: str
    umask: int
    # Pickled for the worker. The dispatcher may be of another installation, and never opens it.
    work: bytes


def _cipher() -> AESGCM:
    """With the boot in the key, a backup of the home opens nothing."""
    file = store.folder() / "key"
    if not file.exists():
        home.write_once(file, os.urandom(32).hex())
    return AESGCM(hashlib.sha256(file.read_bytes() + machine.boot_secret()).digest())


def seal(call: Call) -> bytes:
    nonce = os.urandom(NONCE)
    return nonce + _cipher().encrypt(nonce, pickle.dumps(tuple(call)), None)


def unseal(sealed: bytes) -> Call:
    try:
        return Call(*pickle.loads(_cipher().decrypt(sealed[:NONCE], sealed[NONCE:], None)))
    except InvalidTag:
        raise SkystackError(f"The request cannot be opened: {store.folder() / 'key'} has changed.") from None
