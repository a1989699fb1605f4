"""Whose credentials these are. The answer is kept for a short while, never with the credentials."""

import hashlib
import os
from typing import NamedTuple

from skystack.clouds.aws.credentials import fingerprint
from skystack.clouds.common import identity_cache
from skystack.clouds.model import ClusterRef
from skystack.errors import CloudError, OtherAccountError


class Caller(NamedTuple):
    account: str
    arn: str


def identify(*, may_remember: bool = True) -> Caller:
    """Remembered by access key, which belongs to one account for good, so a switch is seen at once."""
    from skystack.clouds.aws import api

    endpoints = [os.environ.get(name) for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_STS")]
    key = hashlib.sha256(ascii((api.access_key(), endpoints)).encode()).hexdigest()
    if may_remember and (known := identity_cache.recall("aws-caller", key)):
        return Caller(*known)
    answer = api.Service("sts").call("get_caller_identity")
    found = Caller(answer["Account"], answer["Arn"])
    identity_cache.remember("aws-caller", key, found)
    return found


def insist_on(account: str, what: str) -> None:
    if (found := identify()).account != account:
        raise mismatch(what, account, found.account)


def mismatch(what: str, account: str, callers: str) -> OtherAccountError:
    return OtherAccountError(
        f"{what} belongs to the AWS account {account}, and these credentials are of {callers}. "
        "Switch to that account, for example with AWS_PROFILE."
    )


def insist_on_owner(cluster: ClusterRef) -> None:
    insist_on(cluster.account, cluster.name)


def describe(*, may_remember: bool) -> str:
    """Remembered by the caller's surroundings, which spares a dry run the SDK and the search for credentials."""
    known = identity_cache.recall("aws-check", fingerprint()) if may_remember else None
    if known is None:
        from skystack.clouds.aws.api import NoCredentialsError

        try:
            known = True, identify(may_remember=may_remember).arn
        except NoCredentialsError as error:
            known = False, str(error)
        identity_cache.remember("aws-check", fingerprint(), known)
    is_usable, detail = known
    if not is_usable:
        raise CloudError(detail)
    return str(detail)
