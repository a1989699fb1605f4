"""Who the caller is, and which account that is in."""

import hashlib
import os
from typing import NamedTuple

from skystack.clouds.aws.credentials import fingerprint
from skystack.clouds.common import identity_cache
from skystack.errors import CloudError, OtherAccountError


class Caller(NamedTuple):
    account: str
    arn: str


def identify(*, may_remember: bool = True) -> Caller:
    """Returns the caller. It is cached by access key, which never changes account, so a switch is seen at once."""
    from skystack.clouds.aws import api

    def ask() -> Caller:
        answer = api.Service("sts").call("get_caller_identity")
        return Caller(answer["Account"], answer["Arn"])

    endpoints = [os.environ.get(name) for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_STS")]
    key = hashlib.sha256(ascii((api.access_key(), endpoints)).encode()).hexdigest()
    return Caller(*identity_cache.cached("aws-caller", key, ask, refresh=not may_remember))


def require_account(account: str, what: str) -> None:
    """Raises OtherAccountError unless the credentials are for the account that `what` belongs to."""
    if (found := identify()).account != account:
        raise other_account_error(what, account, found.account)


def other_account_error(what: str, account: str, callers: str) -> OtherAccountError:
    return OtherAccountError(
        f"{what} belongs to the AWS account {account}, and these credentials are for {callers}. "
        "Switch to that account, for example with AWS_PROFILE."
    )


def describe(*, may_remember: bool) -> str:
    """Returns the line that `check` shows. A cached one spares a dry run the SDK and the search for credentials."""

    def ask() -> tuple[bool, str]:
        from skystack.clouds.aws.api import NoCredentialsError

        try:
            return True, identify(may_remember=may_remember).arn
        except NoCredentialsError as error:
            return False, str(error)

    is_usable, detail = identity_cache.cached("aws-check", fingerprint(), ask, refresh=not may_remember)
    if not is_usable:
        raise CloudError(detail)
    return detail
