"""The caller's AWS credentials, as far as they can be known without botocore, which finds them."""

import os

from skystack.clouds.common import identity_cache


def fingerprint() -> str:
    """Returns a hash that changes whenever the credentials may have."""
    files = [
        os.environ.get(name) for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_LOGIN_CACHE_DIRECTORY")
    ]
    usual = ["~/.aws/credentials", "~/.aws/config", "~/.aws/sso/cache", "~/.aws/login/cache"]
    return identity_cache.fingerprint(("AWS_",), [*filter(None, files), *usual])
