"""How a virtual machine is reached."""

from dataclasses import replace

import pytest

from skystack.clouds import config, registry
from skystack.clouds.model import ClusterRef, Node, NodeState, Placement
from skystack.errors import UnreachableError

NODE = Node("vms/node-0", NodeState.RUNNING, address="192.0.2.1")


@pytest.mark.parametrize(("cloud", "alias"), [("aws", NODE.id), ("gcp", NODE.id), ("azure", "node-0")])
def test_a_node_is_reached_through_the_proxy_of_its_current_region(cloud, alias, tmp_path):
    config.path().parent.mkdir()
    config.path().write_text(f"{cloud}: {{ssh_proxy_command: {{east: via-east, west: via-west}}}}")
    placements = Placement("east", "a"), Placement("west", "a"), Placement("east", "b")
    observer = registry.load(cloud).observer(ClusterRef("dev", "abc", cloud, "1", placements))
    options = observer.transport(NODE, lambda: tmp_path / "key").ssh_options()
    assert (options["ProxyCommand"], options["HostKeyAlias"]) == ("via-east", alias)
    with pytest.raises(UnreachableError, match="is stopped"):
        observer.transport(replace(NODE, state=NodeState.STOPPED), lambda: tmp_path / "key")
