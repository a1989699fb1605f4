"""Access tokens for the ambient credentials, through google-auth."""

import json
import os
import threading
import warnings
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import Any

from skystack.clouds.gcp import credentials as surroundings
from skystack.errors import CloudError, OtherAccountError

SCOPES = ["https://www.googleapis.com/auth/cloud-platform", "https://www.googleapis.com/auth/userinfo.email"]
ADVICE = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
_LOCK = threading.RLock()


def require_extra() -> None:
    if not (find_spec("pulumi_gcp") and find_spec("requests") and find_spec("google") and find_spec("google.auth")):
        raise CloudError("The SDKs for GCP are not installed. Install skystack with its extra: `pip install '.[gcp]'`.")


def require_credentials() -> None:
    require_extra()
    if stray := surroundings.stray_login():
        raise OtherAccountError(
            "Pulumi does not look for GCP credentials in CLOUDSDK_CONFIG. "
            f"Set GOOGLE_APPLICATION_CREDENTIALS to {stray}."
        )
    if not surroundings.has_credentials():
        raise OtherAccountError(f"No GCP credentials were found. {ADVICE}")


def token(refused: str | None = None) -> str:
    """`refused` is one that Google has just turned down, whatever its expiry says."""
    with _LOCK:
        found = credentials()
        if not found.valid or found.token == refused:
            _refresh(found)
        return str(found.token)


def credentials() -> Any:
    """New ones whenever the user's settings change, so that a long-lived caller follows them."""
    with _LOCK:
        return _credentials(surroundings.fingerprint())


def key() -> dict[str, Any]:
    """Empty where the credentials are not a key's."""
    if os.environ.get(surroundings.TOKEN) or not surroundings.has_key():
        return {}
    file, name = surroundings.key_file(), surroundings.first_set(surroundings.KEYS)
    try:
        return dict(json.loads(file.read_bytes() if file else os.environ[name or ""]))
    except (OSError, ValueError, TypeError) as error:
        # Named by its variable, whose value may be a mangled key.
        cause = error.strerror if isinstance(error, OSError) else "it is not a JSON object"
        raise OtherAccountError(f"The GCP credentials in {name or file} cannot be read: {cause}. {ADVICE}") from None


@lru_cache(maxsize=1)
def _credentials(_: str) -> Any:
    require_credentials()
    import google.auth
    from google.auth import compute_engine, impersonated_credentials
    from google.auth.exceptions import GoogleAuthError
    from google.oauth2.credentials import Credentials

    if given := os.environ.get(surroundings.TOKEN, "").strip():
        found: Any = Credentials(given)
    elif surroundings.has_key():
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
            raise CloudError(f"GCP could not be reached for a token: {cause}") from error
        if os.environ.get(surroundings.TOKEN):
            raise OtherAccountError(f"The GCP credentials are refused: renew {surroundings.TOKEN}.") from error
        raise OtherAccountError(f"The GCP credentials are refused: {str(cause).rstrip('.')}. {ADVICE}") from error
