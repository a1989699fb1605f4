"""What the caller may do in the subscription, and the command with which an admin allows the rest."""

from collections.abc import Iterable
from dataclasses import dataclass

from skystack.clouds.azure import api, credentials, on_node
from skystack.clouds.common.http import Json

ASSIGN_ROLES = "Microsoft.Authorization/roleAssignments/write"
DEFINE_ROLES = ("Microsoft.Authorization/roleDefinitions/write", "Microsoft.Authorization/roleDefinitions/delete")
SCHEDULE = "Microsoft.DevTestLab/schedules/write"
# What every cluster takes, from its making to its removal.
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


def of_caller() -> Permissions:
    """Raises CloudError. If Azure will not list them, all counts as allowed, and each request must tell."""
    try:
        granted = api.listing(f"{_subscription()}/providers/Microsoft.Authorization/permissions")
    except api.AzureError as error:
        if not error.is_final:
            raise
        granted = [{"actions": ["*"]}]
    return Permissions(granted)


def admins_command(role: str, scope: str | None = None) -> str:
    """The command that gives the caller a built-in role, on the subscription unless a scope is named."""
    where = scope or _subscription()
    return f'`az role assignment create --assignee {credentials.assignee()} --role "{role}" --scope {where}`'


def why_no_launch(permissions: Permissions) -> str | None:
    if not (lacking := permissions.lacking(LAUNCH)):
        return None
    return f"You cannot make a cluster without {', '.join(lacking)}. An admin can run {admins_command('Contributor')}."


def limits(permissions: Permissions) -> str | None:
    """What `check` says that the caller cannot do."""
    if problem := why_no_launch(permissions):
        return problem
    if permissions.allow(ASSIGN_ROLES):
        return None
    if permissions.allow(SCHEDULE):
        endings = (
            "an idle node bills until the next `skystack status` or Azure's daily auto-shutdown, which also stops a "
            "busy one; autostop and a lifetime only stop; a lifetime is at most a day"
        )
    else:
        endings = "autostop and a lifetime do not work"
    return (
        f"You may not give nodes a role. Without azure.remote_identity, {endings}; and a bucket needs a key. "
        f"To lift this, an admin can run {admins_command(ROLE_ADMIN)}."
    )


def _subscription() -> str:
    return f"/subscriptions/{credentials.login().subscription}"
