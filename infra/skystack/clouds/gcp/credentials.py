"""Where the caller's credentials and project are, found without an SDK or the network.

The order is that of Pulumi's provider, so that both act as the same caller.
"""

import configparser
import os
from contextlib import suppress
from pathlib import Path

from skystack.clouds.common import identity_cache

TOKEN = "GOOGLE_OAUTH_ACCESS_TOKEN"
# Each holds a key's path, or its text.
KEYS = ("GOOGLE_CREDENTIALS", "GOOGLE_CLOUD_KEYFILE_JSON", "GCLOUD_KEYFILE_JSON", "GOOGLE_APPLICATION_CREDENTIALS")
PROJECTS = ("GOOGLE_PROJECT", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT")
LOGIN_FILE = "application_default_credentials.json"
MAKER = Path("/sys/class/dmi/id/product_name")


def first_set(names: tuple[str, ...]) -> str | None:
    return next((name for name in names if os.environ.get(name)), None)


def gcloud_folder() -> Path:
    return Path(os.environ.get("CLOUDSDK_CONFIG") or "~/.config/gcloud").expanduser()


def login_file() -> Path:
    """The provider looks only here, wherever CLOUDSDK_CONFIG has gcloud put it."""
    return Path("~/.config/gcloud", LOGIN_FILE).expanduser()


def stray_login() -> Path | None:
    """One that the user would expect to count, and that the provider would pass over."""
    file = gcloud_folder() / LOGIN_FILE
    is_stray = os.path.exists(file) and os.path.realpath(file) != os.path.realpath(login_file())
    return file if is_stray and not first_set((TOKEN, *KEYS)) else None


def key_file() -> Path | None:
    """None where a variable holds the key itself. It need not exist."""
    if not (name := first_set(KEYS)):
        return login_file()
    return None if os.environ[name].lstrip().startswith("{") else Path(os.environ[name]).expanduser()


def is_on_google() -> bool:
    """Only then may the metadata server be asked."""
    if os.environ.get("NO_GCE_CHECK", "").lower() == "true":
        return False
    with suppress(OSError):
        return bool(os.environ.get("GCE_METADATA_HOST")) or MAKER.read_text().startswith("Google")
    return False


def has_key() -> bool:
    return bool(first_set(KEYS)) or os.path.exists(login_file())


def has_credentials() -> bool:
    return bool(os.environ.get(TOKEN)) or has_key() or is_on_google()


def gcloud_project() -> str | None:
    """Read from its file, since gcloud takes a second to say it."""
    folder, active = gcloud_folder(), os.environ.get("CLOUDSDK_ACTIVE_CONFIG_NAME")
    with suppress(OSError, ValueError):
        active = active or (folder / "active_config").read_text().strip()
    settings = configparser.RawConfigParser()
    with suppress(configparser.Error, ValueError):
        settings.read(folder / "configurations" / f"config_{active or 'default'}")
    return settings.get("core", "project", fallback=None)


def fingerprint() -> str:
    """Changes when the caller may have."""
    return identity_cache.fingerprint(("GOOGLE_", "GCLOUD_", "CLOUDSDK_"), filter(None, [key_file()]))
