"""Where an Azure environment signs people in, and where its Resource Manager answers."""

import os
from functools import cache
from typing import NamedTuple

from skystack.clouds.azure import credentials
from skystack.errors import CloudError


class Endpoints(NamedTuple):
    manager: str
    authority: str
    audience: str


KNOWN = {
    "public": Endpoints(
        "https://management.azure.com", "https://login.microsoftonline.com", "https://management.core.windows.net/"
    ),
    "usgovernment": Endpoints(
        "https://management.usgovcloudapi.net",
        "https://login.microsoftonline.us",
        "https://management.core.usgovcloudapi.net/",
    ),
    "china": Endpoints(
        "https://management.chinacloudapi.cn",
        "https://login.chinacloudapi.cn",
        "https://management.core.chinacloudapi.cn/",
    ),
}


def current() -> Endpoints:
    if host := os.environ.get("ARM_METADATA_HOSTNAME"):
        return _published(host)
    if (name := credentials.environment()) not in KNOWN:
        raise CloudError(f'ARM_ENVIRONMENT: "{name}" is unknown. Expected one of: {", ".join(KNOWN)}.')
    return KNOWN[name]


@cache
def _published(host: str) -> Endpoints:
    import requests

    try:
        answer = requests.get(f"https://{host}/metadata/endpoints?api-version=2022-09-01", timeout=10)
        answer.raise_for_status()
        manager, signing_in = answer.json()["resourceManager"], answer.json()["authentication"]
        return Endpoints(manager.rstrip("/"), signing_in["loginEndpoint"].rstrip("/"), signing_in["audiences"][0])
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise CloudError(f"Azure did not answer at ARM_METADATA_HOSTNAME, {host}: {error}") from error
