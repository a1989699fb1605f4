"""Changes of autostop that fail, on real nodes. The cloud's answers are scripted."""

import dataclasses
import subprocess

import pytest

from skystack.clouds.common import boot_script
from skystack.clouds.local.cloud import LocalCloud
from skystack.clouds.model import ClusterRef, SelfStopProgram
from skystack.errors import CannotDestroyError, CloudError
from skystack.node_setup import arming
from skystack.system.reporting import SILENT, Reporter
from skystack.task.model import Autostop
from support.waiting import eventually

CLUSTER = ClusterRef("dev", "0123456789ab", "local", "me", ())
SWITCH = """\
import json, os, sys
action, works = json.loads(sys.argv[2]).values()
if not works:
    sys.exit("the role does not hold yet")
if sys.argv[1] == "throw":
    open(os.path.expanduser("~/" + action), "w")
"""


class Switches:
    def __init__(self):
        self.refusals, self.broken, self.settings = {}, set(), {}

    def prepare_self_stop(self, node_id, when_idle):
        if refusal := self.refusals.get((node_id, when_idle)):
            raise refusal
        self.settings[node_id] = when_idle
        return SelfStopProgram(SWITCH, {"action": when_idle, "works": when_idle not in self.broken})


class Warnings(Reporter):
    def __init__(self):
        self.said = []

    def warn(self, text):
        self.said.append(text)


@pytest.fixture
def cloud(monkeypatch):
    switches = Switches()
    monkeypatch.setattr(LocalCloud, "observer", lambda *_: switches)
    monkeypatch.setattr(LocalCloud, "traits", dataclasses.replace(LocalCloud.traits, shutdown_can_destroy=True))
    return switches


def arm(nodes, autostop, reporter=SILENT):
    arming.arm(CLUSTER, [node.agent for node in nodes], autostop, reporter, is_awaited=False)


def test_a_change_that_one_node_refuses_is_undone_on_all_and_the_error_says_what_holds(cloud, new_node):
    nodes = head, worker = new_node(), new_node()
    cloud.refusals[worker.machine.id, "down"] = CloudError("No.")
    with pytest.raises(arming.ArmingError, match=r"on dev: No\. It has no autostop\.$"):
        arm(nodes, Autostop(60, down=True))
    assert ([node.agent.condition().autostop for node in nodes], set(cloud.settings.values())) == ([None] * 2, {None})

    arm(nodes, Autostop(30))
    with pytest.raises(arming.ArmingError, match="earlier autostop holds: stop after 30m"):
        arm(nodes, Autostop(60, down=True))
    found = [node.agent.condition() for node in nodes]
    assert [(one.autostop, one.autostop_failure) for one in found] == [(Autostop(30), None)] * 2
    assert set(cloud.settings.values()) == {"stop"}

    cloud.refusals[head.machine.id, "stop"] = CloudError("No.")
    with pytest.raises(arming.ArmingError, match="may not work either"):
        arm(nodes, Autostop(60, down=True))


@pytest.mark.parametrize("cause", ["no right to grant", "the role does not hold yet"])
def test_a_node_that_cannot_destroy_itself_stops_with_a_warning(cloud, node, cause):
    if "right" in cause:
        cloud.refusals[node.machine.id, "down"] = CannotDestroyError(cause)
    cloud.broken.add("down")
    arm([node], Autostop(0, down=True), warnings := Warnings())
    assert [cause in text and "skystack down dev" in text for text in warnings.said] == [True]
    assert node.agent.condition().autostop == Autostop(0, down=True)
    node.submit("true")
    eventually((node.home / "stop").exists)


def test_the_boot_time_fallback_stays_until_autostop_is_armed(cloud, node):
    def fallback_fires():
        at_once = Autostop(-boot_script.HANDOVER_TIMEOUT / 60)
        unit = boot_script.autostop_fallback("USER", at_once, ["echo", "fired"]).replace("/home/USER", str(node.home))
        command = next(line for line in unit.splitlines() if line.startswith("ExecStart=")).partition("=")[2]
        return subprocess.check_output(command, shell=True) == b"fired\n"

    # The fixture has gone on to a setup without autostop, as a new node has not.
    (node.home / ".skystack-node/handed-over").unlink(missing_ok=True)
    cloud.broken.add("stop")
    with pytest.raises(arming.ArmingError):
        arm([node], Autostop(30))
    assert fallback_fires()
    cloud.broken.clear()
    arm([node], Autostop(30))
    assert not fallback_fires()
