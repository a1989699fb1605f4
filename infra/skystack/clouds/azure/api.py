"""Calls to Azure Resource Manager. Every failure is a CloudError."""

import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlencode, urlsplit

from skystack.clouds.azure import endpoints, errors, tokens
from skystack.errors import CloudError, OtherAccountError
from skystack.system import tracing

if TYPE_CHECKING:
    from requests import Response, Session

Json = dict[str, Any]
T = TypeVar("T")
R = TypeVar("R")
# By the part of a path that names a kind of resource. The first that fits holds.
VERSIONS = {
    "/Microsoft.Compute/skus": "2021-07-01",
    "/Microsoft.Compute/disks": "2025-01-02",
    "/Microsoft.Compute/": "2024-11-01",
    "/Microsoft.Network/": "2024-05-01",
    "/Microsoft.ManagedIdentity/": "2024-11-30",
    "/Microsoft.Authorization/": "2022-04-01",
    "/Microsoft.Storage/": "2023-05-01",
    "/Microsoft.DevTestLab/schedules": "2018-09-15",
    "/resourceGroups": "2024-11-01",
    "/providers/": "2024-11-01",
    "/subscriptions/": "2022-12-01",
}
# Seconds before each new try. Callers that must outlast an outage poll, and the rest should fail soon.
PAUSES = (0.5, 1.5)
LONGEST_PAUSE = 30
PASSING = (408, 429, 500, 502, 503, 504)
# Not every 404 means that: an unknown subscription or API version gets one too.
NO_GROUP = ("ResourceGroupNotFound",)
NO_SUCH_THING = (*NO_GROUP, "ResourceNotFound", "NotFound", "RoleDefinitionDoesNotExist")
# Azure says that a subscription does not exist to those who may not see it.
STRANGERS = ("SubscriptionNotFound", "InvalidAuthenticationTokenTenant")


class AzureError(CloudError):
    """Azure has answered, with a refusal."""

    def __init__(self, what: str, error: Mapping[str, Any]) -> None:
        self.code = str(error.get("code"))
        self.is_final = self.code in errors.DENIALS
        super().__init__(f"Azure refused {what}: {self.code}: {' '.join(str(error.get('message')).split())}")


def require_extra() -> None:
    if not (find_spec("pulumi_azure_native") and find_spec("azure") and find_spec("azure.identity")):
        raise CloudError(
            "The SDKs for Azure are not installed. Install skystack with its extra: `pip install '.[azure]'`."
        )


def find(path: str) -> Json | None:
    """None if Azure says that it does not exist."""
    answer = ask("GET", path)
    return None if answer is None else _parsed(answer)


def listing(path: str, query: Mapping[str, str] | None = None) -> list[Json]:
    """The items of every page, and none if the group does not exist. A page may be empty and have a next one."""
    answer, items = ask("GET", path, query, NO_GROUP), []
    while answer is not None:
        page = _parsed(answer)
        if not isinstance(page.get("value"), list):
            raise CloudError(f"Azure's answer to GET {path} is no listing.")
        items += page["value"]
        answer = _send("GET", page["nextLink"]) if page.get("nextLink") else None
    return items


def ask(
    method: str,
    path: str,
    query: Mapping[str, str] | None = None,
    absences: tuple[str, ...] = NO_SUCH_THING,
    body: Json | None = None,
) -> "Response | None":
    """Does not wait for an operation that it starts. None if Azure says that the thing does not exist."""
    require_extra()
    version = next(version for part, version in VERSIONS.items() if part.lower() in path.lower())
    url = f"{endpoints.current().manager}{path}?{urlencode({'api-version': version, **(query or {})})}"
    try:
        return _send(method, url, body)
    except AzureError as error:
        if error.code in absences:
            return None
        raise


def await_operation(started: "Response", what: str, patience: float) -> None:
    """Raises AzureError if it fails. If it outlasts the patience, the caller's own looks must tell."""
    answer, deadline = started, time.monotonic() + patience
    url = started.headers.get("Azure-AsyncOperation")
    while url and time.monotonic() < deadline:
        time.sleep(_asked_pause(answer, 2))
        operation = _parsed(answer := _send("GET", url))
        if operation.get("status") == "Succeeded":
            return
        if operation.get("status") in ("Failed", "Canceled"):
            raise AzureError(what, operation.get("error") or {"code": operation["status"]})


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, items))


@cache
def _session() -> "Session":
    import requests

    return requests.Session()


def _send(method: str, url: str, body: Json | None = None) -> "Response":
    address, what = urlsplit(url), f"{method} {urlsplit(url).path}"
    if (address.scheme, address.hostname) != ("https", urlsplit(endpoints.current().manager).hostname):
        raise CloudError(f"Azure has named {address.scheme}://{address.hostname}, where no token is sent.")
    token = tokens.current()
    answer = _insist(method, url, token, what, body)
    if answer.status_code == 401:
        answer = _insist(method, url, tokens.current(refused=token), what, body)
    if answer.status_code < 300:
        return answer
    try:
        refusal = AzureError(what, answer.json()["error"])
    except (ValueError, KeyError, TypeError, AttributeError):
        refusal = AzureError(what, {"code": f"Http{answer.status_code}", "message": answer.reason})
    raise OtherAccountError(str(refusal)) if refusal.code in STRANGERS else refusal


def _insist(method: str, url: str, token: str, what: str, body: Json | None) -> "Response":
    def sign(request: Any) -> Any:
        # Given as a plain header, it would lose to an entry in ~/.netrc.
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    pauses = list(PAUSES)
    while True:
        try:
            with tracing.span("cloud", what):
                answer = _session().request(method, url, json=body, auth=sign, timeout=(10, 60), allow_redirects=False)
        except OSError as error:
            if not pauses:
                raise CloudError(f"Azure did not answer {what}: {error}") from error
            time.sleep(pauses.pop(0))
            continue
        if answer.status_code not in PASSING or not pauses:
            return answer
        time.sleep(_asked_pause(answer, pauses.pop(0)))


def _asked_pause(answer: "Response", usual: float) -> float:
    asked = answer.headers.get("Retry-After", "")
    return min(int(asked), LONGEST_PAUSE) if asked.isdecimal() else usual


def _parsed(answer: "Response") -> Json:
    try:
        return dict(answer.json())
    except (ValueError, TypeError) as error:
        raise CloudError(f"Azure's answer about {urlsplit(answer.url).path} cannot be read: {error}") from error
