import itertools
from types import SimpleNamespace

import pytest

from skystack.clouds.aws.observer import AwsObserver
from skystack.clouds.model import ClusterRef, Node, NodeState
from skystack.errors import NoCapacityError
from skystack.provisioning import power
from skystack.system.reporting import SILENT


def test_one_stale_listing_is_no_lack_of_capacity_and_a_lasting_one_is(monkeypatch):
    sleeps = []
    monkeypatch.setattr(power, "time", SimpleNamespace(monotonic=lambda: sum(sleeps), sleep=sleeps.append))
    monkeypatch.setattr(AwsObserver, "start", lambda *_: None)

    def start(*listings):
        states = itertools.chain(listings, itertools.repeat(listings[-1]))
        monkeypatch.setattr(AwsObserver, "nodes", lambda _: [Node("i-1", NodeState(next(states)))])
        return power.start_nodes(ClusterRef("dev", "0123456789ab", "aws", "1", ()), ["i-1"], SILENT)

    assert start("stopped", "pending", "stopped", "pending", "running") == (Node("i-1", NodeState.RUNNING),)
    with pytest.raises(NoCapacityError, match="the cloud stopped it again"):
        start("stopped", "pending", "stopped")
