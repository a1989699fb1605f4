"""Which subscription the caller works in, and whether it can be used."""

from skystack.clouds.azure import credentials
from skystack.clouds.common import identity_cache
from skystack.clouds.model import ClusterRef
from skystack.errors import CloudError, OtherAccountError

USABLE = ("Enabled", "PastDue")


def fingerprint() -> str:
    return identity_cache.fingerprint(("ARM_", "AZURE_"), [credentials.cli_folder() / "azureProfile.json"])


def insist_on_owner(cluster: ClusterRef) -> None:
    if (found := credentials.login().subscription) != cluster.account:
        raise OtherAccountError(
            f"{cluster.name} belongs to the Azure subscription {cluster.account}, and these credentials are for "
            f"{found}. Switch with `az account set --subscription` or ARM_SUBSCRIPTION_ID."
        )


def describe(*, may_remember: bool) -> str:
    """Remembered by the caller's surroundings, which spares a dry run the SDK and the sign-in."""
    subscription = credentials.login().subscription
    if may_remember and (known := identity_cache.recall("azure-check", fingerprint())):
        return str(known)
    from skystack.clouds.azure import api

    found = api.find(f"/subscriptions/{subscription}") or {}
    if found.get("state") not in USABLE:
        raise CloudError(f"The Azure subscription {subscription} is {found.get('state', 'missing').lower()}.")
    line = f"{found.get('displayName')} ({subscription})"
    identity_cache.remember("azure-check", fingerprint(), line)
    return line
