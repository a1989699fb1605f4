"""Calls to Google's REST APIs. Every failure is a CloudError."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from skystack.clouds.gcp import tokens
from skystack.errors import CloudError, OtherAccountError
from skystack.system import tracing

Json = dict[str, Any]
# Seconds before each new try. Callers that must outlast an outage poll, and the rest should fail soon.
PAUSES = (0.5, 2)
# Compute Engine throttles with a 403.
THROTTLED = ("rateLimitExceeded", "userRateLimitExceeded")


class GcpError(CloudError):
    """Google has answered, with a refusal. `code` is its reason, or that of a failed operation."""

    def __init__(self, message: str, status: int, code: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class DeniedError(GcpError, OtherAccountError):
    """The caller has no right to this, in this project."""


@dataclass(frozen=True)
class Service:
    usual: str
    # The one that Pulumi's provider reads.
    variable: str

    @property
    def base(self) -> str:
        return (os.environ.get(self.variable) or self.usual).rstrip("/")

    def call(self, method: str, path: str, body: Json | None = None, **query: str) -> Json:
        return as_json(send(method, f"{self.base}/{path}", query, json=body))

    def find(self, path: str) -> Json | None:
        """None if Google says that there is no such thing."""
        with unless_missing():
            return self.call("GET", path)
        return None

    def remove(self, path: str) -> None:
        with unless_missing():
            self.call("DELETE", path)

    def pages(self, path: str, **query: str) -> Iterator[Json]:
        """A page may be empty and still have a next one."""
        page = self.call("GET", path, None, **query)
        yield page
        while token := page.get("nextPageToken"):
            page = self.call("GET", path, None, **query, pageToken=token)
            yield page

    def listing(self, path: str, key: str = "items", **query: str) -> list[Json]:
        return [item for page in self.pages(path, **query) for item in page.get(key, ())]


COMPUTE = Service("https://compute.googleapis.com/compute/v1/", "GOOGLE_COMPUTE_CUSTOM_ENDPOINT")
IAM = Service("https://iam.googleapis.com/v1/", "GOOGLE_IAM_BETA_CUSTOM_ENDPOINT")
RESOURCE_MANAGER = Service("https://cloudresourcemanager.googleapis.com/v1/", "GOOGLE_RESOURCE_MANAGER_CUSTOM_ENDPOINT")
OS_LOGIN = Service("https://oslogin.googleapis.com/v1/", "GOOGLE_OS_LOGIN_CUSTOM_ENDPOINT")


def send(method: str, url: str, query: Mapping[str, str], *, is_anonymous: bool = False, **content: Any) -> bytes:
    """Tries again after a passing fault, so it is only for requests that may be made twice."""
    token, is_renewed = None if is_anonymous else tokens.token(), False
    pauses = list(PAUSES)
    while True:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            with tracing.span("cloud", _what(method, url)):
                answer = _session().request(method, url, params=query, headers=headers, timeout=(10, 60), **content)
        # A proxy or a bad address can raise either, and neither means "gone".
        except (OSError, ValueError) as error:
            if not pauses:
                raise CloudError(f"GCP could not be reached for {_what(method, url)}: {error}") from error
        else:
            if answer.status_code < 300:
                return bytes(answer.content)
            if answer.status_code == 401 and token and not is_renewed:
                token, is_renewed = tokens.token(refused=token), True
                continue
            refusal = _refusal(_what(method, url), answer)
            if not pauses or not (refusal.status == 429 or refusal.status >= 500 or refusal.code in THROTTLED):
                raise refusal
        time.sleep(pauses.pop(0))


@contextmanager
def unless_missing() -> Iterator[None]:
    try:
        yield
    except GcpError as error:
        if error.status != 404:
            raise


def as_json(content: bytes) -> Json:
    with suppress(ValueError):
        if isinstance(found := json.loads(content), dict):
            return found
    raise CloudError("GCP's answer is not JSON. Is a proxy in the way?")


@cache
def _session() -> Any:
    tokens.require_extra()
    import requests

    session = requests.Session()
    # Without an `auth` of its own, it would put an entry of ~/.netrc in the token's place.
    session.auth = lambda request: request
    return session


def _what(method: str, url: str) -> str:
    return f"{method} {url.rpartition('/v1/')[2]}"


def _refusal(what: str, answer: Any) -> GcpError:
    status, code, message = answer.status_code, "", answer.reason
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        error = answer.json()["error"]
        message, code = error["message"], error.get("status", "")
        code = error["errors"][0]["reason"]
    kind = DeniedError if status in (401, 403) and code not in THROTTLED else GcpError
    return kind(f"GCP refused {what}: Error {status}: {message}{f', {code}' * bool(code)}", status, code)
