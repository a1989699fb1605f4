"""What the caller may do, and credentials that skystack cannot use as they are."""

import getpass
import json
from pathlib import Path

import pytest

from skystack.clouds.aws import boot_script, permissions
from skystack.clouds.aws.cloud import AwsCloud
from skystack.clouds.aws.storage import S3Store
from skystack.clouds.clones import boot_command
from skystack.clouds.features import Credentials
from skystack.clouds.machines import Machines
from skystack.clouds.model import ClusterRef, Placement, Scope
from skystack.errors import CannotDestroyError, OtherAccountError
from skystack.task.buckets import Address
from support.aws_api import ACCOUNT, Refusal, ScriptedAws
from support.aws_tasks import documented_actions
from support.user import REPOSITORY

CLOUD = AwsCloud()
MACHINES = Machines(cloud="aws", region="us-east-1", instance_type="x2.large", count=1)
CLUSTER = ClusterRef("dev", "0123456789ab", "aws", ACCOUNT, (Placement("us-east-1", None),), ("iam",))
DENIED = Refusal("AccessDenied")
NO_TERMINATE = {"EvalActionName": "ec2:TerminateInstances", "EvalDecision": "implicitDeny"}


@pytest.fixture
def aws(monkeypatch):
    aws = ScriptedAws(monkeypatch)
    aws.answers |= {
        "DescribeVpcs": {"Vpcs": []},
        "ListInstanceProfiles": {},
        "ListRoles": {},
        "GetParameter": {"Parameter": {"Value": "ami-0123456789abcdef0"}},
        "RunInstances": Refusal("DryRunOperation"),
        "SimulatePrincipalPolicy": DENIED,
        "DescribeInstances": {"Reservations": []},
    }
    return aws


def as_role(aws, name):
    aws.answers["GetCallerIdentity"] = {"Account": ACCOUNT, "Arn": f"arn:aws:sts::{ACCOUNT}:assumed-role/{name}/me"}
    aws.answers["GetRole"] = {"Role": {"Arn": f"arn:aws:iam::{ACCOUNT}:role/team/{name}"}}


@pytest.mark.parametrize(
    ("role", "command"),
    [
        (None, "attach-user-policy --user-name me"),
        ("ci", "attach-role-policy --role-name ci"),
        ("AWSReservedSSO_Dev_1f", "put-inline-policy-to-permission-set"),
    ],
)
def test_nothing_is_made_that_the_caller_could_not_end_and_check_gives_the_admins_command(aws, role, command):
    if role:
        as_role(aws, role)
    aws.answers["SimulatePrincipalPolicy"] = {"EvaluationResults": [NO_TERMINATE]}
    setback = CLOUD.preflight(MACHINES)
    assert (setback.scope, setback.is_final) == (Scope.EVERYTHING, True)
    for said in setback.cause, CLOUD.feature(Credentials).verify():
        assert ("ec2:TerminateInstances" in said, command in said) == (True, True)


@pytest.mark.parametrize(
    "doubt",
    [
        None,
        {"ResourceSpecificResults": [{"MissingContextValues": ["aws:ResourceTag/team"]}]},
        {"OrganizationsDecisionDetail": {"AllowedByOrganizations": False}},
    ],
)
def test_a_caller_who_may_not_ask_or_whose_policy_has_conditions_is_not_refused(aws, doubt):
    if doubt:
        aws.answers["SimulatePrincipalPolicy"] = {"EvaluationResults": [NO_TERMINATE | doubt]}
    assert (CLOUD.preflight(MACHINES), permissions.may_make_roles(), permissions.limits()) == (None, True, [])


def test_without_the_simulator_check_tries_a_dry_run(aws):
    aws.answers["RunInstances"] = Refusal("UnauthorizedOperation")
    assert "In a dry run, AWS refused ec2:RunInstances in us-east-1." in CLOUD.feature(Credentials).verify()


def test_the_documented_policy_has_all_that_is_asked_for_and_fits_a_managed_policy():
    asked = [*permissions.PURPOSES.values(), permissions.TO_MAKE_ROLES, permissions.TO_GRANT]
    assert {action for needs in asked for actions in needs.values() for action in actions} <= set(documented_actions())
    assert len("".join((REPOSITORY / "docs/aws-policy.json").read_text().split())) <= 6144


def test_nodes_without_a_role_have_no_way_of_their_own_into_a_bucket(aws):
    aws.answers["ListInstanceProfiles"] = DENIED
    bucket = Address("s3", "data")
    assert S3Store().identity_access(bucket, CLUSTER, None) is None
    aws.answers["DescribeInstances"] = {
        "Reservations": [{"Instances": [{"IamInstanceProfile": {"Arn": "an admin's"}}]}]
    }
    assert S3Store().identity_access(bucket, CLUSTER, None)


def test_a_caller_who_may_not_change_what_a_shutdown_does_can_still_have_the_node_stop(aws):
    own = {"InstanceId": "i-1", "State": {"Name": "running"}, "Tags": [{"Key": "skystack-id", "Value": CLUSTER.id}]}
    aws.answers |= {
        "DescribeInstances": {"Reservations": [{"Instances": [own]}]},
        "DescribeInstanceAttribute": {"InstanceInitiatedShutdownBehavior": {"Value": "stop"}},
        "ModifyInstanceAttribute": Refusal("UnauthorizedOperation"),
    }
    with pytest.raises(CannotDestroyError, match="ec2:ModifyInstanceAttribute"):
        CLOUD.observer(CLUSTER).prepare_self_stop("i-1", "down")
    assert CLOUD.observer(CLUSTER).prepare_self_stop("i-1", "stop").argument["means"] == "shutdown"


def test_the_largest_user_data_fits_ec2s_limit():
    clearing = boot_command(CLUSTER.id, "ssh-ed25519 " + "A" * 68)
    assert (
        len(boot_script.user_data(2**31, None, clearing, address="eipalloc-" + "0" * 17, region="ap-southeast-1"))
        < 16384
    )


def use_profile(monkeypatch, text):
    (Path.home() / ".aws").mkdir()
    (Path.home() / ".aws/config").write_text(text)
    monkeypatch.setenv("AWS_PROFILE", "work")
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.delenv(name)


def test_a_profile_that_would_ask_for_an_mfa_code_is_told_to_export_its_credentials(aws, monkeypatch):
    monkeypatch.setattr(getpass, "getpass", lambda _: pytest.fail("asked for a code"))
    use_profile(
        monkeypatch,
        "[profile work]\nrole_arn = arn:aws:iam::1:role/work\nsource_profile = gate\n"
        "[profile gate]\nrole_arn = arn:aws:iam::1:role/gate\nsource_profile = me\nmfa_serial = arn:aws:iam::1:mfa/me\n"
        "[profile me]\naws_access_key_id = key\naws_secret_access_key = not-a-secret\n",
    )
    with pytest.raises(OtherAccountError, match="export-credentials --profile work --format env"):
        CLOUD.feature(Credentials).verify()
    setback = CLOUD.preflight(MACHINES)
    assert (setback.scope, "MFA" in setback.cause, setback.is_final) == (Scope.CLOUD, True, True)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "exported")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-a-secret")
    assert CLOUD.account(MACHINES.placement) == ACCOUNT


def test_aws_login_works_and_a_missing_login_is_not_worth_waiting_for(aws, monkeypatch):
    from botocore.utils import generate_login_cache_key

    session = f"arn:aws:iam::{ACCOUNT}:user/me"
    use_profile(monkeypatch, f"[profile work]\nlogin_session = {session}\n")
    with pytest.raises(OtherAccountError, match="aws login"):
        CLOUD.account(MACHINES.placement)

    keys = {"accessKeyId": "ASIA", "secretAccessKey": "not-a-secret", "sessionToken": "token", "accountId": ACCOUNT}
    token = {"accessToken": keys | {"expiresAt": "2999-01-01T00:00:00Z"}, "refreshToken": "r", "dpopKey": "k"}
    (cache := Path.home() / ".aws/login/cache").mkdir(parents=True, exist_ok=True)
    (cache / f"{generate_login_cache_key(session)}.json").write_text(json.dumps(token | {"clientId": "c"}))
    assert CLOUD.account(MACHINES.placement) == ACCOUNT
