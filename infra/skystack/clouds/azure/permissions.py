"""Asks Azure what the caller may do, and says what an admin would run to allow the rest."""

from collections.abc import Iterable
from dataclasses import dataclass

from skystack.clouds.azure import api, credentials, errors, on_node
from skystack.clouds.common.errors import ignore
from skystack.clouds.common.http import Json

ASSIGN_ROLES = "Microsoft.Authorization/roleAssignments/write"
DEFINE_ROLES = ("Microsoft.Authorization/roleDefinitions/write", "Microsoft.Authorization/roleDefinitions/delete")
SCHEDULE = ("Microsoft.DevTestLab/schedules/write", "Microsoft.Resources/deployments/write")
# What it takes to create and delete any cluster.
LAUNCH = (
    "Microsoft.Resources/subscriptions/resourceGroups/write",
    "Microsoft.Resources/subscriptions/resourceGroups/delete",
    "Microsoft.Compute/virtualMachines/write",
    "Microsoft.Compute/virtualMachines/delete",
    "Microsoft.Network/networkSecurityGroups/write",
    "Microsoft.ManagedIdentity/userAssignedIdentities/assign/action",
)
ROLE_ADMIN = "Role Based Access Control Administrator"


@dataclass(frozen=True)
class Permissions:
    # One entry for each of the caller's roles, with its actions and notActions.
    granted: list[Json]

    def lacking(self, actions: Iterable[str]) -> list[str]:
        return [action for action in actions if not on_node.is_allowed(action, self.granted)]

    def allow(self, *actions: str) -> bool:
        return not self.lacking(actions)


def of_caller(scope: str | None = None) -> Permissions:
    """Returns the caller's permissions on a resource, by default the subscription. Raises CloudError.

    If Azure refuses to list them, everything counts as allowed, and a missing one shows when it is used.
    """
    scope = scope or f"/subscriptions/{credentials.subscription()}"
    with ignore(*errors.DENIALS):
        return Permissions(api.listing(f"{scope}/providers/Microsoft.Authorization/permissions"))
    return Permissions([{"actions": ["*"]}])


def admins_command(role: str, scope: str | None = None) -> str:
    """Returns the command that gives the caller a built-in role on a resource, by default the subscription."""
    where = scope or f"/subscriptions/{credentials.subscription()}"
    return f'`az role assignment create --assignee {credentials.assignee()} --role "{role}" --scope {where}`'


def why_no_launch(permissions: Permissions) -> str | None:
    if not (lacking := permissions.lacking(LAUNCH)):
        return None
    return f"You cannot make a cluster without {', '.join(lacking)}. An admin can run {admins_command('Contributor')}."


def limits(permissions: Permissions) -> str | None:
    """Returns what `check` says that the caller cannot do, or None if they can do everything."""
    if problem := why_no_launch(permissions):
        return problem
    if permissions.allow(ASSIGN_ROLES):
        return None
    if permissions.allow(*SCHEDULE):
        effect = (
            "this machine must end the nodes, and while it is off Azure's auto-shutdown only stops them, after a day "
            "also if they are busy; a lifetime is at most a day"
        )
    else:
        effect = "autostop and a lifetime do not work"
    return (
        f"You may not give nodes a role. Without azure.remote_identity, {effect}; only this machine can end the "
        "bill of a VM that is shut down from inside; and a bucket needs a key. "
        f"To lift this, an admin can run {admins_command(ROLE_ADMIN)}."
    )
