"""GCP's part of the resource graph. The names here are in users' state, and must never change.

Pulumi gives each thing a random ending. So a replaced node has a new id, and with it a new host key.
"""

import time
from collections.abc import Sequence

import pulumi
import pulumi_gcp
from pulumi_gcp import compute, serviceaccount

from skystack.clouds import cluster_tags
from skystack.clouds.gcp import boot_script, fast_network, images, network, self_stop, series, settings, tags
from skystack.clouds.gcp.disks import Disk
from skystack.clouds.graph import CloudGraph, GraphInputs, PluginResource
from skystack.clouds.machines import Machines

# Google attaches some types' local SSDs by itself, which reads back as a reason to replace the instance.
# `gcloud compute ssh` writes to the metadata. A disk that the user has attached would be pulled from under a job.
NEVER_UPDATED = ["scratchDisks", "attachedDisks", "metadata", "scheduling.terminationTime"]
# Without consent these are ignored too, so neither drift nor a new provider can replace or restart a node.
ONLY_WITH_CONSENT = [
    "bootDisk", "description", "guestAccelerators", "machineType", "networkInterfaces", "reservationAffinity",
    "scheduling", "serviceAccount", "zone",
]  # fmt: skip


class GcpGraph(CloudGraph):
    def __init__(self, inputs: GraphInputs) -> None:
        super().__init__("skystack:gcp:Cluster", inputs.name)
        self._inputs, machines, region = inputs, inputs.machines, inputs.machines.region or ""
        self._own = pulumi.ResourceOptions(parent=self)
        # No credentials are given to it: they would be kept in the state, expire, and block a destroy.
        provider = pulumi_gcp.Provider("gcp", project=inputs.account, region=region, poll_interval="2s", opts=self._own)
        self._options = pulumi.ResourceOptions(parent=self, provider=provider)
        labels = {key: value for key, _, value in (label.partition("=") for label in machines.labels)}
        self._labels = {**labels, **inputs.tags, cluster_tags.NAME: tags.as_label(inputs.name)}
        self._marked = pulumi.Output.all(**inputs.tags).apply(lambda given: tags.description(given, region))
        self._tag = pulumi.Output.concat(tags.PREFIX, inputs.cluster_id)

        self._paths = self._network()
        shared: list[pulumi.CustomResource] = [
            *network.firewall(machines, self._paths[0], self._tag, self._marked, self._options)
        ]
        self._account: pulumi.Input[str] | None = machines.setting(settings.ACCOUNT)
        if self._account is None:
            # It has no role. It is made even without autostop, since a running instance cannot be given one.
            own = serviceaccount.Account(f"{tags.PREFIX}node", description=self._marked, opts=self._options)
            self._account = own.email
            shared.append(own)
        self._login: pulumi.Input[str] = ""
        if machines.setting("os_login") == "true":
            wanted = {"project": inputs.account, "publicKey": inputs.public_key, "deadline": inputs.deadline}
            login = PluginResource("skystack:gcp:Login", "login", wanted, ["user"], self._own)
            self._login = login["user"]
            shared.append(login)
        self._policy: compute.ResourcePolicy | None = None
        if machines.network_tier and fast_network.is_compact(machines):
            self._policy = network.compact_policy(region, self._marked, self._options)
            shared.append(self._policy)
        self.shared = shared

    def _network(self) -> pulumi.Output[list[str]]:
        machines = self._inputs.machines
        wanted = {
            "project": self._inputs.account,
            "region": machines.region,
            "vpcName": machines.setting("vpc_name") or "",
            "osLogin": machines.setting("os_login") or "",
        }
        found = PluginResource("skystack:gcp:Network", "network", wanted, ["network", "subnet"], self._own)
        # The lookup never changes, so every preview but a stack's first shows these resources.
        return pulumi.Output.all(found["network"], found["subnet"]).apply(
            lambda paths: paths if paths[0] else network.own_network(machines.region or "", self._marked, self._options)
        )

    def nodes(self, guard: pulumi.Resource) -> Sequence[pulumi.CustomResource]:
        site = self._site(guard)
        nodes = [self._instance(rank, site, guard) for rank in range(self._inputs.machines.count)]
        for rank, node in enumerate(nodes):
            wanted = {"node": node.id, "size": Disk.of(self._inputs.machines).size, "labels": self._labels}
            PluginResource("skystack:gcp:Keeper", f"keeper-{rank}", wanted, [], self._own)
        self.register_outputs({})
        return nodes

    def _site(self, guard: pulumi.Resource) -> PluginResource:
        machines = self._inputs.machines
        wanted = {
            "project": self._inputs.account,
            "region": machines.region,
            "zone": machines.zone or "",
            "instanceType": machines.instance_type,
            "gpu": series.attached_gpu(machines) or "",
            "gpuCount": machines.gpu_count,
            "isSpot": machines.use_spot,
            "arch": machines.arch or "x86_64",
            "image": self.cloned_image(self._inputs, guard) or images.path(machines),
            "lacksDriver": images.lacks_driver(machines),
            "diskSize": Disk.of(machines).size,
            "reservations": settings.listed(machines, "specific_reservations"),
        }
        options = pulumi.ResourceOptions(parent=self, depends_on=[guard])
        outputs = ["zoneName", "imagePath", "reservation", "isBound"]
        wanted |= {"count": machines.count} if machines.count > 1 else {}
        if machines.network_tier:
            wanted["networkTier"] = machines.network_tier
            outputs += ["isReserved", "reservedPolicy"]
        return PluginResource("skystack:gcp:Site", "site", wanted, outputs, options)

    def _metadata(self) -> pulumi.Output[dict[str, str]]:
        # A node with a lifetime needs no fallback for autostop.
        autostop = None if self._inputs.machines.ttl else self._inputs.autostop
        parts = pulumi.Output.all(self._inputs.public_key, self._login, self._inputs.clearing)
        return parts.apply(lambda given: boot_script.metadata(given[0], given[1], autostop, given[2]))

    def _placement(self, site: PluginResource) -> pulumi.Output[str | None] | None:
        """An instance fits a reservation only if both have the same policy, or none."""
        if not self._policy:
            return None
        known = pulumi.Output.all(site["isReserved"], site["reservedPolicy"], self._policy.id)
        return known.apply(lambda given: (given[1] or None) if given[0] else given[2])

    def _instance(self, rank: int, site: PluginResource, guard: pulumi.Resource) -> compute.Instance:
        machines, may_replace = self._inputs.machines, self._inputs.may_replace
        disk, gpu = Disk.of(machines), series.attached_gpu(machines)
        is_fast = bool(machines.network_tier)
        has_tier_1 = is_fast and fast_network.has_tier_1(machines)
        held = ONLY_WITH_CONSENT + ["networkPerformanceConfig", "resourcePolicies"] * is_fast
        options = pulumi.ResourceOptions(
            depends_on=[guard],
            ignore_changes=NEVER_UPDATED + ([] if may_replace else held),
            # The provider would try a new type or account in place, and does not notice a GPU that is taken away.
            replace_on_changes=["description"] if may_replace else None,
            # Two at once would need twice the quota.
            delete_before_replace=True,
            # Its Keeper deletes it.
            retain_on_delete=True,
        )
        essentials = [
            machines.instance_type,
            machines.accelerator,
            machines.disk_tier,
            machines.setting(settings.ACCOUNT),
            "best-network" * is_fast,
        ]
        return compute.Instance(
            f"node-{rank}",
            description=" ".join(filter(None, essentials)),
            zone=site["zoneName"],
            machine_type=machines.instance_type,
            guest_accelerators=[{"type": gpu, "count": int(machines.gpu_count)}] if gpu else None,
            boot_disk={
                "auto_delete": True,
                "initialize_params": {
                    "image": site["imagePath"],
                    "size": disk.size,
                    "type": disk.kind,
                    "provisioned_iops": disk.iops,
                    "provisioned_throughput": disk.throughput,
                    "labels": self._labels,
                },
            },
            network_interfaces=[
                {
                    "subnetwork": self._paths[1],
                    "nic_type": "GVNIC"
                    if is_fast and fast_network.wants_gvnic(machines)
                    else series.nic_type(machines),
                    "access_configs": [] if machines.setting("use_internal_ips") else [{}],
                }
            ],
            network_performance_config={"total_egress_bandwidth_tier": "TIER_1"} if has_tier_1 else None,
            resource_policies=self._placement(site),
            tags=[self._tag],
            labels=self._labels,
            metadata=self._metadata(),
            # Its roles alone decide what it may do.
            service_account={"email": self._account, "scopes": ["https://www.googleapis.com/auth/cloud-platform"]},
            scheduling=_scheduling(machines, self._inputs.deadline, site["isBound"]),
            reservation_affinity=site["reservation"].apply(_affinity),
            opts=self._options.merge(options),
        )


def _scheduling(
    machines: Machines, deadline: pulumi.Output[int], is_bound: pulumi.Output[bool]
) -> compute.InstanceSchedulingArgsDict:
    # A preempted node is deleted. Stopped, it would go on billing for its disk.
    is_mortal = bool(machines.ttl) or machines.use_spot
    # `max_run_duration` would begin anew at every start. This waits for the Site, so "now" is just before the request.
    end = pulumi.Output.all(deadline, is_bound).apply(lambda given: self_stop.termination_time(given[0], time.time()))
    model = is_bound.apply(lambda bound: "RESERVATION_BOUND" if bound else "STANDARD")
    return {
        "provisioning_model": "SPOT" if machines.use_spot else model,
        "preemptible": machines.use_spot,
        "automatic_restart": not machines.use_spot,
        "on_host_maintenance": "TERMINATE" if series.stops_for_maintenance(machines) else None,
        "instance_termination_action": "DELETE"
        if is_mortal
        else is_bound.apply(lambda bound: "STOP" if bound else None),
        "termination_time": end if machines.ttl else None,
    }


def _affinity(reservation: str) -> compute.InstanceReservationAffinityArgsDict | None:
    if not reservation:
        return None
    return {
        "type": "SPECIFIC_RESERVATION",
        "specific_reservation": {"key": "compute.googleapis.com/reservation-name", "values": [reservation]},
    }
