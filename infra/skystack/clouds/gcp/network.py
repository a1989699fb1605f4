"""Where a cluster's instances are connected: its network, if it needs one of its own, and its firewall rules."""

from typing import Any

import pulumi
from pulumi_gcp import compute

from skystack.clouds.common.settings import EVERYWHERE
from skystack.clouds.gcp.settings import listed
from skystack.clouds.gcp.tags import PREFIX
from skystack.clouds.machines import Machines

# It outranks the default network's rules, which open SSH and RDP to all, and gives way to what an admin has added.
CLOSING_PRIORITY = 65000


def own_network(region: str, marked: pulumi.Output[str], options: pulumi.ResourceOptions) -> pulumi.Output[list[str]]:
    """The paths of the network and its subnet."""
    # A new description would replace them.
    options = options.merge(pulumi.ResourceOptions(ignore_changes=["description"]))
    network = compute.Network(f"{PREFIX}network", auto_create_subnetworks=False, description=marked, opts=options)
    subnet = compute.Subnetwork(
        f"{PREFIX}subnet",
        network=network.id,
        region=region,
        ip_cidr_range="10.96.0.0/20",
        # Without it, a node with no public address could not delete itself.
        private_ip_google_access=True,
        description=marked,
        opts=options,
    )
    return pulumi.Output.all(network.id, subnet.id).apply(list)


def compact_policy(region: str, marked: pulumi.Output[str], options: pulumi.ResourceOptions) -> compute.ResourcePolicy:
    """Without a count or a distance, so that the cluster can grow and Google places it as well as it can."""
    return compute.ResourcePolicy(
        f"{PREFIX}placement",
        region=region,
        group_placement_policy={"collocation": "COLLOCATED"},
        description=marked,
        opts=options.merge(pulumi.ResourceOptions(ignore_changes=["description"])),
    )


def firewall(
    machines: Machines,
    network: pulumi.Output[str],
    tag: pulumi.Output[str],
    marked: pulumi.Output[str],
    options: pulumi.ResourceOptions,
) -> list[compute.Firewall]:
    def from_outside(ports: list[str], setting: str) -> dict[str, Any]:
        return {"allows": [{"protocol": "tcp", "ports": ports}], "source_ranges": listed(machines, setting, EVERYWHERE)}

    rules: dict[str, dict[str, Any]] = {
        "ssh": from_outside(["22"], "ssh_ranges"),
        "peers": {"allows": [{"protocol": "all"}], "source_tags": [tag]},
        "closed": {"denies": [{"protocol": "all"}], "source_ranges": [EVERYWHERE], "priority": CLOSING_PRIORITY},
    }
    if machines.ports:
        rules["ports"] = from_outside(list(machines.ports), "port_ranges")
    return [
        compute.Firewall(PREFIX + name, network=network, target_tags=[tag], description=marked, **rule, opts=options)
        for name, rule in rules.items()
    ]
