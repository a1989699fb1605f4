"""Azure's part of the resource graph. The names here are in users' state, and must never change."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pulumi
import pulumi_azure_native
from pulumi_azure_native import authorization, compute, managedidentity, resources

from skystack.clouds import cluster_tags
from skystack.clouds.azure import boot_script, changes, credentials, disks, images, network, roles, settings, tags
from skystack.clouds.graph import CloudGraph, GraphInputs, PluginResource

# An evicted VM that was only deallocated would keep its disk and its quota. At -1 none is evicted for its price.
SPOT = {"priority": "Spot", "eviction_policy": "Delete", "billing_profile": {"max_price": -1}}


class AzureGraph(CloudGraph):
    def __init__(self, inputs: GraphInputs) -> None:
        super().__init__("skystack:azure:Cluster", inputs.name)
        self._inputs, machines = inputs, inputs.machines
        # No credentials are given to it: they would be kept in the state, expire, and block a destroy.
        provider = pulumi_azure_native.Provider(
            "azure",
            subscription_id=inputs.account,
            # The SDK would say "public", whatever ARM_ENVIRONMENT does.
            environment=credentials.environment(),
            opts=pulumi.ResourceOptions(parent=self),
        )
        self._options = pulumi.ResourceOptions(parent=self, provider=provider)
        labels = {key: value for key, _, value in (label.partition("=") for label in machines.labels)}
        marked = {"location": machines.region, "tags": {**labels, **inputs.tags}}
        name = inputs.cluster_id.apply(tags.group)
        group = resources.ResourceGroup("group", resource_group_name=name, **marked, opts=self._options)
        self._placed = {"resource_group_name": group.name, **marked}

        # What 0.1.0 has made stays as it is.
        existing = inputs.existing()
        has_interfaces = any(name.startswith("interface-") for name in existing)
        # Ahead of the Guard, whose delete then outwaits an orphan or a reservation that holds one. Pulumi would fail.
        self._network = network.Connections(machines, self._placed, self._options, are_apart=has_interfaces)
        self._together = network.neighbourhood(machines, self._placed, self._options)
        self.shared = [group, *self._network.shared, *self._together.values()]
        self._identity: Any = settings.named_identity(machines)
        self._rights: PluginResource | None = None
        if not self._identity:
            own = managedidentity.UserAssignedIdentity(
                "identity", resource_name_="nodes", **self._placed, opts=self._options
            )
            self._identity, self.shared = own.id, [*self.shared, own]
            # Ahead of the VM too, or a client that is killed in between would leave one that cannot end itself.
            if "role" in existing:
                self.shared.append(self._assignment(own, group))
            elif inputs.autostop or machines.ttl:
                self._rights = self._ending("NodeRights", "rights", {"principal": own.principal_id}, ["hasRole"])
                self.shared.append(self._rights)

    def _ending(self, kind: str, name: str, given: Mapping[str, Any], outputs: Sequence[str] = ()) -> PluginResource:
        """Declares one of the resources in endings.py."""
        inputs = self._inputs
        cluster = {"account": inputs.account, "region": inputs.machines.region, "marks": dict(inputs.tags)}
        options = pulumi.ResourceOptions(parent=self)
        return PluginResource(f"skystack:azure:{kind}", name, {**cluster, **given}, outputs, options)

    def _assignment(self, identity: Any, group: Any) -> Any:
        """The role as 0.1.0 has declared it, for the stacks that have it."""
        inputs = self._inputs
        subscription = pulumi.Output.concat("/subscriptions/", inputs.account)
        marked = pulumi.Output.from_input({**inputs.tags, tags.REGION: inputs.machines.region})
        description = marked.apply(lambda tags: json.dumps(tags, sort_keys=True))
        role = authorization.RoleDefinition(
            "role",
            scope=subscription,
            assignable_scopes=[subscription],
            role_name=pulumi.Output.concat(
                inputs.cluster_id.apply(tags.role_prefix), inputs.tags[cluster_tags.CREATED]
            ),
            role_type="CustomRole",
            description=description,
            permissions=[{"actions": roles.ACTIONS}],
            opts=self._options,
        )
        return authorization.RoleAssignment(
            "assignment",
            scope=group.id,
            role_definition_id=role.id,
            principal_id=identity.principal_id,
            # Without it, Azure refuses an identity that is too new to be known everywhere.
            principal_type="ServicePrincipal",
            description=description,
            opts=self._options.merge(pulumi.ResourceOptions(replace_on_changes=["roleDefinitionId"])),
        )

    def nodes(self, guard: pulumi.Resource) -> Sequence[pulumi.CustomResource]:
        machines = self._inputs.machines
        if images.lacks_driver(machines):
            size = machines.instance_type
            pulumi.log.warn(f"The default image has no driver for a {size}. Name one that has in image_id.")
        nodes = [self._vm(rank, guard) for rank in range(machines.count)]
        if images.needs_extension(machines):
            self.fittings = [self._grid_driver(rank, vm) for rank, vm in enumerate(nodes)]
        if self._rights:
            wanted = [{"vm": vm.id, "rank": rank, "hasRole": self._rights["hasRole"]} for rank, vm in enumerate(nodes)]
            shutdowns = [self._ending("Shutdown", f"shutdown-{given['rank']}", given) for given in wanted]
            self.fittings = [*self.fittings, *shutdowns]
        self.register_outputs({})
        return nodes

    def _vm(self, rank: int, guard: pulumi.Resource) -> Any:
        inputs, machines = self._inputs, self._inputs.machines
        options = pulumi.ResourceOptions(
            depends_on=[guard],
            ignore_changes=changes.ignored(may_replace=inputs.may_replace),
            replace_on_changes=changes.replacing(may_replace=inputs.may_replace),
            # Two at once would need twice the quota, and the same interface.
            delete_before_replace=True,
        )
        key = {"path": f"/home/{settings.USER}/.ssh/authorized_keys", "key_data": inputs.public_key}
        return compute.VirtualMachine(
            f"{tags.NODE}{rank}",
            hardware_profile={"vm_size": machines.instance_type},
            storage_profile={
                "image_reference": images.reference(machines.image or images.default(machines)),
                "os_disk": {
                    "create_option": "FromImage",
                    "delete_option": "Delete",
                    "caching": "ReadWrite",
                    "disk_size_gb": machines.disk_size or disks.DEFAULT_SIZE,
                    "managed_disk": {"storage_account_type": disks.kind(machines)},
                },
            },
            os_profile={
                "computer_name": f"{tags.NODE}{rank}",
                "admin_username": settings.USER,
                "linux_configuration": {"disable_password_authentication": True, "ssh": {"public_keys": [key]}},
                "custom_data": pulumi.Output.all(self._identity, inputs.deadline).apply(
                    lambda known: boot_script.custom_data(known[0], known[1], inputs.autostop)
                ),
            },
            user_data=changes.user_data(machines),
            network_profile=self._network.profile(rank),
            identity={"type": "UserAssigned", "user_assigned_identities": [self._identity]},
            **{name: {"id": holder.id} for name, holder in self._together.items()},
            **(SPOT if machines.use_spot else {}),
            **self._placed,
            opts=self._options.merge(options),
        )

    def _grid_driver(self, rank: int, vm: Any) -> Any:
        return compute.VirtualMachineExtension(
            f"driver-{rank}",
            vm_name=vm.name,
            vm_extension_name="driver",
            publisher="Microsoft.HpcCompute",
            type="NvidiaGpuDriverLinux",
            type_handler_version="1.6",
            auto_upgrade_minor_version=True,
            **self._placed,
            # It can be neither changed nor removed while its VM is stopped.
            opts=self._options.merge(pulumi.ResourceOptions(deleted_with=vm, ignore_changes=["tags"])),
        )
