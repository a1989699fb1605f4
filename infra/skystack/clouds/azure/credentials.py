"""Who the caller is, told without an SDK or a call, from what Pulumi's provider reads and in its order."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from skystack.errors import OtherAccountError

Method = Literal["certificate", "secret", "oidc", "managed", "default", "cli"]
CLI_ENVIRONMENTS = {"AzureCloud": "public", "AzureUSGovernment": "usgovernment", "AzureChinaCloud": "china"}


class NoCredentialsError(OtherAccountError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"No Azure credentials were found. {problem}")


class Login(NamedTuple):
    method: Method
    subscription: str


def is_on(variable: str) -> bool:
    return os.environ.get(variable) == "true"


def cli_folder() -> Path:
    return Path(os.environ.get("AZURE_CONFIG_DIR") or "~/.azure").expanduser()


def login() -> Login:
    if (way := method()) == "cli":
        return Login(way, _of_cli()[0])
    needed = ["ARM_SUBSCRIPTION_ID", *["ARM_TENANT_ID", "ARM_CLIENT_ID"] * (way not in ("managed", "default"))]
    if missing := [name for name in needed if not os.environ.get(name)]:
        raise NoCredentialsError(f"Set {' and '.join(missing)} too.")
    return Login(way, os.environ["ARM_SUBSCRIPTION_ID"].lower())


def environment() -> str:
    """Needs no credentials, as a stack's first preview does not."""
    name = os.environ.get("ARM_ENVIRONMENT") or os.environ.get("AZURE_ENVIRONMENT")
    if not name and method() == "cli":
        with suppress(NoCredentialsError):
            name = _of_cli()[1]
    return CLI_ENVIRONMENTS.get(name, name).lower() if name else "public"


def assignee() -> str:
    """The caller as `az role assignment create` takes one, or a placeholder."""
    if method() != "cli":
        return os.environ.get("ARM_CLIENT_ID") or "YOUR_ID"
    with suppress(NoCredentialsError):
        return _of_cli()[2] or "YOUR_ID"
    return "YOUR_ID"


def method() -> Method:
    chosen: dict[Method, object] = {
        "default": is_on("ARM_USE_DEFAULT_AZURE_CREDENTIAL"),
        "certificate": os.environ.get("ARM_CLIENT_CERTIFICATE_PATH"),
        "secret": os.environ.get("ARM_CLIENT_SECRET"),
        "oidc": is_on("ARM_USE_OIDC"),
        "managed": is_on("ARM_USE_MSI"),
    }
    return next((way for way, is_set in chosen.items() if is_set), "cli")


def _of_cli() -> tuple[str, str, str | None]:
    """The subscription, its environment and the user, from the file behind `az account show`, which takes a second."""
    wanted = os.environ.get("ARM_SUBSCRIPTION_ID", "").lower()
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        for known in json.loads((cli_folder() / "azureProfile.json").read_bytes())["subscriptions"]:
            if known["id"].lower() == wanted or (not wanted and known["isDefault"]):
                return known["id"].lower(), known["environmentName"], known.get("user", {}).get("name")
    which = f" with an account that has the subscription {wanted}" * bool(wanted)
    raise NoCredentialsError(f"Run `az login`{which}, or set the ARM_ variables that docs/azure.md lists.")
