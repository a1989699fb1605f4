"""Access tokens for Resource Manager, from the credentials that Pulumi's provider would use."""

import logging
import os
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skystack.clouds.azure import credentials, endpoints, identity
from skystack.errors import CloudError

if TYPE_CHECKING:
    from azure.core.credentials import AccessToken, TokenCredential

# Seconds before its end from which a token is not used any more.
MARGIN = 120
_LOCK = threading.Lock()
_held: dict[str, "AccessToken"] = {}
# It logs each failure that it also raises.
logging.getLogger("azure.identity").addHandler(logging.NullHandler())


def current(*, refused: str | None = None) -> str:
    """A new one whenever the user's settings change, or in place of one that Azure has refused."""
    key = identity.fingerprint()
    with _LOCK:
        held = _held.get(key)
        if not held or held.token == refused or held.expires_on < time.time() + MARGIN:
            _held.clear()
            held = _held[key] = _fetch()
        return held.token


def _fetch() -> "AccessToken":
    from azure.core.exceptions import ServiceRequestError, ServiceResponseError

    login, places = credentials.login(), endpoints.current()
    try:
        return credential(login, places.authority).get_token(f"{places.audience}/.default")
    # A credential helper, a proxy or a parser can raise anything, and none of it means "gone".
    except Exception as error:
        is_silent = isinstance(error.__cause__ or error, ServiceRequestError | ServiceResponseError)
        lead = "Azure did not answer the sign-in" if is_silent else "The sign-in to Azure failed"
        raise CloudError(f"{lead}: {' '.join(str(error).split())}") from error


def credential(login: credentials.Login, authority: str) -> "TokenCredential":
    from azure import identity

    tenant, client = os.environ.get("ARM_TENANT_ID", ""), os.environ.get("ARM_CLIENT_ID", "")
    options: dict[str, Any] = {
        "authority": authority,
        "disable_instance_discovery": credentials.is_on("ARM_DISABLE_INSTANCE_DISCOVERY"),
        "connection_timeout": 10,
        "read_timeout": 30,
        "retry_total": 2,
    }
    match login.method:
        case "certificate":
            file, password = (os.environ.get(f"ARM_CLIENT_CERTIFICATE_{part}") for part in ("PATH", "PASSWORD"))
            return identity.CertificateCredential(tenant, client, file, password=password or None, **options)
        case "secret":
            return identity.ClientSecretCredential(tenant, client, os.environ["ARM_CLIENT_SECRET"], **options)
        case "oidc":
            return identity.ClientAssertionCredential(tenant, client, _assertion, **options)
        case "managed":
            return identity.ManagedIdentityCredential(client_id=client or None)
        case "default":
            return identity.DefaultAzureCredential(authority=authority)
        case "cli":
            return identity.AzureCliCredential(subscription=login.subscription, process_timeout=60)


def _assertion() -> str:
    if token := os.environ.get("ARM_OIDC_TOKEN"):
        return token
    if file := os.environ.get("ARM_OIDC_TOKEN_FILE_PATH"):
        return Path(file).read_text().strip()
    url, key = (os.environ.get(f"ACTIONS_ID_TOKEN_REQUEST_{part}") for part in ("URL", "TOKEN"))
    if not (url and key):
        raise CloudError("ARM_USE_OIDC needs ARM_OIDC_TOKEN, ARM_OIDC_TOKEN_FILE_PATH, or GitHub's `id-token: write`.")
    import requests

    audience = {"audience": os.environ.get("ARM_OIDC_AUDIENCE") or "api://AzureADTokenExchange"}
    answer = requests.get(url, audience, headers={"Authorization": f"Bearer {key}"}, timeout=30)
    answer.raise_for_status()
    return str(answer.json()["value"])
