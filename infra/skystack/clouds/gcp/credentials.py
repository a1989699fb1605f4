"""The caller's Google credentials: where they are, and access tokens for them.

They are searched in the order of Pulumi's provider, so that both act as the same caller. Only a token needs
google-auth, which is imported then.
"""

import configparser
import json
import os
import threading
import warnings
from contextlib import suppress
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from skystack.clouds.common import identity_cache
from skystack.errors import CloudError, OtherAccountError

TOKEN = "GOOGLE_OAUTH_ACCESS_TOKEN"
# Each holds a key's path, or its text.
KEYS = ("GOOGLE_CREDENTIALS", "GOOGLE_CLOUD_KEYFILE_JSON", "GCLOUD_KEYFILE_JSON", "GOOGLE_APPLICATION_CREDENTIALS")
PROJECTS = ("GOOGLE_PROJECT", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT")
LOGIN_FILE = "application_default_credentials.json"
PRODUCT_NAME = Path("/sys/class/dmi/id/product_name")
SCOPES = ["https://www.googleapis.com/auth/cloud-platform", "https://www.googleapis.com/auth/userinfo.email"]
ADVICE = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
_LOCK = threading.RLock()


def first_set(names: tuple[str, ...]) -> str | None:
    """Returns the first of these environment variables that has a value."""
    return next((name for name in names if os.environ.get(name)), None)


def gcloud_folder() -> Path:
    return Path(os.environ.get("CLOUDSDK_CONFIG") or "~/.config/gcloud").expanduser()


def login_file() -> Path:
    """Returns the only place where the provider looks for gcloud's login, whatever CLOUDSDK_CONFIG says."""
    return Path("~/.config/gcloud", LOGIN_FILE).expanduser()


def key_file() -> Path | None:
    """Returns the key's file, which need not exist, or None if a variable holds the key itself."""
    if not (name := first_set(KEYS)):
        return login_file()
    return None if os.environ[name].lstrip().startswith("{") else Path(os.environ[name]).expanduser()


def is_on_google() -> bool:
    """Returns whether this machine is Google's. No other may ask the metadata server."""
    if os.environ.get("NO_GCE_CHECK", "").lower() == "true":
        return False
    with suppress(OSError):
        return bool(os.environ.get("GCE_METADATA_HOST")) or PRODUCT_NAME.read_text().startswith("Google")
    return False


def has_key() -> bool:
    return bool(first_set(KEYS)) or os.path.exists(login_file())


def has_credentials() -> bool:
    return bool(os.environ.get(TOKEN)) or has_key() or is_on_google()


def gcloud_project() -> str | None:
    """Reads gcloud's project from its files, since running gcloud takes a second."""
    folder, active = gcloud_folder(), os.environ.get("CLOUDSDK_ACTIVE_CONFIG_NAME")
    with suppress(OSError, ValueError):
        active = active or (folder / "active_config").read_text().strip()
    settings = configparser.RawConfigParser()
    with suppress(configparser.Error, ValueError):
        settings.read(folder / "configurations" / f"config_{active or 'default'}")
    return settings.get("core", "project", fallback=None)


def fingerprint() -> str:
    return identity_cache.fingerprint(("GOOGLE_", "GCLOUD_", "CLOUDSDK_"), filter(None, [key_file()]))


def require_extra() -> None:
    if not (find_spec("pulumi_gcp") and find_spec("google") and find_spec("google.auth")):
        raise CloudError("The SDKs for GCP are not installed. Install skystack with its extra: `pip install '.[gcp]'`.")


def require() -> None:
    """Raises CloudError unless the SDKs are installed and there are credentials that the provider will find."""
    require_extra()
    moved = gcloud_folder() / LOGIN_FILE
    is_moved = os.path.exists(moved) and os.path.realpath(moved) != os.path.realpath(login_file())
    if is_moved and not first_set((TOKEN, *KEYS)):
        raise OtherAccountError(
            "Pulumi does not look for GCP credentials in CLOUDSDK_CONFIG. "
            f"Set GOOGLE_APPLICATION_CREDENTIALS to {moved}."
        )
    if not has_credentials():
        raise OtherAccountError(f"No GCP credentials were found. {ADVICE}")


def key() -> dict[str, Any]:
    """Returns the key's JSON, or {} if the credentials are a token or this machine's own."""
    if os.environ.get(TOKEN) or not has_key():
        return {}
    file, name = key_file(), first_set(KEYS)
    try:
        return dict(json.loads(file.read_bytes() if file else os.environ[name or ""]))
    except (OSError, ValueError, TypeError) as error:
        # The message names the variable and not its value, which may be a mangled key.
        cause = error.strerror if isinstance(error, OSError) else "it is not a JSON object"
        raise OtherAccountError(f"The GCP credentials in {name or file} cannot be read: {cause}. {ADVICE}") from None


def token(rejected: str | None = None) -> str:
    """Returns an access token. `rejected` is one that Google has just turned down, whatever its expiry says."""
    with _LOCK:
        found = current()
        if not found.valid or found.token == rejected:
            _refresh(found)
        return str(found.token)


def current() -> Any:
    """Returns google-auth's credentials, loaded anew when the user's settings change under a long-lived process."""
    with _LOCK:
        return _load(fingerprint())


@lru_cache(maxsize=1)
def _load(_fingerprint: str) -> Any:
    require()
    import google.auth
    from google.auth import compute_engine, impersonated_credentials
    from google.auth.exceptions import GoogleAuthError
    from google.oauth2.credentials import Credentials

    if given := os.environ.get(TOKEN, "").strip():
        found: Any = Credentials(given)
    elif has_key():
        try:
            # It warns against keys from strangers, and this one is the user's own.
            with warnings.catch_warnings(action="ignore"):
                found, _project = google.auth.load_credentials_from_dict(key())
        except (GoogleAuthError, ValueError) as error:
            raise OtherAccountError(f"The GCP credentials are not usable: {error.args[0]} {ADVICE}") from None
        # A person's login has its scopes already, and a request for others would be refused.
        found = found.with_scopes(SCOPES) if getattr(found, "requires_scopes", False) else found
    else:
        found = compute_engine.Credentials()
    target = os.environ.get("GOOGLE_IMPERSONATE_SERVICE_ACCOUNT")
    return impersonated_credentials.Credentials(found, target, SCOPES) if target else found


def _refresh(found: Any) -> None:
    from google.auth.exceptions import GoogleAuthError, RefreshError
    from google.auth.transport.requests import Request

    try:
        found.refresh(partial(Request(), timeout=20))
    except (GoogleAuthError, OSError, ValueError) as error:
        cause = error.args[0] if error.args else error
        if not isinstance(error, RefreshError) or error.retryable:
            raise CloudError(f"GCP did not answer the request for a token: {cause}") from error
        if os.environ.get(TOKEN):
            raise OtherAccountError(f"The GCP credentials are refused: renew {TOKEN}.") from error
        raise OtherAccountError(f"The GCP credentials are refused: {str(cause).rstrip('.')}. {ADVICE}") from error
