"""Who the caller is, and which project a new cluster goes to. An existing cluster names its own in every call."""

import os

from skystack.clouds.common import identity_cache
from skystack.clouds.gcp import credentials, settings
from skystack.errors import CloudError

NO_PROJECT = "No GCP project is set. Run `gcloud config set project ID`, or set GOOGLE_PROJECT."


def project() -> str:
    """Returns the first project that the config file, a variable, the key, gcloud or this machine names."""
    credentials.require()
    variable = credentials.first_set(credentials.PROJECTS)
    found = settings.SECTION.current().get("project_id") or (variable and os.environ[variable].strip())
    found = found or credentials.key().get("project_id") or credentials.gcloud_project() or _project_of_this_machine()
    if not found:
        raise CloudError(NO_PROJECT)
    if not settings.PROJECT.fullmatch(found):
        raise CloudError(f'"{found}" is not the id of a GCP project. Set GOOGLE_PROJECT to one, and not to a number.')
    return str(found)


def confirmed_project() -> str:
    """Returns the project after Compute Engine has confirmed that the caller can see it."""
    from skystack.clouds.gcp.api import COMPUTE

    return str(COMPUTE.call("GET", f"projects/{project()}")["name"])


def describe(*, may_remember: bool) -> str:
    """Returns the line that `check` shows. A cached one spares a dry run the SDK."""
    credentials.require()
    key = ascii((credentials.fingerprint(), credentials.gcloud_project(), settings.SECTION.current().get("project_id")))
    return identity_cache.cached("gcp-check", key, lambda: f"project {confirmed_project()}", refresh=not may_remember)


def email() -> str:
    from skystack.clouds.gcp.api import OPENID

    # A machine's credentials learn their name with their first token.
    credentials.token()
    if known := getattr(credentials.current(), "service_account_email", None):
        return str(known)
    found = OPENID.call("GET", "userinfo")
    if "email" not in found:
        raise CloudError(
            f"These GCP credentials do not tell their email address, which OS Login needs. {credentials.ADVICE}"
        )
    return str(found["email"])


def _project_of_this_machine() -> str | None:
    if not credentials.is_on_google():
        return None
    from skystack.clouds.gcp.api import METADATA

    try:
        return METADATA.request("GET", "project/project-id").text.strip()
    except CloudError as error:
        raise CloudError(f"{NO_PROJECT} {error}") from error
