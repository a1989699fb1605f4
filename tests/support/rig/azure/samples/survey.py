"""Prints what the product sees of the clusters whose ids are the arguments."""

import os
import sys

from skystack.clouds import registry
from skystack.clouds.features import Discovery
from skystack.clouds.model import ClusterRef, Placement

account, placements = os.environ["ARM_SUBSCRIPTION_ID"], (Placement("eastus", None),)
seen = (
    registry.load("azure")
    .feature(Discovery)
    .list_nodes([ClusterRef(name, name, "azure", account, placements) for name in sys.argv[1:]])
)
for name, nodes in sorted(seen.items()):
    print(name, *([f"{node.state} {node.id}" for node in nodes] if isinstance(nodes, list) else ["unknown:", nodes]))
