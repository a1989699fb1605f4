"""The error table: what each of AWS's refusals rules out."""

import re

from skystack.clouds.model import LaunchFailure, Scope

# The lookups put these in their messages, as AWS does with its codes.
NOT_IN_ZONE, NOT_IN_REGION = "NotInZone", "NotInRegion"

# skystack has only just made these, and not all of AWS knows yet.
TOO_NEW = (
    "InvalidGroup.NotFound", "InvalidKeyPair.NotFound", "InvalidSubnetID.NotFound", "InvalidInstanceID.NotFound",
    "InvalidPlacementGroup.Unknown", "InvalidLaunchTemplateId.NotFound", "InvalidAllocationID.NotFound", "NoSuchEntity",
)  # fmt: skip
NEW_PROFILE = re.compile(r"InvalidParameterValue: .*[Ii]nstance ?Profile.*")
# Seconds. AWS names no limit for this, and advises retrying for a few minutes.
PROPAGATION = 300
# That is how an organisation shuts a region.
BY_ORGANISATION = "service control policy"

# In order of precedence, since one update can fail in several ways.
CODES = {
    Scope.EVERYTHING: (
        "UnauthorizedOperation", "AccessDenied", "AccessDeniedException",
        "AuthFailure.ServiceLinkedRoleCreationNotPermitted",
    ),
    Scope.CLOUD: (
        "ExpiredToken", "ExpiredTokenException", "RequestExpired", "InvalidClientTokenId", "SignatureDoesNotMatch",
        "Blocked", "LimitExceeded",
    ),
    Scope.WHOLE_REGION: (
        # AuthFailure is what a region says that the account has not enabled.
        "AuthFailure", "OptInRequired", "PendingVerification", "VpcLimitExceeded", "InternetGatewayLimitExceeded",
        "SecurityGroupLimitExceeded", "KeyPairLimitExceeded", "VolumeLimitExceeded", "MaxIOPSLimitExceeded",
        "InvalidAMIID.NotFound", "InvalidAMIID.Unavailable", "ParameterNotFound", "RegionDisabledException",
        "AddressLimitExceeded", "PlacementGroupLimitExceeded", "NetworkInterfaceLimitExceeded",
        # An instance that may not use the region's default key for disks dies at once with one of these.
        "Client.InternalError", "Client.InvalidKMSKey.InvalidState", NOT_IN_REGION,
    ),
    Scope.QUOTA: ("VcpuLimitExceeded", "InstanceLimitExceeded", "MaxSpotInstanceCountExceeded"),
    Scope.ZONE: (
        "InsufficientInstanceCapacity", "InsufficientCapacity", "InsufficientHostCapacity", "UnfulfillableCapacity",
        "InsufficientReservedInstanceCapacity", "InsufficientVolumeCapacity", "InsufficientFreeAddressesInSubnet",
        "ReservationCapacityExceeded", "SpotMaxPriceTooLow", "Unsupported", "Server.SpotInstanceTermination",
        "Server.InsufficientInstanceCapacity", "Server.InternalError", NOT_IN_ZONE,
    ),
    Scope.NOTHING: (
        "RequestLimitExceeded", "Throttling", "ThrottlingException", "ServerInternal", "ServiceUnavailable",
        "InternalError", "InternalFailure", "ServiceFailure", "Unavailable", *TOO_NEW,
    ),
}  # fmt: skip
# Failures that have no code, by what the provider or botocore says.
PHRASES = {
    "request send failed": Scope.NOTHING,
    "Could not connect to the endpoint": Scope.NOTHING,
    "Connection was closed before": Scope.NOTHING,
    "timeout on endpoint URL": Scope.NOTHING,
    "timeout while waiting for state to become": Scope.ZONE,
    "has not answered within": Scope.ZONE,
    "No AWS credentials": Scope.CLOUD,
    "No valid credential sources": Scope.CLOUD,
    "Invalid credentials configured": Scope.CLOUD,
    "Failed to refresh cached SSO credentials": Scope.CLOUD,
}
# What no waiting mends. Of the rest, limits are those that somebody's other machines use up.
FINAL_CODES = {
    *CODES[Scope.EVERYTHING], *CODES[Scope.CLOUD], "AuthFailure", "OptInRequired", "RegionDisabledException",
    "InvalidAMIID.NotFound", "InvalidAMIID.Unavailable", "ParameterNotFound", "Client.InvalidKMSKey.InvalidState",
    "Unsupported", NOT_IN_REGION, NOT_IN_ZONE,
} - {"LimitExceeded"}  # fmt: skip
NO_QUOTA = "vCPU limit of 0 "
# A request that is wrong in itself.
MALFORMED = re.compile(r"\b(InvalidParameter(Value|Combination)?|InvalidBlockDeviceMapping|\w+\.Malformed): ")
# Readable only through another call, and longer than all the rest.
ENCODED = re.compile(r"\.? Encoded authorization failure message: [\w-]+")
# What Pulumi's plugin appends to the provider's words.
SIGNATURE = re.compile(r": provider=aws@\S+$")
OPERATION = re.compile(r"operation error (\w+): (\w+)")
ADVICE = "The credentials lack a permission. See `skystack check aws`, and docs/aws.md for all that skystack needs."


def classify(failure: str) -> LaunchFailure:
    """What the table does not know stops everything: other machines would most likely fail alike."""
    for scope, codes in CODES.items():
        named = "|".join(map(re.escape, codes))
        for line in failure.splitlines():
            if found := re.search(rf"(?<![\w.])(?:Client\.)?({named}): .*", line):
                cause = ENCODED.sub(".", SIGNATURE.sub("", found[0].strip()))
                if scope is Scope.EVERYTHING:
                    return _denial(line, cause)
                is_final = found[1] in FINAL_CODES or NO_QUOTA in cause
                return LaunchFailure(scope, cause, is_final, wait=PROPAGATION if found[1] in TOO_NEW else 0)
    if found := NEW_PROFILE.search(failure):
        # A profile is in no region, so one that never turns up would fail everywhere.
        return LaunchFailure(Scope.EVERYTHING, SIGNATURE.sub("", found[0].strip()), wait=PROPAGATION)
    for phrase, scope in PHRASES.items():
        if line := next((line for line in failure.splitlines() if phrase in line), ""):
            return LaunchFailure(scope, line.strip(" \t*"), is_final=scope is Scope.CLOUD)
    return LaunchFailure(Scope.EVERYTHING, failure, is_final=bool(MALFORMED.search(failure)))


def _denial(line: str, cause: str) -> LaunchFailure:
    # AWS does not always name the action itself.
    if operation := OPERATION.search(line):
        cause = f"{operation[1].lower()}:{operation[2]} was refused: {cause}"
    elif own := re.search(r"AWS refused (\S+:\w+)", line):
        cause = f"{own[1]} was refused: {cause}"
    if BY_ORGANISATION in cause and not cause.startswith("iam:"):
        return LaunchFailure(Scope.WHOLE_REGION, cause, is_final=True, is_denial=True)
    return LaunchFailure(Scope.EVERYTHING, f"{cause.rstrip('.')}. {ADVICE}", is_final=True)
