import pytest

from skystack.clouds.aws.errors import TABLE
from skystack.clouds.model import LaunchFailure, Scope


def from_plugin(code, message="Some words.", operation="EC2: RunInstances"):
    """As Pulumi's plugin words a refusal."""
    return (
        f"sdk-v2/provider2.go:572: sdk.helper_schema: creating EC2 Instance: operation error {operation}, "
        f"https response error StatusCode: 400, RequestID: 1f, api error {code}: {message}: provider=aws@7.51.1"
    )


def died_at_birth(reason):
    return (
        "waiting for EC2 Instance (i-1) create: unexpected state 'shutting-down', wanted target 'running'. "
        f"last error: {reason}"
    )


@pytest.mark.parametrize(
    ("failure", "scope"),
    [
        (from_plugin("InsufficientInstanceCapacity"), Scope.ZONE),
        (from_plugin("Unsupported"), Scope.ZONE),
        (from_plugin("VcpuLimitExceeded"), Scope.QUOTA),
        (from_plugin("MaxSpotInstanceCountExceeded"), Scope.QUOTA),
        (from_plugin("VpcLimitExceeded"), Scope.WHOLE_REGION),
        (from_plugin("AuthFailure"), Scope.WHOLE_REGION),
        (from_plugin("RegionDisabledException"), Scope.WHOLE_REGION),
        (from_plugin("LimitExceeded"), Scope.CLOUD),
        (from_plugin("ExpiredToken"), Scope.CLOUD),
        (from_plugin("RequestLimitExceeded"), Scope.NOTHING),
        (from_plugin("InternalError"), Scope.NOTHING),
        (from_plugin("InvalidKeyPair.NotFound"), Scope.NOTHING),
        (from_plugin("UnauthorizedOperation"), Scope.EVERYTHING),
        (from_plugin("AuthFailure.ServiceLinkedRoleCreationNotPermitted"), Scope.EVERYTHING),
        (died_at_birth("Server.SpotInstanceTermination: Spot instance termination"), Scope.ZONE),
        (died_at_birth("Server.InternalError: Internal error on launch"), Scope.ZONE),
        (died_at_birth("Client.VolumeLimitExceeded: Volume limit exceeded"), Scope.WHOLE_REGION),
        (died_at_birth("Client.InternalError: Client error on launch"), Scope.WHOLE_REGION),
        (died_at_birth("Client.InvalidKMSKey.InvalidState: The KMS key is in an incorrect state"), Scope.WHOLE_REGION),
        ("NotInZone: this account has no zone use1-az9.", Scope.ZONE),
        ("NotInRegion: us-east-2 has no VPC named lab.", Scope.WHOLE_REGION),
        ("operation error EC2: RunInstances, request send failed, Post: i/o timeout", Scope.NOTHING),
        ("The cloud's provider has not answered within 900 s about node-0.", Scope.ZONE),
        ("Invalid credentials configured.\nPlease see the manual.", Scope.CLOUD),
    ],
)
def test_a_refusal_rules_out_just_its_scope(failure, scope):
    assert TABLE.classify(failure).scope is scope


@pytest.mark.parametrize("code", ["UnsupportedOperation", "RulesPerSecurityGroupLimitExceeded", "Brand.Unavailable"])
def test_a_code_that_only_resembles_a_known_one_stops_everything_with_its_whole_text(code):
    assert TABLE.classify(from_plugin(code)) == LaunchFailure(Scope.EVERYTHING, from_plugin(code))


def test_the_cause_is_awss_own_words_alone():
    failure = from_plugin("InsufficientInstanceCapacity", "We have no g6.xlarge.")
    assert TABLE.classify(failure).cause == "InsufficientInstanceCapacity: We have no g6.xlarge."


def test_of_several_failures_the_widest_counts():
    codes = "RequestLimitExceeded", "InsufficientInstanceCapacity", "VcpuLimitExceeded"
    assert TABLE.classify("\n".join(map(from_plugin, codes))) == LaunchFailure(
        Scope.QUOTA, "VcpuLimitExceeded: Some words."
    )


@pytest.mark.parametrize(
    ("failure", "lead"),
    [
        (
            from_plugin("UnauthorizedOperation", "Not allowed. Encoded authorization failure message: aB-c_9"),
            "ec2:RunInstances was refused: UnauthorizedOperation: Not allowed. The credentials lack",
        ),
        (
            "AWS refused ssm:GetParameter in us-east-1: AccessDeniedException: No.",
            "ssm:GetParameter was refused: AccessDeniedException: No. The credentials lack",
        ),
    ],
)
def test_a_denial_names_the_action(failure, lead):
    assert TABLE.classify(failure).cause.startswith(lead)


@pytest.mark.parametrize(
    "failure",
    [
        from_plugin(
            "InvalidParameterValue",
            "Value (p) for parameter iamInstanceProfile.name is invalid. Invalid IAM Instance Profile name",
        ),
        from_plugin("InvalidParameterValue", "IAM Instance Profile p has no associated IAM Roles"),
        from_plugin("NoSuchEntity", operation="IAM: AddRoleToInstanceProfile"),
        from_plugin("InvalidGroup.NotFound"),
    ],
)
def test_what_is_too_new_is_outwaited_on_the_same_stack(failure):
    setback = TABLE.classify(failure)
    assert (setback.wait >= 120, setback.is_final) == (True, False)


def test_an_organisations_policy_rules_out_only_the_region_unless_it_forbids_the_role():
    words = "User: me is not authorized to perform that with an explicit deny in a service control policy"
    setback = TABLE.classify(from_plugin("UnauthorizedOperation", words))
    assert (setback.scope, setback.is_final, setback.is_denial) == (Scope.WHOLE_REGION, True, True)
    assert TABLE.classify(from_plugin("AccessDenied", words, "IAM: CreateRole")).scope is Scope.EVERYTHING
