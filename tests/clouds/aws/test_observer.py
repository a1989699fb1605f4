from dataclasses import replace

import pytest

from skystack.clouds import cluster_tags
from skystack.clouds.aws.cloud import AwsCloud
from skystack.clouds.features import Discovery
from skystack.clouds.machines import Machines
from skystack.clouds.model import ClusterRef, LaunchFailure, NodeState, Placement, Scope
from skystack.clusters.verifier import Goal, Unknown, Verifier
from skystack.errors import CloudError, OtherAccountError
from skystack.system.reporting import SILENT
from support.aws_api import ACCOUNT, Refusal, ScriptedAws

CLOUD = AwsCloud()
MACHINES = Machines(cloud="aws", region="us-east-1", zone="use1-az1", instance_type="g6.xlarge", cpus=4, count=1)
SHUT = Refusal("UnauthorizedOperation", "Not authorized, with an explicit deny in a service control policy")


@pytest.fixture
def aws(monkeypatch):
    aws = ScriptedAws(monkeypatch)
    aws.answers |= {
        "GetServiceQuota": {"Quota": {"Value": 4.0}},
        "DescribeAvailabilityZones": {"AvailabilityZones": [{"ZoneId": "use1-az1", "ZoneName": "us-east-1c"}]},
        "DescribeVpcs": {"Vpcs": []},
        "ListInstanceProfiles": {},
        "ListRoles": {},
        "SimulatePrincipalPolicy": Refusal("AccessDenied"),
    }
    return aws


def cluster(name, *regions, account=ACCOUNT):
    return ClusterRef(name, name, "aws", account, tuple(Placement(region, None) for region in regions))


def listing(*cluster_ids, state="running"):
    tagged = ({"InstanceId": f"i-{own}", "Tags": [{"Key": cluster_tags.ID, "Value": own}]} for own in cluster_ids)
    return {"Reservations": [{"Instances": [item | {"State": {"Name": state}} for item in tagged]}]}


def test_a_survey_makes_one_listing_a_region(aws):
    regions = ["eu-west-1", "us-east-1", "us-west-2"]
    clusters = [cluster(f"c{number}", regions[number % 3]) for number in range(100)]
    aws.answers["DescribeInstances"] = lambda region: listing(
        "stranger", *(c.id for c in clusters[1:] if c.placements[0].region == region)
    )
    found = {own: [node.id for node in nodes] for own, nodes in CLOUD.feature(Discovery).list_nodes(clusters).items()}
    assert found == {"c0": []} | {c.id: [f"i-{c.id}"] for c in clusters[1:]}
    assert (aws.regions_of("DescribeInstances"), len(aws.calls)) == (regions, 4)


def test_neither_a_silent_region_nor_another_account_reads_as_no_nodes(aws):
    aws.answers["DescribeInstances"] = {"us-east-1": listing("near", "both"), "eu-west-1": Refusal("Unavailable")}.get
    theirs = cluster("theirs", "us-west-2", account="210987654321")
    found = CLOUD.feature(Discovery).list_nodes(
        [cluster("near", "us-east-1"), cluster("both", "us-east-1", "eu-west-1"), theirs]
    )
    assert [node.id for node in found["near"]] == ["i-near"]
    assert isinstance(found["both"], CloudError)
    assert "belongs to the AWS account 210987654321" in str(found["theirs"])


def test_a_survey_without_an_identity_asks_once(aws):
    aws.answers["GetCallerIdentity"] = Refusal("ExpiredToken")
    found = CLOUD.feature(Discovery).list_nodes([cluster("a", "us-east-1"), cluster("b", "us-east-1")])
    assert (["ExpiredToken" in str(found[own]) for own in "ab"], len(aws.calls)) == ([True, True], 1)


def test_a_state_that_is_new_to_skystack_is_unknown(aws):
    aws.answers["DescribeInstances"] = listing("a", state="dozing")
    assert [node.state for node in CLOUD.observer(cluster("a", "us-east-1")).nodes()] == [NodeState.UNKNOWN]


@pytest.mark.parametrize(
    ("action", "code"), [("GetCallerIdentity", "ExpiredToken"), ("DescribeInstances", "RequestExpired")]
)
def test_the_verifier_does_not_wait_for_credentials_that_have_lapsed(aws, action, code):
    aws.answers[action] = Refusal(code)
    verifier = Verifier(CLOUD, CLOUD.observer(cluster("a", "us-east-1")), SILENT, sleep=lambda _: pytest.fail("waited"))
    found = verifier.poll(Goal.ALL_GONE, CLOUD.traits.state_change_timeout, may_be_new=True)
    assert isinstance(found, Unknown)
    assert code in found.cause


def test_a_profile_that_does_not_exist_is_not_worth_waiting_for(monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "nobody")
    with pytest.raises(OtherAccountError, match="nobody"):
        CLOUD.account(MACHINES.placement)


def test_the_quota_must_cover_all_nodes(aws):
    assert CLOUD.preflight(MACHINES) is None
    scope, cause, is_final, *_ = CLOUD.preflight(replace(MACHINES, count=2))
    assert (scope, cause.endswith("(L-DB2E81BA) is 4 vCPUs, and this needs 8."), is_final) == (Scope.QUOTA, True, True)


def test_a_quota_that_cannot_be_read_rules_out_nothing(aws):
    aws.answers["GetServiceQuota"] = Refusal("AccessDeniedException")
    assert CLOUD.preflight(replace(MACHINES, count=2)) is None


@pytest.mark.parametrize("zone", ["use1-az1", None])
def test_a_region_that_the_organisation_has_shut_is_passed_over(aws, zone):
    aws.answers |= {"DescribeAvailabilityZones": SHUT, "DescribeVpcs": SHUT}
    assert CLOUD.preflight(replace(MACHINES, zone=zone)).scope is Scope.WHOLE_REGION


def test_no_private_node_is_made_in_a_new_vpc_where_nothing_could_reach_it(aws):
    scope, cause, is_final, *_ = CLOUD.preflight(replace(MACHINES, settings=("use_internal_ips=true",)))
    assert (scope, "aws.vpc_name" in cause, is_final) == (Scope.WHOLE_REGION, True, True)


@pytest.mark.parametrize(
    ("code", "stops"), [("NoSuchEntity", True), ("ValidationError", True), ("AccessDenied", False)]
)
def test_a_named_profile_stops_a_launch_only_if_it_is_known_not_to_exist(aws, code, stops):
    aws.answers["GetInstanceProfile"] = Refusal(code)
    missing = LaunchFailure(Scope.EVERYTHING, "aws.remote_identity: there is no instance profile named x.", True)
    assert CLOUD.preflight(replace(MACHINES, settings=("remote_identity=x",))) == (missing if stops else None)
