"""The project that a new cluster goes to. An existing one names its own in every call."""

import os

from skystack.clouds.common import identity_cache
from skystack.clouds.gcp import credentials, settings, tokens
from skystack.errors import CloudError

NO_PROJECT = "No GCP project is set. Run `gcloud config set project ID`, or set GOOGLE_PROJECT."


def project() -> str:
    tokens.require_credentials()
    variable = credentials.first_set(credentials.PROJECTS)
    found = settings.current().get("project_id") or (variable and os.environ[variable].strip())
    found = found or tokens.key().get("project_id") or credentials.gcloud_project() or _of_this_machine()
    if not found:
        raise CloudError(NO_PROJECT)
    if not settings.PROJECT.fullmatch(found):
        raise CloudError(f'"{found}" is not the id of a GCP project. Set GOOGLE_PROJECT to one, and not to a number.')
    return str(found)


def confirmed_project() -> str:
    from skystack.clouds.gcp.api import COMPUTE

    return str(COMPUTE.call("GET", f"projects/{project()}")["name"])


def describe(*, may_remember: bool) -> str:
    """Remembered by the caller's surroundings, which spares a dry run the SDK."""
    tokens.require_credentials()
    key = ascii((credentials.fingerprint(), credentials.gcloud_project(), settings.current().get("project_id")))
    if may_remember and (known := identity_cache.recall("gcp-check", key)):
        return str(known)
    detail = f"project {confirmed_project()}"
    identity_cache.remember("gcp-check", key, detail)
    return detail


def email() -> str:
    from skystack.clouds.gcp import api

    # A machine's credentials learn their name with their first token.
    tokens.token()
    if known := getattr(tokens.credentials(), "service_account_email", None):
        return str(known)
    found = api.as_json(api.send("GET", "https://openidconnect.googleapis.com/v1/userinfo", {}))
    if "email" not in found:
        raise CloudError(
            f"These GCP credentials do not tell their email address, which OS Login needs. {tokens.ADVICE}"
        )
    return str(found["email"])


def _of_this_machine() -> str | None:
    if not credentials.is_on_google():
        return None
    from google.auth.compute_engine import _metadata
    from google.auth.exceptions import GoogleAuthError
    from google.auth.transport.requests import Request

    try:
        return str(_metadata.get_project_id(Request()))
    except GoogleAuthError as error:
        raise CloudError(f"{NO_PROJECT} The metadata server says: {error}") from error
