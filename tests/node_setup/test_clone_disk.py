import ast
from pathlib import Path

import pytest

from skystack.clouds import cloned_disk, clones, cluster_tags
from skystack.clouds.aws import disk_image, observer
from skystack.clouds.aws.api import AwsError
from skystack.clouds.aws.disk_image import DiskImage
from skystack.clouds.aws.observer import AwsObserver
from skystack.clouds.machines import Machines
from skystack.clouds.model import Leftover, Node, NodeState
from skystack.compiler.spec import RuntimeSpec
from skystack.errors import CloudError, InputError
from skystack.node_setup.clone_disk import CloneSource
from skystack.provisioning.task_input import SpecBuilder, read_task
from skystack.system.reporting import SILENT
from support.aws_tasks import CATALOG

DISK = "us-east-1/i-1"


@pytest.fixture(autouse=True)
def _catalog(monkeypatch):
    Path("offers.csv").write_text(CATALOG + "aws,m7g.large,2,8,arm64,,,,us-east-1,use1-az1,0.01,\n")
    monkeypatch.setenv("SKYSTACK_CATALOG", "offers.csv")


def options(is_asked=True, **fields):
    machines = Machines(cloud="aws", region="us-east-1", instance_type="m6i.large", count=1, disk_size=300)
    original = CloneSource("dev", machines, DISK)
    task = original.narrowed(read_task(None, "true", fields, None, None))
    return SpecBuilder("clone", task, RuntimeSpec(), SILENT, original=original if is_asked else None)


def test_every_offer_that_failover_tries_can_boot_the_disk_and_gets_it():
    found = options()
    specs = [found.for_candidate(candidate).spec.machines for candidate in found.candidates]
    assert {(m.region, m.arch, m.disk_size, m.disk_from) for m in specs} == {("us-east-1", "x86_64", 300, DISK)}
    with pytest.raises(InputError, match="boots only on x86_64"):
        options(instance_type="m7g.large").for_record(None)


def test_a_clone_that_is_made_anew_is_cloned_again_only_when_asked():
    clone = options().for_record(None)
    assert [options(is_asked).anew(clone).spec.machines.disk_from for is_asked in (True, False)] == [DISK, None]


def test_a_source_is_awaited_through_an_outage_and_refused_if_it_has_started():
    def looks(*states):
        left = list(states)

        def look():
            if not (state := left.pop(0) if len(left) > 1 else left[0]):
                raise CloudError("no answer")
            return state

        return look

    clones.wait_until_stopped("i-1", looks(NodeState.STOPPING, None, NodeState.STOPPED))
    with pytest.raises(InputError, match="is running, and must be stopped"):
        clones.wait_until_stopped("i-1", looks(NodeState.RUNNING))


def test_a_snapshot_goes_though_aws_says_for_a_while_that_its_removed_image_uses_it(monkeypatch):
    refusals = [AwsError("in use", "InvalidSnapshot.InUse")] * 2

    def remove():
        if refusals:
            raise refusals.pop()
        left.clear()

    left = {Leftover("snapshot", "snap-1"): remove}
    monkeypatch.setattr(observer, "find_images", lambda region, cluster_id: dict(left))
    disk_image.remove_all("us-east-1", "abc")
    assert left == {}


def test_only_the_clones_own_key_stays_with_the_comment_that_googles_agent_needs():
    ast.parse(Path(cloned_disk.__file__).read_text(), feature_version=(3, 8))
    own = "# Added by Google\nssh-ed25519 OWN clone\n"
    Path("keys").write_text(f"ssh-rsa MATE\n# Added by Google\nssh-ed25519 OWNER source\n{own}")
    cloned_disk.keep_only("OWN", "keys")
    assert Path("keys").read_text() == own


def test_a_clone_keeps_what_is_in_a_containers_absolute_mounts(tmp_path):
    for name in "root/data", "jobs/1":
        (tmp_path / ".skystack-node" / name).mkdir(parents=True)
    cloned_disk.remove_state(str(tmp_path), [])
    assert [path.name for path in (tmp_path / ".skystack-node").rglob("*")] == ["root", "data"]


@pytest.mark.parametrize(("count", "images", "copies"), [(1, [], False), (2, ["ami-1"], False), (2, [], True)])
def test_a_clones_disk_is_copied_again_only_for_more_nodes_and_once_its_image_is_gone(
    monkeypatch, count, images, copies
):
    monkeypatch.setattr(AwsObserver, "nodes", lambda _: [Node("i-1", NodeState.STOPPED), Node("i-2", NodeState.GONE)])
    monkeypatch.setattr(AwsObserver, "leftovers", lambda _: [Leftover("image", name) for name in images])
    # As the release stored it.
    state = {
        "account": "1",
        "region": "us-east-1",
        "marks": {cluster_tags.ID: "0", cluster_tags.NAME: "clone"},
        "image": "ami-1",
    }
    inputs = state | {"cloud": "aws", "services": [], "count": count}
    assert bool(DiskImage().diff(state, inputs, SILENT).fields) == copies
    assert not DiskImage().diff(state, state, SILENT).fields
