"""The environment in which a job's clusters are made and watched: that of the call which submitted it."""

import hmac
import os
from collections.abc import Mapping

from skystack.clouds import config
from skystack.engine import command
from skystack.engine.backend import Backend
from skystack.managed import order, vault
from skystack.system import home, tracing

# Those that decide how a cloud, a backend or a node is reached. Jobs that differ in others are watched together.
ACCESS = (
    "AWS_", "ARM_", "AZURE_", "CLOUDSDK_", "GCE_", "GCLOUD_", "GOOGLE_", "KUBE", "PULUMI_", "SKYSTACK_", "SSH_AUTH_",
    "HOME", "PYTHONPATH", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY",
)  # fmt: skip


def config_as_it_stands() -> dict[str, str]:
    """The config file and `--config`, as variables."""
    return config.as_it_stands() | {config.FLAGS: os.environ.get(config.FLAGS, "")}


def of_this_call(cluster: str, settings: Mapping[str, str]) -> tuple[dict[str, str], str]:
    """The variables for the job's workers, and a digest of those that reach the clouds."""
    folder = order.folder(cluster)
    variables = {**os.environ, **command.absolute_paths(), **settings, "SKYSTACK_HOME": str(home.location())}
    # The timeline of `--trace` ends with this call.
    variables.pop(tracing.VARIABLE, None)
    variables["PULUMI_BACKEND_URL"] = Backend.current().url
    if variables.get("SKYSTACK_CONFIG"):
        variables["SKYSTACK_CONFIG"] = str(config.path())
    if key := variables.get("GIT_SSH_KEY_PATH"):
        variables["GIT_SSH_KEY_PATH"] = os.path.abspath(os.path.expanduser(key))
    for name in "PATH", "PYTHONPATH":
        if name in variables:
            variables[name] = os.pathsep.join(map(os.path.abspath, variables[name].split(os.pathsep)))
    access = _digest(variables)
    if (folder / order.CATALOG).exists():
        variables["SKYSTACK_CATALOG"] = str(folder / order.CATALOG)
    return variables, access


def _digest(variables: Mapping[str, str]) -> str:
    chosen = sorted(item for item in variables.items() if item[0].upper().startswith(ACCESS))
    return hmac.new(vault.key(), ascii(chosen).encode(), "sha256").hexdigest()[:16]
