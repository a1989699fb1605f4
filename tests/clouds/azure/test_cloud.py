"""Azure's tables and decisions."""

import base64
import json
import subprocess
import sys
from dataclasses import replace

import pytest

from skystack.clouds import config, registry
from skystack.clouds.azure import credentials, errors, hardware, observer, on_node, preflight, prices, resources
from skystack.clouds.features import Access, Prices
from skystack.clouds.machines import Machines
from skystack.clouds.model import NodeState, Scope
from skystack.errors import CloudError, InputError
from skystack.task.model import Resources
from support.user import REPOSITORY

MACHINES = Machines(cloud="azure", region="eastus", instance_type="Standard_NC24ads_A100_v4", cpus=24, count=1)
QUOTA = "Operation could not be completed as it results in exceeding approved LowPriorityCores quota."
NO_SIZE = "The requested VM size Standard_D2s_v5 is not available in the current region."


@pytest.mark.parametrize(
    ("provisioning", "power", "state"),
    [
        ("succeeded", "running", NodeState.RUNNING),
        ("succeeded", "stopped", NodeState.FAILED),
        ("updating", "stopping", NodeState.PENDING),
        ("updating", "deallocating", NodeState.STOPPING),
        ("succeeded", "deallocated", NodeState.STOPPED),
        ("failed/AllocationFailed", "deallocated", NodeState.STOPPED),
        ("failed/AllocationFailed", None, NodeState.FAILED),
        ("creating", "stopped", NodeState.PENDING),
        ("deleting", "running", NodeState.TERMINATING),
        ("succeeded", "unknown", NodeState.UNKNOWN),
        ("succeeded", None, NodeState.UNKNOWN),
    ],
)
def test_only_a_deallocated_vm_is_stopped(provisioning, power, state):
    codes = [f"ProvisioningState/{provisioning}", "OSState/generalized", *[f"PowerState/{power}"] * bool(power)]
    assert observer.state_of({"statuses": [{"code": code} for code in codes]}) is state


@pytest.mark.parametrize(
    ("failure", "scope", "cause"),
    [
        ('Status=409 Code="SkuNotAvailable" Message="No "x" here."', Scope.REGION, 'SkuNotAvailable: No "x" here.'),
        (
            f'Status=409 Code="OperationNotAllowed" Message="{QUOTA} Submit a request for Quota increase at x."',
            Scope.QUOTA,
            f"OperationNotAllowed: {QUOTA}",
        ),
        (
            'Status=403 Code="RequestDisallowedByPolicy" Message="No." Details=[Message="a" Code="b"]',
            Scope.WHOLE_REGION,
            "RequestDisallowedByPolicy: No.",
        ),
        (
            'Status=429 Code="TooManyRequests" Message="Wait."\nStatus=403 Code="AuthorizationFailed" Message="No."',
            Scope.EVERYTHING,
            f"AuthorizationFailed: No. {errors.ADVICE}",
        ),
        (
            "cannot check existence of resource '/x': status code 429, "
            '{"error":{"code":"TooManyRequests","message":"Wait."}}',
            Scope.NOTHING,
            "TooManyRequests: Wait.",
        ),
        ("Azure refused GET /x: ReadOnlyDisabledSubscription: Off.", Scope.CLOUD, "ReadOnlyDisabledSubscription: Off."),
        (
            f'Status=400 Code="InvalidParameter" Message="{NO_SIZE} The sizes available in the current region are: a."',
            Scope.REGION,
            f"InvalidParameter: {NO_SIZE}",
        ),
        *(
            (f'Status=400 Code="{code}" Message="No."', scope, f"{code}: No.")
            for code, scope in [
                ("AzureSpotIsNotSupportedForThisVMSize", Scope.REGION),
                ("AzureSpotFeatureNotEnabledForSubscription", Scope.QUOTA),
                ("StandardSkuPublicIPCountLimitReached", Scope.WHOLE_REGION),
            ]
        ),
        ("Azure did not answer the sign-in: reset", Scope.NOTHING, None),
        ("The sign-in to Azure failed: AADSTS700082: expired", Scope.CLOUD, None),
        ('Status=409 Code="OperationNotAllowed" Message="The disk is smaller than the image."', Scope.EVERYTHING, None),
    ],
)
def test_a_failure_rules_out_what_it_concerns(failure, scope, cause):
    assert errors.TABLE.classify(failure)[:2] == (scope, cause or failure)


@pytest.mark.parametrize(
    "failure",
    [
        *(
            f'Status=400 Code="{code}" Message="No."'
            for code in (
                "RoleDefinitionDoesNotExist",
                "ResourceGroupNotFound",
                "ResourceGroupBeingDeleted",
                "InvalidResourceGroupLocation",
                "InvalidResourceLocation",
                "InvalidResourceReference",
            )
        ),
        "error: cannot create already existing resource '/subscriptions/s/resourcegroups/skystack-abc'",
    ],
)
def test_what_azure_has_not_caught_up_with_is_waited_for_unless_something_else_has_failed(failure):
    setback = errors.TABLE.classify(failure)
    assert (setback.scope, setback.wait, setback.is_final) == (Scope.NOTHING, 600, False)
    for code in "AllocationFailed", "InvalidParameter":
        assert errors.TABLE.classify(f'{failure}\nStatus=400 Code="{code}" Message="No."').wait == 0


@pytest.mark.parametrize(("limit", "is_final"), [(0, True), (24, False)])
def test_a_quota_that_is_only_in_use_may_pass(limit, is_final):
    message = f"{QUOTA} Additional details - Current Limit: {limit}, Current Usage: {limit}, Additional Required: 24"
    setback = errors.TABLE.classify(f'Status=409 Code="OperationNotAllowed" Message="{message}"')
    assert (setback.scope, setback.is_final) == (Scope.QUOTA, is_final)


@pytest.mark.parametrize(
    ("policy", "scope"),
    [("Allowed locations", Scope.WHOLE_REGION), ("Allowed virtual machine size SKUs", Scope.REGION)],
)
def test_a_policy_rules_out_only_what_it_is_about(policy, scope):
    names = json.dumps([{"policyAssignment": {"name": policy}}], separators=",:")
    message = f"Resource 'x' was disallowed by policy. Policy identifiers: '{names}'."
    setback = errors.TABLE.classify(f'Status=403 Code="RequestDisallowedByPolicy" Message="{message}"')
    assert (setback.scope, setback.is_final, setback.is_denial) == (scope, True, True)


@pytest.mark.parametrize(
    ("size", "image", "disk"),
    [
        ("Standard_D2s_v5", "ubuntu-24_04-lts:server", "Premium_LRS"),
        ("Standard_E8-4ds_v5", "ubuntu-24_04-lts:server", "Premium_LRS"),
        ("Standard_DS2_v2", "ubuntu-24_04-lts:server", "Premium_LRS"),
        ("Standard_D2_v5", "ubuntu-24_04-lts:server", "StandardSSD_LRS"),
        ("Standard_D2_v3", "ubuntu-24_04-lts:server-gen1", "StandardSSD_LRS"),
        ("Standard_NC6_Promo", "ubuntu-24_04-lts:server-gen1", "StandardSSD_LRS"),
        ("Standard_NC6s_v3", "ubuntu-hpc:2204-v100", "Premium_LRS"),
        ("Standard_NC4as_T4_v3", "ubuntu-hpc:2404", "Premium_LRS"),
        ("Standard_ND96asr_v4", "ubuntu-hpc:2404", "Premium_LRS"),
        ("Standard_ND96amsr_A100_v4", "ubuntu-hpc:2404", "Premium_LRS"),
        ("Standard_ND96isr_MI300X_v5", "ubuntu-hpc:2404-rocm", "Premium_LRS"),
        ("Standard_NV18ads_A10_v5", "0001-com-ubuntu-server-jammy:22_04-lts-gen2", "Premium_LRS"),
    ],
)
def test_a_size_gets_the_image_and_disk_of_its_series(size, image, disk):
    machines = replace(MACHINES, instance_type=size)
    assert (hardware.default_image(machines).split(":")[1:3], hardware.disk_type(machines)) == (image.split(":"), disk)


def test_a_gpu_without_a_driver_is_noticed_unless_the_task_brings_its_image():
    old = replace(MACHINES, instance_type="Standard_NV12s_v3", accelerator="M60:1")
    assert (hardware.lacks_driver(old), hardware.lacks_driver(replace(old, image="a:b:c:1"))) == (True, False)
    assert hardware.image_reference("/CommunityGalleries/g/Images/i") == {
        "community_gallery_image_id": "/CommunityGalleries/g/Images/i"
    }


def test_with_consent_only_a_declared_change_replaces_a_vm_and_drift_never_does():
    both = [resources.VM_CHANGES.options(may_replace=given) for given in (True, False)]
    assert [options.replace_on_changes for options in both] == [["userData"], None]
    for held in "userData", "networkProfile", "availabilitySet", "proximityPlacementGroup":
        assert [held in options.ignore_changes for options in both] == [False, True]
    others = {"instance_type": "x", "use_spot": True, "image": "a:b:c:1", "disk_size": 64, "disk_tier": "low"}
    others["network_tier"] = "best"
    cloud, before = registry.load("azure"), resources.replacement_key(MACHINES)
    assert set(others) == cloud.replacing - cloud.traits.immutable
    assert before not in [
        resources.replacement_key(replace(MACHINES, **{field: value})) for field, value in others.items()
    ]
    assert resources.replacement_key(replace(MACHINES, count=2, ports=("80",), labels=("a=b",))) == before
    assert base64.b64decode(before) == b'["Standard_NC24ads_A100_v4", false, null, null, null]'


def test_sizes_that_need_a_confidential_vm_are_not_offered():
    usable = ["Standard_NC40ads_H100_v5", "Standard_DC2s_v3", "Standard_DC4as_cc_v5", "Standard_D2as_v5"]
    sizes = ["Standard_NCC40ads_H100_v5", "Standard_DC2as_v5", "Standard_EC4eds_v6", *usable]
    line = dict.fromkeys(prices.AzurePrices.columns, "") | {
        "vCPUs": "2",
        "MemoryGiB": "8",
        "Price": "1",
        "Region": "eastus",
    }
    assert [
        size for size in sizes if list(registry.load("azure").feature(Prices).convert([line | {"InstanceType": size}]))
    ] == usable


@pytest.mark.parametrize("key", ["ssh_ranges", "port_ranges"])
def test_a_range_inside_another_is_dropped(key):
    config.path().parent.mkdir()
    config.path().write_text(f"azure:\n  {key}: [203.0.113.7, 203.0.113.0/24, 198.51.100.1]\n")
    assert registry.load("azure").settings(config.section("azure")) == {key: "198.51.100.1/32,203.0.113.0/24"}


def test_a_plan_is_told_what_the_default_identity_may_do():
    cloud, named = registry.load("azure"), replace(MACHINES, settings=("remote_identity=team",))
    assert cloud.feature(Access).exposure(MACHINES) == (
        {"22": ["0.0.0.0/0"]},
        "its own, which may deallocate and delete its VMs",
    )
    assert cloud.feature(Access).exposure(named).identity == "team"


def test_the_documented_role_may_read_each_kind_of_image_that_has_an_id():
    granted = [{"actions": json.loads((REPOSITORY / "docs/azure-role.json").read_text())["Actions"]}]
    for kind in "images", "galleries/images", "galleries/images/versions":
        assert on_node.is_allowed(f"Microsoft.Compute/{kind}/read", granted), kind


def test_the_documented_role_may_find_a_storage_account_and_manage_its_containers():
    granted = [{"actions": json.loads((REPOSITORY / "docs/azure-role.json").read_text())["Actions"]}]
    for right in "read", *(f"blobServices/containers/{verb}" for verb in ("read", "write", "delete")):
        assert on_node.is_allowed(f"Microsoft.Storage/storageAccounts/{right}", granted), right


def test_a_disk_is_billed_as_the_next_size_up():
    assert hardware.disk_price(replace(MACHINES, disk_size=257)) == pytest.approx(73.22 / 730)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"zone": "1"}, "a zone cannot be chosen"),
        ({"image": "skypilot:gpu-ubuntu-2204"}, "is no image on azure"),
        ({"disk_size": 4096}, "at most 4095 GB"),
        ({"instance_type": "Standard_NC4as_T4_v3", "disk_size": 63}, "at least 64 GB"),
        ({"instance_type": "Standard_D2s_v5", "disk_size": 29}, "at least 30 GB"),
        ({"instance_type": "Standard_D2s_v5", "image": "microsoft-dsvm:ubuntu-hpc:2204:1", "disk_size": 50}, "64 GB"),
        ({"labels": ("app.kubernetes.io/name=x",)}, "cannot be used on azure"),
        ({"labels": ("Skystack-Id=x",)}, "is reserved"),
        ({"labels": ("Team=a", "team=b")}, "given twice"),
        ({"labels": ("team=" + "x" * 257,)}, "too long"),
        ({"settings": ("remote_identity=team",)}, "azure.remote_identity: expected /subscriptions/ID/"),
    ],
)
def test_what_azure_would_refuse_is_refused_first(change, problem):
    with pytest.raises(InputError, match=problem):
        registry.load("azure").shape(replace(MACHINES, **change), Resources())


@pytest.mark.parametrize(
    ("section", "problem"),
    [("subnet_id: nodes", "subnet_id: expected /subscriptions/ID/"), ("use_internal_ips: true", "needs subnet_id")],
)
def test_a_wrong_setting_is_named_with_its_line(section, problem):
    config.path().parent.mkdir()
    config.path().write_text(f"azure:\n  {section}\n")
    with pytest.raises(InputError, match=f"config.yaml:2: .*{problem}"):
        config.machine_settings("azure", "dev")


@pytest.mark.parametrize(
    ("restriction", "quota", "is_spot", "scope"),
    [
        (None, "standardNCADSA100v4Family", False, Scope.QUOTA),
        (None, "cores", False, Scope.QUOTA),
        (None, "lowPriorityCores", True, Scope.QUOTA),
        (None, "lowPriorityCores", False, None),
        (None, "standardNCADSA100v4Family", True, None),
        ("Location", "other", False, Scope.REGION),
        ("Zone", "other", False, None),
    ],
)
def test_a_quota_or_restriction_is_seen_before_anything_is_made(restriction, quota, is_spot, scope):
    sku = {"name": MACHINES.instance_type, "resourceType": "virtualMachines", "family": "StandardNCADSA100v4Family"}
    sku["restrictions"] = [{"type": restriction, "reasonCode": "NotAvailableForSubscription"}] * bool(restriction)
    usages = [{"name": {"value": "cores"}, "limit": 24, "currentValue": 24}, {"name": {"value": quota}, "limit": 23}]
    setback = preflight.check_availability(replace(MACHINES, use_spot=is_spot), [sku], usages)
    assert (setback and setback.scope) == scope


def test_the_subscription_is_the_variables_or_else_the_clis(monkeypatch):
    known = [{"id": name, "isDefault": name == "B", "environmentName": "AzureChinaCloud"} for name in "AB"]
    assert credentials.environment() == "public"
    credentials.cli_folder().mkdir()
    (credentials.cli_folder() / "azureProfile.json").write_text(json.dumps({"subscriptions": known}))
    assert (credentials.method(), credentials.subscription(), credentials.environment()) == ("cli", "b", "china")
    monkeypatch.setenv("ARM_SUBSCRIPTION_ID", "A")
    assert (credentials.method(), credentials.subscription()) == ("cli", "a")
    monkeypatch.setenv("ARM_CLIENT_SECRET", "x")
    with pytest.raises(CloudError, match="Set ARM_TENANT_ID and ARM_CLIENT_ID too"):
        credentials.subscription()


def test_without_credentials_check_fails_before_any_sdk_is_loaded():
    program = """
import sys
from skystack.clouds import registry
try:
    registry.load("azure").check()
finally:
    print([name for name in ("azure", "requests", "pulumi", "botocore") if name in sys.modules])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, "Run `az login`" in done.stderr) == ("[]\n", True)


@pytest.mark.parametrize(
    ("granted", "is_enough"),
    [
        ([{"actions": ["microsoft.compute/*"]}], True),
        ([{"actions": ["*/read"]}], False),
        ([{"actions": ["*"], "notActions": ["*/delete"]}], False),
        ([{"actions": ["*"], "notActions": ["*/delete"]}, {"actions": ["*/delete"]}], True),
    ],
)
def test_a_node_fails_loudly_when_its_identity_could_not_delete_it(granted, is_enough, monkeypatch):
    monkeypatch.setattr(on_node.Vm, "call_api", lambda *_: json.dumps({"value": granted}).encode())
    try:
        outcome = on_node.retry(lambda: on_node.Vm({}).require_permissions("down"), timeout=-1)
    except SystemExit as exit:
        outcome = exit.code
    assert outcome == (None if is_enough else "the VM's identity lacks Microsoft.Compute/virtualMachines/delete")
