"""Identifies a Kubernetes account by a pair of UIDs, since a context's name may come to mean another Kubernetes.

The first is that of kube-system, or empty for a user who may not see it. The second is that of the namespace.
"""

from skystack.clouds.kubernetes.api import Api, ApiError, ignore, path
from skystack.clouds.model import Placement
from skystack.errors import CloudError, OtherAccountError


def account(placement: Placement) -> str:
    api = Api(placement.region)
    own = namespace_uid(api, placement.zone)
    return f"{_system_uid(api)}/{own}"


def namespace_uid(api: Api, namespace: str | None) -> str:
    if uid := _uid(api, namespace):
        return uid
    raise CloudError(f"Kubernetes context {api.context} has no namespace {namespace}.")


def require_account(api: Api, namespace: str | None, account: str, what: str) -> None:
    """Raises OtherAccountError unless the context leads to this account. `what` names the cluster or node."""
    system, _, own = account.partition("/")
    try:
        # A namespace that was deleted took its pods with it, provided that this is the Kubernetes that had it.
        if _uid(api, namespace) == own or (system and _system_uid(api) == system):
            return
    except ApiError as error:
        raise OtherAccountError(str(error)) if error.reason == "Forbidden" else error from None
    raise OtherAccountError(
        f"{what} belongs to the namespace {namespace} with the UID {own}, and the context {api.context} does not "
        "lead to that. Switch to the kubeconfig that it was made with, for example with KUBECONFIG."
    )


def _uid(api: Api, namespace: str | None) -> str:
    found = api.find(path("namespaces", name=namespace))
    return str(found["metadata"]["uid"]) if found else ""


def _system_uid(api: Api) -> str:
    with ignore("Forbidden"):
        return _uid(api, "kube-system")
    return ""
