"""What a program's own providers and stack config mean for a `skystack.Cluster`."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pulumi
import pytest

from skystack.clouds import registry
from skystack.clouds.common.http import DeniedError
from skystack.clouds.features import UserProvider
from skystack.clouds.gcp import user_provider as gcp
from skystack.clouds.machines import Machines
from skystack.errors import InputError
from skystack.program import providers
from skystack.provider.user_providers import with_default_places
from skystack.task import reader
from skystack.task.document import Value
from skystack.task.model import Overrides
from support.aws_api import ACCOUNT, ScriptedAws

OHIO = {"aws": {"region": "us-east-2"}}


def places(given, previous=None, **fields):
    task = with_default_places(
        reader.from_value(Value.of(fields, "task"), registry.names, Overrides()), given, previous
    )
    return [(one.cloud, one.region, one.zone) for one in task.resources]


def account(cloud, **settings):
    return registry.load(cloud).feature(UserProvider).account(settings)


def test_a_provider_places_only_a_new_cluster_whose_task_leaves_that_open():
    others = {"gcp": {"zone": "us-west1-b"}, "azure": {"location": "West US 2"}, "kubernetes": {"namespace": "ml"}}
    assert set(places(OHIO | others, run="true")) == {
        ("aws", "us-east-2", None), ("gcp", "us-west1", None), ("azure", "westus2", None), ("kubernetes", None, "ml"),
    }  # fmt: skip
    assert places(OHIO, resources={"infra": "aws/us-west-2"}) == [("aws", "us-west-2", None)]
    assert places(OHIO, resources={"infra": "local"}) == [("local", None, None)]
    for cloud, expected in ("aws", ("aws", "there", None)), ("gcp", (None, None, None)):
        pinned = Machines(cloud=cloud, region="there", zone="a", instance_type="x", count=1)
        assert places(OHIO, pinned, run="true") == [expected]


def test_a_vpc_that_is_given_by_id_is_in_the_environments_region(monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    for name, expected in ("vpc-0123456789abcdef0", ("aws", "eu-west-1", None)), ("research", (None, None, None)):
        assert places({"aws": {}}, config={"aws": {"vpc_name": name}}) == [expected]


def test_stack_config_counts_without_a_provider_and_its_secrets_stay_secret(monkeypatch):
    config = {"aws:defaultTags": "{}", "aws:secretKey": "hush", "azure-native:location": "x", "lab:region": "y"}
    monkeypatch.setenv("PULUMI_CONFIG", json.dumps(config))
    monkeypatch.setattr(pulumi.runtime.config, "is_config_secret", lambda key: key == "aws:secretKey")
    found = asyncio.run(providers.user_settings(SimpleNamespace(get_provider=lambda _: None)))
    assert (found["aws"].values, found["aws"].secret) == ({"default_tags": "{}", "secret_key": "hush"}, {"secret_key"})
    assert (found["azure"].values, found["gcp"].values) == ({"location": "x"}, {})


@pytest.mark.parametrize(
    ("cloud", "settings", "remedy"),
    [
        ("aws", {"assume_roles": '[{"roleArn": "arn:aws:iam::2:role/ci"}]'}, "account 2, .* Set AWS_PROFILE to a"),
        ("aws", {"endpoints": '[{"ec2": "http://127.0.0.1:9"}]'}, "Set AWS_ENDPOINT_URL_EC2=http://127.0.0.1:9"),
        ("aws", {"allowed_account_ids": '["2"]'}, f"does not allow the account {ACCOUNT}"),
        ("gcp", {"compute_custom_endpoint": "http://127.0.0.1:9"}, "Set GOOGLE_COMPUTE_CUSTOM_ENDPOINT="),
        ("azure", {"subscription_id": "other"}, "Set ARM_SUBSCRIPTION_ID=other"),
        ("azure", {"environment": "usgovernment"}, "Set ARM_ENVIRONMENT=usgovernment"),
        ("kubernetes", {"kubeconfig": "apiVersion: v1"}, "set KUBECONFIG"),
        ("kubernetes", {"render_yaml_to_directory": "out"}, "sets render_yaml_to_directory"),
    ],
)
def test_a_provider_that_leads_elsewhere_than_the_verifier_is_refused(monkeypatch, cloud, settings, remedy):
    ScriptedAws(monkeypatch)
    monkeypatch.setattr("skystack.clouds.azure.credentials.subscription", lambda: "own")
    monkeypatch.setenv("ARM_ENVIRONMENT", "public")
    with pytest.raises(InputError, match=remedy):
        account(cloud, **settings)


def test_a_provider_that_leads_to_the_same_place_is_taken(monkeypatch):
    ScriptedAws(monkeypatch)
    endpoints, roles = (
        '[{"ec2": "https://ec2-fips.us-east-1.amazonaws.com"}]',
        [{"roleArn": f"arn:aws:iam::{ACCOUNT}:role/ci"}],
    )
    assert account("aws", endpoints=endpoints, assume_roles=roles) is None
    assert account("aws", access_key="another", secret_key="not-a-secret") is None
    (Path.home() / ".kube").mkdir()
    (Path.home() / ".kube/config").write_text("apiVersion: v1")
    assert [account("kubernetes", kubeconfig=given) for given in ("~/.kube/config", "apiVersion: v1")] == [None, None]


def test_a_gcp_providers_project_becomes_the_clusters_if_the_caller_can_see_it(monkeypatch):
    def call(method, path):
        if path != "projects/seen":
            raise DeniedError("Denied.", status=403, code="forbidden")
        return {"name": "seen"}

    monkeypatch.setattr(gcp, "COMPUTE", SimpleNamespace(call=call))
    assert account("gcp", project="seen") == "seen"
    with pytest.raises(InputError, match=r"for the project hidden.*GOOGLE_APPLICATION_CREDENTIALS"):
        account("gcp", project="hidden")


TAKEN_OVER = """
import json
import pulumi
from pulumi_azure_native import Provider
from skystack.clouds.graph import CloudGraph, GraphInputs
from skystack.clouds.machines import Machines
from skystack.program import providers

class Printer(pulumi.runtime.Mocks):
    call = None

    def new_resource(self, args):
        if args.name == "azure":
            print(json.dumps(args.inputs))
        return "id", args.inputs

class Graph(CloudGraph):
    nodes = None

pulumi.runtime.set_mocks(Printer())

@pulumi.runtime.test
async def declare():
    theirs = Provider("theirs", location="eastus", use_oidc=True, client_id="hush", subscription_id="theirs")
    component = pulumi.ComponentResource("lab:index:Team", "team", None, pulumi.ResourceOptions(providers=[theirs]))
    given = (await providers.user_settings(component))["azure"].inputs
    machines = Machines(cloud="azure", instance_type="", count=1)
    inputs = GraphInputs("dev", machines, "", {}, "", "", provider_settings=given)
    Graph("lab:index:Graph", "dev").declare_provider(Provider, inputs, subscription_id="own")

declare()
"""


def test_the_clusters_provider_takes_over_text_json_and_secrets_but_keeps_its_account():
    settings = json.loads(subprocess.check_output([sys.executable, "-c", TAKEN_OVER]))
    assert settings.pop("clientId")["value"] == "hush"
    assert settings == {"location": "eastus", "useOidc": "true", "environment": "public", "subscriptionId": "own"}
