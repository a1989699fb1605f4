"""Which subscription the caller works in, and whether it can be used."""

from skystack.clouds.azure import credentials
from skystack.clouds.common import identity_cache
from skystack.clouds.model import ClusterRef
from skystack.errors import CloudError, OtherAccountError

USABLE_STATES = ("Enabled", "PastDue")


def require_account(cluster: ClusterRef) -> None:
    if (found := credentials.subscription()) != cluster.account:
        raise OtherAccountError(
            f"{cluster.name} belongs to the Azure subscription {cluster.account}, and these credentials are for "
            f"{found}. Switch with `az account set --subscription` or ARM_SUBSCRIPTION_ID."
        )


def describe(*, may_remember: bool) -> str:
    """Returns the line that `check` shows. A cached one spares a dry run the SDK and the sign-in."""
    subscription = credentials.subscription()

    def ask() -> str:
        from skystack.clouds.azure import api

        found = api.find(f"/subscriptions/{subscription}") or {}
        if found.get("state") not in USABLE_STATES:
            raise CloudError(f"The Azure subscription {subscription} is {found.get('state', 'missing').lower()}.")
        return f"{found.get('displayName')} ({subscription})"

    return identity_cache.cached("azure-check", credentials.fingerprint(), ask, refresh=not may_remember)
