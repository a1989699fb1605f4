"""The error table: what each of Azure's refusals rules out."""

import re

from skystack.clouds.model import LaunchFailure, Scope

SHORTAGES = (
    "AllocationFailed", "ZonalAllocationFailed", "OverconstrainedAllocationRequest",
    "OverconstrainedZonalAllocationRequest", "AllocationTimedOut", "SkuNotAvailable",
)  # fmt: skip
DENIALS = ("AuthorizationFailed", "LinkedAuthorizationFailed")
# Resource Manager's copies lag behind what has just been made, and behind the group of a failed attempt.
TOO_NEW = ("RoleDefinitionDoesNotExist", "PrincipalNotFound", "ResourceGroupNotFound")
LAGGING = (
    *TOO_NEW, "FailedIdentityOperation", "ResourceGroupBeingDeleted", "InvalidResourceGroupLocation",
    "InvalidResourceLocation", "InvalidResourceReference", "ResourceNotFound",
)  # fmt: skip
# Seconds that Microsoft gives a change of roles to hold everywhere. It names no time for the rest.
PROPAGATION = 600
POLICIES = ("RequestDisallowedByPolicy", "RequestDisallowedByAzure")
# In order of precedence, since one update can fail in several ways.
CODES = {
    Scope.EVERYTHING: DENIALS,
    Scope.CLOUD: (
        "ReadOnlyDisabledSubscription", "DisabledSubscription", "SubscriptionNotFound", "InvalidAuthenticationToken",
        "InvalidAuthenticationTokenTenant", "ExpiredAuthenticationToken", "ResourceGroupQuotaExceeded",
        "RoleDefinitionLimitExceeded", "RoleAssignmentLimitExceeded",
    ),
    Scope.WHOLE_REGION: (
        # A policy most often lists the regions that may be used.
        *POLICIES, "NoRegisteredProviderFound", "LocationNotAvailableForResourceGroup",
        "LocationNotAvailableForResourceType", "PublicIPCountLimitReached", "VnetCountLimitReached",
        "IPv4StandardSkuPublicIpCountLimitReached", "PlatformImageNotFound", "GalleryImageNotFound", "SubnetIsFull",
        "StandardSkuPublicIPCountLimitReached",
    ),
    # A subscription without spot VMs can still make the others.
    Scope.QUOTA: ("QuotaExceeded", "AzureSpotFeatureNotEnabledForSubscription"),
    # OperationPreempted is what a create says whose spot VM has been evicted meanwhile.
    Scope.REGION: (
        *SHORTAGES, "OperationPreempted", "OSProvisioningTimedOut", "VMStartTimedOut",
        "AzureSpotIsNotSupportedForThisVMSize",
    ),
    Scope.NOTHING: (
        "TooManyRequests", "SubscriptionRequestsThrottled", "RetryableError", "InternalServerError",
        "InternalExecutionError", "InternalOperationError", "ServiceUnavailable", "GatewayTimeout",
    ),
}  # fmt: skip
# Failures that have no code of their own. OperationNotAllowed stands for much else besides a quota.
PHRASES = {
    r"exceeding (approved .*)?quota": Scope.QUOTA,
    r"has not answered within|VM size \S+ is not available in the current region": Scope.REGION,
    r"Azure did not answer|dial tcp|TLS handshake timeout|connection reset by peer|Http5\d\d": Scope.NOTHING,
    r"No Azure credentials|The sign-in to Azure failed|AADSTS\d+": Scope.CLOUD,
}
# What no waiting mends. Of the rest, limits are those that somebody's other machines use up.
FINAL_CODES = (
    *DENIALS, "ReadOnlyDisabledSubscription", "DisabledSubscription", "SubscriptionNotFound",
    "InvalidAuthenticationToken", "InvalidAuthenticationTokenTenant", "ExpiredAuthenticationToken",
    *POLICIES, "NoRegisteredProviderFound", "LocationNotAvailableForResourceGroup",
    "LocationNotAvailableForResourceType", "PlatformImageNotFound", "GalleryImageNotFound",
    "AzureSpotFeatureNotEnabledForSubscription", "AzureSpotIsNotSupportedForThisVMSize",
    "InvalidParameter", "ImageNotFound", "MarketplacePurchaseEligibilityFailed",
)  # fmt: skip
FINAL_PHRASES = re.compile(r"Current Limit: 0\b|is not available in the current region")
# A code and its message: as the provider writes them, as it quotes Azure's JSON, and as skystack writes them.
FORMS = (
    r'Code="(\w+)" Message="(.*?)"?(?: Details=\[.*)?$',
    r'"code": ?"(\w+)", ?"message": ?"((?:[^"\\]|\\.)*)',
    r"Azure refused .*?: (\w+): (.*)",
)
ADVICE = "The credentials lack a permission. docs/azure.md lists those that skystack needs."


def classify(failure: str) -> LaunchFailure:
    """What the table does not know stops everything: other machines would most likely fail alike."""
    refusals = dict(found for form in FORMS for found in re.findall(form, failure, re.MULTILINE))
    for scope, codes in CODES.items():
        if code := next((code for code in codes if code in refusals), None):
            cause = f"{code}: {refusals[code]}" + f" {ADVICE}" * (code in DENIALS)
            is_final = code in FINAL_CODES or bool(FINAL_PHRASES.search(cause))
            # The built-in policy on sizes leaves the region's other sizes open.
            is_about_size = code in POLICIES and "virtual machine size" in cause.lower()
            return LaunchFailure(Scope.REGION if is_about_size else scope, cause, is_final, is_denial=code in POLICIES)
    lines = [*(f"{code}: {message}" for code, message in refusals.items()), *failure.splitlines()]
    for phrase, scope in PHRASES.items():
        if line := next((line for line in lines if re.search(phrase, line)), ""):
            # The rest is two long links, or every size of the region.
            cause = re.split(" Submit a request| The sizes available", line)[0].strip(" \t*")
            return LaunchFailure(scope, cause, is_final=scope is Scope.CLOUD or bool(FINAL_PHRASES.search(cause)))
    is_final = any(code in refusals for code in FINAL_CODES)
    signs = rf"^({'|'.join(LAGGING)}): |cannot create already existing resource"
    if not is_final and (line := next((line for line in lines if re.search(signs, line)), "")):
        return LaunchFailure(Scope.NOTHING, line.strip(" \t*"), wait=PROPAGATION)
    return LaunchFailure(Scope.EVERYTHING, failure, is_final)
