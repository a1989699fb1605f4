"""Who the caller is, and which account that is in."""

import hashlib
import os
from typing import NamedTuple

from skystack.clouds.aws import api
from skystack.clouds.common import identity_cache
from skystack.errors import CloudError, OtherAccountError


class Caller(NamedTuple):
    account: str
    arn: str

    def require_account(self, account: str, what: str) -> None:
        if self.account != account:
            raise OtherAccountError(
                f"{what} belongs to the AWS account {account}, and these credentials are for {self.account}. "
                "Switch to that account, for example with AWS_PROFILE."
            )


def identify(*, may_remember: bool = True) -> Caller:
    """Returns the caller. It is cached by access key, which never changes account, so a switch is seen at once."""

    def ask() -> Caller:
        answer = api.Service("sts").call("get_caller_identity")
        return Caller(answer["Account"], answer["Arn"])

    endpoints = [os.environ.get(name) for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_STS")]
    key = hashlib.sha256(ascii((api.access_key(), endpoints)).encode()).hexdigest()
    return Caller(*identity_cache.cached("aws-caller", key, ask, refresh=not may_remember))


def describe(*, may_remember: bool) -> str:
    """Returns the line that `check` shows. A cached one spares a dry run the SDK and the search for credentials."""

    def ask() -> tuple[bool, str]:
        try:
            return True, identify(may_remember=may_remember).arn
        except api.NoCredentialsError as error:
            return False, str(error)

    is_usable, detail = identity_cache.cached("aws-check", api.fingerprint(), ask, refresh=not may_remember)
    if not is_usable:
        raise CloudError(detail)
    return detail
