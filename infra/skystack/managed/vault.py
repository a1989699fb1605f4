"""Keeps what holds secrets encrypted, under a key that only this home's owner can read."""

import json
from pathlib import Path
from typing import Any

from cryptography.fernet import Fernet, InvalidToken

from skystack.errors import SkystackError
from skystack.system import home

FORMAT = 1


def _key() -> Path:
    return home.folder("managed") / "key"


def key() -> bytes:
    if not _key().exists():
        home.write_once(_key(), Fernet.generate_key().decode())
    return _key().read_bytes()


def seal(path: Path, content: object) -> None:
    text = json.dumps({"version": FORMAT, "content": content})
    home.write_atomically(path, Fernet(key()).encrypt(text.encode()))


def unseal(path: Path) -> Any:
    try:
        sealed = json.loads(Fernet(_key().read_bytes()).decrypt(path.read_bytes()))
    except (OSError, ValueError, InvalidToken):
        raise SkystackError(f"{path} is missing, or cannot be decrypted with {_key()}.", is_final=True) from None
    if sealed["version"] > FORMAT:
        raise SkystackError(
            f"{path} has a newer format than this skystack reads, {FORMAT}. Upgrade skystack.", is_final=True
        )
    return sealed["content"]
