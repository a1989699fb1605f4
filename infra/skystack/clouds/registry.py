"""Finds clouds by name: the built-in ones, and those of the `skystack.clouds` entry point."""

from functools import cache

from skystack.clouds.base import Cloud, import_object
from skystack.errors import CloudError

# Listed here because reading entry points would double the time of `skystack status`.
BUILT_IN = {
    "aws": "skystack.clouds.aws.cloud:AwsCloud",
    "azure": "skystack.clouds.azure.cloud:AzureCloud",
    "gcp": "skystack.clouds.gcp.cloud:GcpCloud",
    "kubernetes": "skystack.clouds.kubernetes.cloud:KubernetesCloud",
    "local": "skystack.clouds.local.cloud:LocalCloud",
    "ssh": "skystack.clouds.ssh.cloud:SshCloud",
}


@cache
def _installed() -> dict[str, str]:
    from importlib.metadata import entry_points

    return {**{point.name: point.value for point in entry_points(group="skystack.clouds")}, **BUILT_IN}


def names() -> list[str]:
    return sorted(_installed())


def has(name: str) -> bool:
    return name in BUILT_IN or name in _installed()


@cache
def load(name: str) -> Cloud:
    if not has(name):
        raise CloudError(f"The cloud {name} is not installed. Installed: {', '.join(names())}.")
    cloud: Cloud = import_object(BUILT_IN.get(name) or _installed()[name])()
    if not hasattr(cloud, "supported_fields"):
        # Its traits would be ignored in silence, among them the delay that makes an empty listing credible.
        raise CloudError(f"The plugin for the cloud {name} was written for an older skystack. Upgrade or uninstall it.")
    return cloud


def credential_prefixes() -> tuple[str, ...]:
    """Returns how the environment variables that choose any installed cloud's credentials begin."""
    return tuple(prefix for name in names() for prefix in load(name).traits.credential_prefixes)
