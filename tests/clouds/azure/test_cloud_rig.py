"""What is particular to Azure. test_contract_rig.py has the rest."""

import json
import os
import signal
import sys
import time
from contextlib import suppress

import pytest
import yaml

from skystack_agent import processes
from support.managed import recovers_once_and_succeeds
from support.rig.azure import witness
from support.rig.azure.books import Call, Refusal
from support.rig.azure.door import BUILT_IN, CONTRIBUTOR, READER, ROLE_ADMIN, SECRET
from support.rig.azure.rig import OTHER, OWN, AzureRig
from support.user import REPOSITORY
from support.waiting import eventually

pytestmark = pytest.mark.timeout(1200)
UP = "up", "--yes", "--skip-preview"
THROTTLED = Refusal(429, "TooManyRequests", "The number of requests has exceeded the limit.")
GROUP = f"/subscriptions/{OWN}/resourceGroups/g/providers"


@pytest.fixture
def azure():
    with AzureRig() as rig:
        yield rig


@pytest.fixture
def user(user, azure):
    azure.connect(user)
    yield user
    # Before the rig goes.
    processes.end(user.processes, grace=0)


def configure(user, **section):
    user.own.mkdir(exist_ok=True)
    (user.own / "config.yaml").write_text(yaml.safe_dump({"azure": section}))


def sample(user, name, *arguments, **env):
    env["PYTHONPATH"] = f"{REPOSITORY / 'tests'}:{sys.prefix}/rig"
    return user.run(sys.executable, "-m", f"support.rig.azure.samples.{name}", *arguments, env=env).stdout.splitlines()


def test_with_the_documented_rights_a_gpu_task_fails_over_and_only_deallocation_counts_as_stopped(user, azure):
    azure.door.allow_only(json.loads((REPOSITORY / "docs/azure-role.json").read_text())["Actions"])
    azure.manager.lag = 1
    azure.front.is_paging = True
    azure.compute.quotas["eastus", "StandardNVADSA10v5Family"] = 0
    azure.compute.full_regions.add("eastus2")

    azure.compute.reserves_for = 180

    def has_its_role(call: Call) -> None:
        # From here on, the client may be killed.
        assert len(azure.items("roleAssignments")) == 1

    azure.on("VirtualMachines.create_or_update", has_its_role)
    configure(user, ssh_ranges="198.18.0.0/16")
    azure.fail(
        "Permissions.list_for_resource", Refusal(403, "AuthorizationFailed", "The assignment is too new."), times=2
    )
    wanted = {"accelerators": "A10", "ports": ["80", "8000-8010"], "labels": {"team": "ml"}, "autostop": 60}
    user.task(resources=wanted, run="echo hi")
    with user.start_launch() as launch:
        eventually(lambda: "NicReservedForAnotherVm" in [c.error for c in azure.calls()] or launch.poll(), timeout=400)
        assert {call.body["location"] for call in azure.calls("ResourceGroups.create_or_update")} == {"eastus2"}
        azure.compute.reserves_for = 0
        azure.compute.reservations.clear()
        printed, said = launch.communicate()
    assert (printed, user.status()["infra"]) == ("hi\n", "azure/westus2"), said
    assert 'azure/eastus Standard_NV36ads_A10_v5: the quota "StandardNVADSA10v5Family" is 0 vCPUs' in said
    assert "azure/eastus2 Standard_NV36ads_A10_v5: AllocationFailed: Allocation failed. We do not have" in said
    assert "Pulumi failed" not in said
    # A name or a role that Azure has not caught up with is waited for, and costs no attempt.
    assert [call.error for call in azure.calls("ResourceGroups.create*")] == [None, "ResourceGroupBeingDeleted", None]
    assert [call.error for call in azure.calls("RoleAssignments.create")] == ["RoleDefinitionDoesNotExist", None] * 2

    (vm,), (firewall,), (driver,) = map(azure.items, ("virtualMachines", "networkSecurityGroups", "extensions"))
    assert said.index("Creating driver-0") < said.index("Checking autostop")
    assert (driver["properties"]["type"], vm["tags"]["team"]) == ("NvidiaGpuDriverLinux", "ml")
    rules = [rule["properties"] for rule in firewall["properties"]["securityRules"]]
    assert [(rule["destinationPortRanges"], rule["sourceAddressPrefixes"]) for rule in rules] == [
        (["22"], ["198.18.0.0/16"]),
        (["80", "8000-8010"], ["0.0.0.0/0"]),
    ]
    for item in (item for item in azure.items() if not item["type"].endswith("roleAssignments")):
        marks = item.get("tags") or json.loads(item["properties"]["description"])
        assert marks["skystack-id"] == vm["tags"]["skystack-id"]
    assert not any(SECRET.encode() in file.read_bytes() for file in user.own.rglob("*") if file.is_file())
    azure.vm().run("systemctl is-active skystack-handover.service")

    azure.vm().run("systemctl poweroff", code=None)
    eventually(lambda: azure.node_states() in (["stopped"], ["billed, stopped"]))
    assert azure.node_states() == ["stopped"]
    user.sky("start", "dev", "-y")
    # As in a crash, it gets no chance to deallocate itself.
    azure.vm().run("touch /kept; systemctl stop skystack-release.service; systemctl poweroff", code=None)
    eventually(lambda: azure.node_states() == ["billed, stopped"])
    with azure.fail("VirtualMachines.deallocate", Refusal(409, "ScopeLocked", "The scope is locked.")):
        assert (user.status("-r")["status"], user.status()["nodes"][0]["state"]) == ("INIT", "failed")
    azure.front.calls[:] = [call for call in azure.calls() if call.name != "VirtualMachines.deallocate"]
    azure.fail("VirtualMachines.deallocate", THROTTLED, times=2)
    azure.on("VirtualMachines.deallocate", lambda call: len(azure.calls(call.name)) == 3 and azure.door.expire_tokens())
    user.sky("stop", "dev", "-y")
    errors = [call.error for call in azure.calls("VirtualMachines.deallocate")]
    assert errors == ["TooManyRequests", "TooManyRequests", "ExpiredAuthenticationToken", None]
    assert (azure.node_states(), user.status()["status"]) == (["stopped"], "STOPPED")

    azure.compute.full_regions.add("westus2")
    assert "The cluster stays where its disks are" in user.sky("start", "dev", "-y", code=1).stderr
    assert (user.status("-r")["status"], (azure.vm().root / "kept").exists()) == ("STOPPED", True)
    user.sky("down", "dev", "-y")
    refused = [call.name for call in azure.calls() if call.error == "AuthorizationFailed"]
    assert (azure.inventory(), refused) == (set(), ["Permissions.list_for_resource"] * 2)


@pytest.mark.long
def test_plain_pulumi_removes_an_orphan_updates_in_place_and_replaces_with_consent(user, azure):
    def declare(*flags, **resources):
        user.task("stacks/dev.yaml", resources={"infra": "azure/eastus", "ttl": "2h", **resources})
        user.sky("compile", "stacks/dev.yaml", *flags)

    azure.door.users_roles = [CONTRIBUTOR, ROLE_ADMIN]
    user.sky("init")
    declare(cpus=2, use_spot=True)
    user.pulumi("stack", "init", "dev")
    with azure.hold("VirtualMachines.create_or_update") as held, user.start(*user.pulumi_command(*UP)) as update:
        eventually(lambda: held.reached.is_set() or update.poll(), timeout=400)
        update.send_signal(signal.SIGKILL)
    (orphan,) = azure.items("virtualMachines")
    spot = {key: orphan["properties"][key] for key in ("priority", "evictionPolicy", "billingProfile")}
    assert spot == {"priority": "Spot", "evictionPolicy": "Delete", "billingProfile": {"maxPrice": -1}}
    user.pulumi("cancel", "--yes")
    user.pulumi(*UP)
    (first,) = azure.items("virtualMachines")
    assert first["id"] != orphan["id"]
    outputs, (identity,) = user.stack_outputs(), azure.items("userAssignedIdentities")
    assert (outputs["identity_id"], outputs["identity_name"]) == (identity["properties"]["principalId"], identity["id"])
    assert outputs["firewall_id"] == azure.items("networkSecurityGroups")[0]["id"]

    # Autostop changes the custom data, which Azure would refuse.
    declare(cpus=2, use_spot=True, ports=8080, labels={"team": "ml"}, autostop={"idle_minutes": 60, "down": True})
    user.pulumi(*UP)
    assert [(vm["id"], vm["tags"]["team"]) for vm in azure.items("virtualMachines")] == [(first["id"], "ml")]
    declare("--replace", cpus=4)
    user.pulumi(*UP)
    (second,), (disk,) = azure.items("virtualMachines"), azure.items("disks")
    assert (second["properties"]["hardwareProfile"], disk["managedBy"]) == ({"vmSize": "Standard_D4s_v5"}, second["id"])
    assert second["id"] == user.status()["nodes"][0]["id"] != first["id"]

    # Its identity reaches its own group's VMs, and nothing else of the subscription.
    (identity,) = azure.items("userAssignedIdentities")
    rights = {path: azure.door.rights(identity["properties"]["principalId"], path) for path in (second["id"], GROUP)}
    assert (rights[second["id"]], rights[GROUP]) == ([BUILT_IN["9980e02c-c2be-4d73-94e8-173b1dc7cf3c"]], [])
    assert [len(azure.items(kind)) for kind in ("networkInterfaces", "publicIPAddresses", "schedules")] == [1, 1, 0]

    # The lifetime outlasts a reboot, which the rig ends halfway, and a guest that turns itself off does not bill on.
    azure.vm().run("systemctl reboot", code=None)
    eventually(lambda: azure.node_states() == ["billed, stopped"])
    user.sky("start", "dev", "-y")
    azure.vm().run("systemctl is-active skystack-lifetime.service")
    azure.vm().run("systemctl poweroff", code=None)
    eventually(lambda: azure.node_states() == ["stopped"])

    # A refresh finds the deallocated VM without its disk's size and kind, which is no reason to touch it.
    steps = json.loads(user.pulumi("preview", "--refresh", "--json").stdout.partition("\n}\n")[0] + "}")["steps"]
    assert {step["op"] for step in steps if step["urn"].endswith("node-0")} <= {"refresh", "same"}

    # Nothing that bills outlasts the VM, and `sweep` takes the identity's roles on containers too.
    azure.preempt(second["id"])
    assert [azure.items(kind) for kind in ("disks", "networkInterfaces", "publicIPAddresses")] == [[], [], []]
    scope = f"{GROUP}/Microsoft.Storage/storageAccounts/team/blobServices/default/containers/data"
    (grant,) = azure.items("roleAssignments")
    grant["id"], grant["properties"]["scope"] = f"{scope}/providers/{grant['type']}/{grant['name']}", scope
    azure.books.put(grant)
    user.sky("sweep", "--infra", "azure", "--grace", "1s", "-y", env={"SKYSTACK_HOME": str(user.base / "other")})
    assert azure.inventory() == set()


@pytest.mark.long
@pytest.mark.parametrize("roles", [[CONTRIBUTOR, ROLE_ADMIN], [CONTRIBUTOR]], ids=["with a role", "without"])
def test_a_vm_with_neither_autostop_nor_a_lifetime_does_not_bill_on_once_its_guest_is_off(user, azure, roles):
    azure.door.users_roles = roles
    user.task(resources=azure.small)
    user.env["SKYSTACK_WATCH_INTERVAL"] = "1"
    for command in ("launch", "task.yaml", "-c", "dev"), ("start", "dev"):
        user.sky(*command, "-y")
        azure.vm().run("systemctl poweroff", code=None)
        eventually(lambda: azure.node_states() == ["stopped"] and not user.processes(), pause=0.2)
        assert user.status("-r")["status"] == "STOPPED"

    # That role cannot delete a VM, so an autostop gets another.
    user.sky("start", "dev", "-y", "-i", "60")
    user.sky("autostop", "dev", "-y", "-i", "0", "--down")
    eventually(lambda: azure.node_states() == [])
    user.sky("down", "dev", "-y")
    assert azure.inventory() == set()


def shutdown(azure):
    (schedule,) = azure.books.under(kind="schedules")
    return schedule["properties"]["dailyRecurrence"]


def hours_left(azure):
    hours, minutes = divmod(int(shutdown(azure)["time"]), 100)
    return round((hours + minutes / 60 - time.time() / 3600) % 24)


def test_a_contributor_launches_and_the_supervisor_keeps_a_busy_node_and_stops_an_idle_one(user, azure):
    def move(minutes):
        shutdown(azure)["time"] = time.strftime("%H%M", time.gmtime(time.time() + minutes * 60))

    grant = f'az role assignment create --assignee {OWN} --role "%s" --scope /subscriptions/{OWN}'
    user.task(resources={"infra": "azure", "accelerators": "T4", "autostop": {"idle_minutes": 60, "down": True}})
    azure.door.users_roles = [READER]
    assert grant % "Contributor" in user.launch(code=1).stderr
    azure.door.users_roles = [CONTRIBUTOR]
    assert grant % "Role Based Access Control Administrator" in user.json("check", "azure")[0]["detail"]
    assert "cannot wait longer than a day" in user.launch("--ttl", "2d", code=1).stderr
    assert [call.name for call in azure.calls() if call.method != "GET"] == []

    user.env["SKYSTACK_WATCH_INTERVAL"] = "5"
    said = user.launch().stderr
    assert ("busy or not" in said, user.status()["only_stops"]) == (True, ["unwatched"]), said
    refused = {call.error for call in azure.calls() if call.method != "GET"} - {None, "DeploymentCannotBeCancelled"}
    assert (azure.items("roleAssignments"), refused, len(azure.calls("Deployments.cancel"))) == ([], set(), 1)
    # Its idle time, and an hour.
    eventually(lambda: hours_left(azure) == 2, timeout=200)
    # As on a teammate's machine, which has not launched it.
    for watch in (user.home / ".skystack/supervisor/watches").iterdir():
        watch.unlink()
    eventually(lambda: not user.processes())
    move(20)
    assert "can no longer be moved" in user.sky("exec", "dev", "true", code=1).stderr
    move(50)
    with azure.outage():
        user.sky("exec", "dev", "true", code="fails")
    assert user.json("queue", "dev") == []
    user.sky("exec", "dev", "-d", "sleep 1000")
    assert (hours_left(azure), bool(user.processes())) == (24, True)
    move(120)
    eventually(lambda: hours_left(azure) == 24)
    user.sky("cancel", "dev", "1", "-y")
    eventually(lambda: hours_left(azure) == 2)

    user.sky("autostop", "dev", "-y", "--cancel")
    assert azure.items("schedules") == []
    eventually(lambda: not user.processes())
    assert "busy or not" in user.sky("autostop", "dev", "-y", "-i", "0").stderr
    eventually(lambda: azure.node_states() == ["stopped"], timeout=200)
    eventually(lambda: not user.processes())
    assert (user.status()["status"], hours_left(azure)) == ("STOPPED", 24)
    user.sky("start", "dev", "-y", "-i", "60")
    user.sky("autostop", "dev", "-y", "-i", "0", "--down")
    eventually(lambda: azure.node_states() == [], timeout=200)
    user.sky("down", "dev", "-y")
    assert azure.inventory() == set()


@pytest.mark.parametrize("fails_to_boot", [pytest.param(False, marks=pytest.mark.long), True])
def test_a_contributors_vm_gets_its_shutdown_though_the_client_dies_as_it_is_asked_for(user, azure, fails_to_boot):
    def die(call: Call) -> None:
        if "hardwareProfile" in json.dumps(call.body):
            while pids := user.processes():
                for pid in pids:
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)

    azure.door.users_roles = [CONTRIBUTOR]
    azure.compute.full_regions.add("eastus")
    user.task(resources=azure.small | {"labels": {"team": "[ml]"}})
    assert "AllocationFailed: Allocation failed. We do not have" in user.launch("-i", "5", code="fails").stderr
    assert azure.inventory() == set()
    azure.compute.full_regions.clear()

    azure.compute.fails_to_boot = fails_to_boot
    for kind in "Deployments", "VirtualMachines":
        azure.on(f"{kind}.create_or_update", die)
    with user.start_launch("-i", "5") as launch:
        assert launch.wait() == -signal.SIGKILL
    (schedule,), (vm,) = eventually(lambda: azure.items("schedules"), timeout=60), azure.items("virtualMachines")
    assert (schedule["properties"]["targetResourceId"], vm["tags"]["team"]) == (vm["id"], "[ml]")
    assert (hours_left(azure), user.processes()) == (2, [])
    assert vm["properties"]["provisioningState"] == ("Failed" if fails_to_boot else "Succeeded")
    user.sky("down", "dev", "-y")
    assert azure.inventory() == set()
    eventually(lambda: not user.processes())


@pytest.mark.long
def test_a_contributors_managed_job_recovers_from_a_preemption_and_leaves_nothing(user, azure):
    azure.door.users_roles = [CONTRIBUTOR]
    recovers_once_and_succeeds(user, azure, lambda command: azure.vm().run(command))
    assert [call.name for call in azure.calls() if call.error == "AuthorizationFailed"] == []
    # Each attempt's node would have been stopped, had the controller died.
    assert len({call.body["properties"]["targetResourceId"] for call in azure.calls("GlobalSchedules.create*")}) == 2


def test_a_named_identity_and_subnet_need_no_rights_over_roles_and_are_left_alone(user, azure):
    identity = f"{GROUP}/Microsoft.ManagedIdentity/userAssignedIdentities/team"
    network = f"{GROUP}/Microsoft.Network/virtualNetworks/team"
    azure.door.users_roles = [CONTRIBUTOR]
    proxy = " ".join([*azure.sandbox.in_cloud, "nc", "%h", "%p"])
    own = {"remote_identity": identity, "subnet_id": f"{network}/subnets/gpu", "ssh_proxy_command": proxy}
    configure(user, **own, use_internal_ips=True)
    user.task(resources=azure.small, run="echo hi")
    azure.books.put({"id": GROUP.removesuffix("/providers"), "type": "resourceGroups"})
    assert f"there is no managed identity {identity}" in user.launch(code=1).stderr
    here = {"location": "eastus"}
    azure.books.put({"id": identity, "type": "userAssignedIdentities", **here, "properties": {"principalId": "team"}})
    azure.books.put({"id": network, "type": "virtualNetworks", **here, "properties": {"subnets": [{"name": "gpu"}]}})
    before = azure.inventory()

    assert user.launch().stdout == "hi\n"
    made = sorted(item["type"].rpartition("/")[2] for item in azure.items() if item["id"] not in before)
    assert made == ["disks", "networkInterfaces", "networkSecurityGroups", "resourceGroups", "virtualMachines"]
    user.sky("down", "dev", "-y")
    assert azure.inventory() == before


def test_azures_own_clients_work_with_the_rig_and_many_clusters_take_three_listings(user, azure):
    azure.front.is_paging = True
    assert sample(user, "by_the_sdk", "a", "b") == ["Succeeded", "Succeeded", "skystack-a skystack-b"]
    azure.front.calls.clear()
    a, b = (vm["id"] for vm in azure.items("virtualMachines"))
    assert sample(user, "survey", "a", "b", "c") == [f"a running {a}", f"b running {b}", "c"]
    first_pages = sorted(call.name for call in azure.calls() if "$skiptoken" not in call.query)
    everywhere = [f"{kind}.list_all" for kind in ("NetworkInterfaces", "PublicIPAddresses", "VirtualMachines")]
    assert first_pages == sorted([*everywhere, "VirtualMachines.list"])

    assert "AuthorizationFailed" in sample(user, "survey", "a", ARM_CLIENT_ID=OTHER)[0]
    for code in "SubscriptionNotFound", "InvalidResourceType", "NotFound":
        with azure.fail("VirtualMachines.list", Refusal(404, code, "No.")):
            assert sample(user, "survey", "a")[0].startswith("a unknown: ")


def test_each_way_to_sign_in_is_checked_and_a_wrong_secret_is_named(user, azure):
    def check(**env):
        return next(line for line in user.sky("check", code=None, env=env).text.splitlines() if "azure" in line)

    assert f"Research ({OWN})" in check()
    assert "AADSTS7000215" in (said := check(ARM_CLIENT_SECRET="hunter2"))
    assert "hunter2" not in said
    del user.env["ARM_CLIENT_SECRET"]
    assert "Research" in check(ARM_USE_OIDC="true", ARM_OIDC_TOKEN_FILE_PATH=str(user.write("token", SECRET + "\n")))

    del user.env["ARM_SUBSCRIPTION_ID"]
    (user.home / ".azure").mkdir()
    known = {"subscriptions": [{"id": OWN, "isDefault": True, "environmentName": "AzureCloud"}]}
    (user.home / ".azure/azureProfile.json").write_text(json.dumps(known), encoding="utf-8-sig")
    token = {"accessToken": azure.door.token(OWN)["access_token"], "expires_on": 4_000_000_000}
    (user.bin / "az").write_text(f"#!/bin/sh\necho '{json.dumps(token)}'\n")
    (user.bin / "az").chmod(0o755)
    assert f"Research ({OWN})" in check()


@pytest.mark.parametrize(
    ("path", "version", "properties", "problem"),
    [
        ("virtualMachine/x", "2024-11-01", {}, "No operation"),
        ("virtualMachines/x", "2024-11-02", {}, "its version is 2024-11-01"),
        ("virtualMachines/x", "2024-11-01", {"priority": "spot"}, "priority must be one of Regular, Low, Spot"),
        ("virtualMachines/x", "2024-11-01", {"vmId": "x"}, "vmId cannot be given"),
        ("virtualMachines/x", "2024-11-01", {"osProfile": {"userData": ""}}, "userData cannot be given"),
        ("virtualMachines/x", "2024-11-01", {"storageProfile": {"osDisk": {}}}, "createOption is missing"),
        ("virtualMachines/x", "2024-11-01", {"billingProfile": {"maxPrice": "-1"}}, "maxPrice must be float"),
    ],
)
def test_the_witness_catches_a_planted_mistake(path, version, properties, problem):
    body = {"location": "eastus", "properties": properties}
    with pytest.raises(witness.MismatchError, match=problem):
        witness.identify("PUT", f"{GROUP}/Microsoft.Compute/{path}", {"api-version": version}, body)
