"""The passphrase that encrypts the secrets of a shared backend's stacks."""

import base64
import hashlib
import os
from pathlib import Path

from skystack.engine.backend import PASSPHRASE, PASSPHRASE_FILE, SECRETS_PROVIDER, Backend


def _given() -> str | None:
    """Returns the passphrase that Pulumi would use, if there is one."""
    if PASSPHRASE in os.environ or not os.environ.get(PASSPHRASE_FILE):
        return os.environ.get(PASSPHRASE)
    try:
        return os.fsdecode(Path(os.environ[PASSPHRASE_FILE]).read_bytes()).strip()
    except OSError:
        return None


def is_for_new_stacks(backend: Backend) -> bool:
    provider = os.environ.get(SECRETS_PROVIDER) or "default"
    return provider == "passphrase" or (provider == "default" and not backend.is_pulumi_cloud)


def opens(salt: str) -> bool:
    """Whether the passphrase fits a stack's `encryptionsalt`, which is v1:SALT:v1:NONCE:CIPHERTEXT."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    if (phrase := _given()) is None:
        return False
    try:
        _, grain, _, nonce, sealed = salt.split(":")
        key = hashlib.pbkdf2_hmac("sha256", os.fsencode(phrase), base64.b64decode(grain), 1_000_000)
        AESGCM(key).decrypt(base64.b64decode(nonce), base64.b64decode(sealed), None)
    except InvalidTag:
        return False
    except ValueError:
        # A form that a newer Pulumi writes says nothing against the passphrase.
        return True
    return True


def advice(backend: Backend) -> str:
    """Says what to set when the passphrase is missing or does not fit."""
    if backend.is_own:
        return (
            f"The stack's secrets were not encrypted for your private backend, {backend.url}. "
            f"Set PULUMI_BACKEND_URL and {PASSPHRASE} to your team's."
        )
    if _given() is None:
        return f"The stacks in {backend.url} need your team's passphrase. Set {PASSPHRASE} or {PASSPHRASE_FILE}."
    variable = PASSPHRASE if PASSPHRASE in os.environ else PASSPHRASE_FILE
    return f"The passphrase in {variable} does not open the stacks in {backend.url}. Set it to your team's."
