"""When `check --live` tries a bucket on Azure. Resource Manager and blob storage are played in the process."""

from types import SimpleNamespace

import pytest
from azure.core.exceptions import HttpResponseError
from azure.storage.blob import ContainerClient

from skystack.clouds import registry
from skystack.clouds.azure import api
from skystack.clouds.machines import Machines
from skystack.clouds.model import ClusterRef
from skystack.verbs.live_check import steps
from support.rig.azure.door import CONTRIBUTOR, OWNER, ROLE_ADMIN

ACCOUNT = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Storage/storageAccounts/team"
COMMAND = "An admin can run `az role assignment create --assignee ci --role"
DATA_ROLE = f'{COMMAND} "Storage Blob Data Contributor" --scope $(az storage account show --name team '
ADMIN_ROLE = f'{COMMAND} "Role Based Access Control Administrator" --scope {ACCOUNT}`'
DENIED, FREE = (403, "AuthorizationPermissionMismatch"), (404, "ContainerNotFound")


@pytest.fixture
def why_skipped(monkeypatch):
    for name, value in {"SUBSCRIPTION_ID": "s", "TENANT_ID": "t", "CLIENT_ID": "ci", "USE_OIDC": "true"}.items():
        monkeypatch.setenv(f"ARM_{name}", value)

    def ask(roles, blob_answer, settings=(), account="team"):
        def list_blobs(container, **_):
            error = HttpResponseError("No.")
            error.status_code, error.error_code = blob_answer
            raise error

        listings = {
            "/subscriptions/s/providers/Microsoft.Storage/storageAccounts": [{"name": "team", "id": ACCOUNT}],
            f"{ACCOUNT}/providers/Microsoft.Authorization/permissions": roles,
        }
        monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", account)
        monkeypatch.setattr(ContainerClient, "list_blob_names", list_blobs)
        monkeypatch.setattr(api, "listing", listings.__getitem__)
        machines = Machines(cloud="azure", instance_type="Standard_D2s_v5", count=1, settings=settings)
        trial = SimpleNamespace(
            name="sky-check-1",
            cloud=registry.load("azure"),
            first=SimpleNamespace(spec=SimpleNamespace(machines=machines)),
            reference=lambda: ClusterRef("sky-check-1", "abc", "azure", "s", ()),
        )
        return steps.why_no_bucket(trial)

    return ask


@pytest.mark.parametrize(
    ("roles", "blob_answer", "commands"),
    [
        ([CONTRIBUTOR], DENIED, [DATA_ROLE, ADMIN_ROLE]),
        ([CONTRIBUTOR], FREE, [ADMIN_ROLE]),
        ([OWNER], DENIED, [DATA_ROLE]),
    ],
)
def test_the_bucket_step_is_skipped_with_the_command_for_each_missing_role(why_skipped, roles, blob_answer, commands):
    reason = why_skipped(roles, blob_answer) or ""
    assert [command for command in (DATA_ROLE, ADMIN_ROLE) if command in reason] == commands


def test_it_runs_for_a_caller_who_can_let_the_node_in_or_names_its_identity(why_skipped):
    assert why_skipped([CONTRIBUTOR, ROLE_ADMIN], FREE) is None
    assert why_skipped([CONTRIBUTOR], FREE, ("remote_identity=/subscriptions/s/nodes",)) is None


def test_it_is_skipped_for_a_storage_account_of_another_subscription(why_skipped):
    assert "is not in the subscription s" in why_skipped([OWNER], FREE, account="others")


def test_an_outage_is_left_for_the_step_to_report(why_skipped):
    assert why_skipped([OWNER], (503, "ServerBusy")) is None
