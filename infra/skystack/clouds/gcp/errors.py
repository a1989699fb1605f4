"""The error table: what each of Google's refusals rules out.

It goes by wording, because the provider leaves out the code of an operation that has failed.
"""

import re

from skystack.clouds.cluster_tags import PREFIX
from skystack.clouds.model import LaunchFailure, Scope

# The lookups put these in their messages.
NOT_IN_ZONE, NOT_IN_REGION = "NotInZone", "NotInRegion"
LACKS_ROLE = "The credentials lack a role"
LACKS_PERMISSION = "The credentials lack a permission. docs/gcp.md lists those that skystack needs."
# Seconds for which Compute Engine may not know a new service account. Google says two minutes, and at times seven.
NEW_ACCOUNT_LAG = 420
NEW_ACCOUNT = rf"'{PREFIX}node-\S+' of type 'serviceAccount' was not found"
# Compute Engine says this too of an account that it does not know.
NEW_ACCOUNT_DENIED = rf"does not have access to service account '{PREFIX}node-"
ZONE_REFUSED = (
    r"Location [a-z]+-[a-z]+\d+-\w+ is not found or access|Permission denied on 'locations/[a-z]+-[a-z]+\d+-\w"
)
REGION_REFUSED = r"gcp\.resourceLocations|Permission denied on 'locations/|is not found or access is unauthorized"

# In order of precedence, since one update can fail in several ways. Some have advice.
TABLE = (
    (Scope.CLOUD, LACKS_ROLE, ""),
    (Scope.WHOLE_ZONE, ZONE_REFUSED, ""),
    (Scope.WHOLE_REGION, REGION_REFUSED, ""),
    (Scope.EVERYTHING, r"compute\.requireOsLogin", "Set gcp.os_login to true."),
    (Scope.EVERYTHING, r"compute\.vmExternalIpAccess", "Set gcp.use_internal_ips to true."),
    (Scope.EVERYTHING, r"iam\.disableServiceAccountCreation", "Name a service account in gcp.remote_identity."),
    (Scope.EVERYTHING, r"Required '[\w.]+' permission|Permission '?[\w.]+'? (denied|is required)", LACKS_PERMISSION),
    (Scope.EVERYTHING, r"does not have access to service account", LACKS_PERMISSION),
    (Scope.CLOUD, r"GCP credentials|No GCP project|invalid_grant|could not find default credentials|Error 401", ""),
    (Scope.CLOUD, r"accessNotConfigured|SERVICE_DISABLED|has not been used in project|requires billing", ""),
    (Scope.CLOUD_QUOTA, r"Quota '\w*(GPU|CPU)\w*' exceeded\..* globally", ""),
    (Scope.CLOUD, r"Quota '\w+' exceeded\..* globally|Maximum number of service accounts|in the free tier", ""),
    (Scope.ZONE, r"Quota '\w+' exceeded\..* in zone ", ""),
    (Scope.QUOTA, r"Quota '\w*(GPU|CPU)\w*' exceeded", ""),
    (Scope.WHOLE_REGION, rf"Quota '\w+' exceeded|IP space of .* is exhausted|{NOT_IN_REGION}: ", ""),
    (Scope.ZONE, r"ZONE_RESOURCE_POOL_EXHAUSTED|does not have enough resources|is currently unavailable in the", ""),
    (Scope.ZONE, rf"does not exist in zone|due to preemption|[Ss]pecified reservations? |{NOT_IN_ZONE}: ", ""),
    (Scope.ZONE, r"timeout while waiting for state to become|has not answered within", ""),
    (Scope.NOTHING, r"[rR]ateLimitExceeded|Rate Limit Exceeded|Operation rate exceeded|Error (429|5\d\d)", ""),
    (Scope.NOTHING, r"resourceNotReady|Internal error|GCP did not answer|dial tcp|connection reset", ""),
    # A subnet is not ready while anybody changes its network. A new account takes a while to reach Compute Engine.
    (Scope.NOTHING, rf"The resource '\S+' is not ready|{NEW_ACCOUNT}", ""),
)
# Of what rules out a cloud, the limits that somebody's other machines use up.
IN_USE = re.compile(r"Quota '\w+' exceeded|Maximum number of service accounts")
# What else no waiting mends.
FINAL = re.compile(
    rf"{REGION_REFUSED}|Permission denied on|does not exist in zone|{NOT_IN_ZONE}: |{NOT_IN_REGION}: "
    r"|exceeded\. +Limit: 0(\.0)? |Error 400: Invalid value for field|Constraint constraints/\S+ violated"
)
# What the provider and Pulumi's plugin put around Google's own words.
WRAPPING = re.compile(r"^.*(?:googleapi|Error waiting for [\w ]+): |: provider=google\S+$")


def classify(failure: str) -> LaunchFailure:
    """What the table does not know stops everything: other machines would most likely fail alike."""
    for scope, pattern, advice in TABLE:
        if line := next((line for line in failure.splitlines() if re.search(pattern, line)), ""):
            cause = WRAPPING.sub("", line).strip(" \t*")
            is_refusal = scope in (Scope.EVERYTHING, Scope.CLOUD) and not IN_USE.search(line)
            is_final = is_refusal or (scope is not Scope.NOTHING and bool(FINAL.search(line)))
            return LaunchFailure(
                scope,
                f"{cause.rstrip('.')}. {advice}" if advice else cause,
                is_final,
                wait=NEW_ACCOUNT_LAG if re.search(f"{NEW_ACCOUNT}|{NEW_ACCOUNT_DENIED}", line) else 0,
                is_denial=is_final and (scope is Scope.CLOUD_QUOTA or bool(re.search(REGION_REFUSED, line))),
            )
    return LaunchFailure(Scope.EVERYTHING, failure, is_final=bool(FINAL.search(failure)))
