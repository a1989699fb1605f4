"""What is particular to AWS in `run`, autostop, `sweep` and a backend in S3."""

import base64
import json
import shutil
import signal
import time

import pytest

from skystack_agent import processes
from support.aws_tasks import CATALOG, SMALL, calls, configure, denied, documented_actions, down, the_instance
from support.user import User
from support.waiting import eventually

pytestmark = [pytest.mark.usefixtures("catalog"), pytest.mark.timeout(1200)]


def state_of(aws):
    return [instance["State"]["Name"] for instance in aws.instances()]


def own_policies(aws):
    iam = aws.client("iam")
    named = [
        (role["RoleName"], name)
        for role in iam.list_roles()["Roles"]
        for name in iam.list_role_policies(RoleName=role["RoleName"])["PolicyNames"]
    ]
    return [iam.get_role_policy(RoleName=role, PolicyName=name)["PolicyDocument"] for role, name in named]


def test_run_arms_the_lifetime_in_the_create_request_and_passes_the_code_on(user, aws):
    aws.allow_only(documented_actions())
    user.task(resources=SMALL | {"use_spot": True}, run="systemctl is-enabled skystack-lifetime > ~/out; exit 9")
    user.sky("run", "task.yaml", "--ttl", "1h", "--download", "~/out:out", code=9)
    assert ((user.cwd / "out").read_text(), calls(aws, "PutRolePolicy")) == ("enabled\n", [])
    assert (aws.inventory(), denied(aws)) == (set(), set())


def test_autostop_waits_for_a_login_and_keeps_the_disk_and_the_lifetime_does_not(user, aws):
    aws.allow_only(documented_actions())
    user.task(resources=SMALL | {"ttl": "1h", "autostop": "1h"}, run="echo work > ~/kept")
    user.launch()
    assert calls(aws, "RunInstances")[0].params["InstanceInitiatedShutdownBehavior"] == "terminate"
    cluster, vm = user.status(), aws.vm(the_instance(aws)["InstanceId"])
    ((statement,),) = (policy["Statement"] for policy in own_policies(aws))
    assert statement["Action"] == ["ec2:StopInstances", "ec2:TerminateInstances"]
    assert statement["Condition"] == {"StringEquals": {"aws:ResourceTag/skystack-id": cluster["id"]}}

    # A shutdown is set to terminate it, and a user's own keeps the disk all the same.
    user.sky("ssh", "dev", "sudo shutdown -h now", code=None)
    eventually(lambda: state_of(aws) in (["stopped"], []), timeout=90, pause=0.2)
    assert state_of(aws) == ["stopped"]
    user.sky("start", "dev", "-y")
    home = vm.root / "home/ubuntu"
    with user.start(user.skystack, "ssh", "dev", "touch in; until [ -e out ]; do sleep 0.1; done; touch left") as login:
        eventually((home / "in").exists)
        user.sky("autostop", "dev", "-i", "0")
        time.sleep(4)
        (home / "out").touch()
        login.communicate()
    eventually(lambda: state_of(aws) == ["stopped"], timeout=120)
    assert calls(aws, "StopInstances")[-1].by_instance == cluster["nodes"][0]["id"]
    assert [(vm.root / "home/ubuntu" / name).exists() for name in ("left", "kept")] == [True, True]

    # The VM's clock is the host's, so its deadline is moved instead. No client takes part from here on.
    instance = aws.instance(cluster["nodes"][0]["id"])
    old, new = str(cluster["deadline"]).encode(), str(int(time.time())).encode()
    instance.user_data = base64.b64encode(base64.b64decode(str(instance.user_data)).replace(old, new)).decode()
    for file in *vm.root.glob("etc/systemd/system/skystack-*"), *vm.root.glob("var/lib/cloud/instances/*/*"):
        if file.is_file():
            file.write_bytes(file.read_bytes().replace(old, new))
    aws.client("ec2").start_instances(InstanceIds=[instance.id])
    eventually(lambda: state_of(aws) == [], timeout=120)
    assert aws.client("ec2").describe_volumes()["Volumes"] == []
    down(user, aws)
    assert denied(aws) == set()


@pytest.mark.long
def test_autostop_fails_loudly_where_the_role_may_not_stop_its_node(user, aws):
    iam = aws.client("iam")
    iam.create_role(RoleName="trainer", AssumeRolePolicyDocument="{}")
    iam.create_instance_profile(InstanceProfileName="trainer")
    iam.add_role_to_instance_profile(InstanceProfileName="trainer", RoleName="trainer")
    before = aws.inventory()
    configure(user, remote_identity="trainer")
    user.task(resources=SMALL | {"ttl": "1h", "autostop": 5}, run="echo never")
    done = user.launch(code=1)
    assert "AWS refuses ec2:StopInstances to the instance's role: UnauthorizedOperation" in done.stderr
    assert ("still runs and bills" in done.stderr, done.stdout, own_policies(aws)) == (False, "", [])
    assert (aws.inventory(), user.json("status")) == (before, [])


def test_a_power_user_gets_nodes_without_a_role_and_autostop_by_a_weaker_means(user, aws):
    # PowerUserAccess, among the services that the rig has.
    aws.allow_only(["ec2:*", "s3:*", "ssm:*", "sts:*", "servicequotas:*", "iam:ListRoles", "iam:*ServiceLinkedRole"])
    (found,) = user.json("check", "aws")
    assert (found["usable"], "Cannot make roles" in found["detail"], aws.inventory()) == (True, True, set())
    assert "May be unable" not in found["detail"]
    user.task(resources=SMALL | {"ttl": "1h", "autostop": 0}, run="true")
    said = user.launch().stderr
    assert ("dev will only stop" in said, "will be destroyed" in said) == (True, False)
    assert "idle, stop in" in user.sky("status").stdout
    eventually(lambda: state_of(aws) == ["stopped"], timeout=120)
    assert (calls(aws, "CreateRole"), "IamInstanceProfile" in the_instance(aws)) == ([], False)
    down(user, aws)


@pytest.mark.long
def test_a_node_that_may_not_stop_itself_refuses_a_poweroff_for_as_long_as_that_would_destroy_it(user, aws):
    aws.allow_only(["ec2:*", "ssm:*", "sts:*", "servicequotas:*", "iam:ListRoles"])
    user.task(resources=SMALL)
    user.launch("-i", "1h", "--down")
    for command in "poweroff", "shutdown -h now":
        refusal = user.sky("ssh", "dev", f"sudo {command}", code=1).stderr
        assert "would destroy this node and its disk, since the instance has no role's credentials: HTTP" in refusal
    assert "--reboot" in user.sky("ssh", "dev", "sudo shutdown --help").stdout
    user.sky("autostop", "dev", "--cancel")
    user.sky("ssh", "dev", "sudo poweroff", code=None)
    eventually(lambda: state_of(aws) in (["stopped"], []), timeout=90, pause=0.2)
    assert state_of(aws) == ["stopped"]
    down(user, aws)


def up_with_elastic_address(user, **resources):
    row = "aws,m6in.32xlarge,128,512,x86_64,,,,us-east-1,use1-az1,7,3"
    (user.base / "offers.csv").write_text(f"{CATALOG.splitlines()[0]}\n{row}\n")
    # A cluster that has shrunk to one node keeps its tier, and needs no Ray.
    user.sky("init")
    for count in 2, 1:
        user.task("stacks/dev.yaml", resources={"infra": "aws", "network_tier": "best", **resources}, num_nodes=count)
        user.sky("compile", "stacks/dev.yaml")
    user.pulumi("stack", "init", "dev")
    user.pulumi("up", "--yes", "--skip-preview")


def test_an_interrupted_node_releases_its_address_and_the_supervisor_one_that_is_left(user, aws):
    def addresses():
        return aws.client("ec2").describe_addresses()["Addresses"]

    before = aws.inventory()
    aws.allow_only(documented_actions())
    user.env["SKYSTACK_WATCH_INTERVAL"] = "2"
    up_with_elastic_address(user, use_spot=True)
    processes.end(user.processes, grace=0)
    node = the_instance(aws)["InstanceId"]
    # An interruption presses the power button.
    aws.vm(node).shut_down()
    eventually(lambda: state_of(aws) == [], timeout=120)
    assert (addresses(), [call.by_instance for call in calls(aws, "ReleaseAddress")]) == ([], [node])

    user.pulumi("up", "--yes", "--skip-preview", "--refresh")
    assert len(addresses()) == 1
    # This one gets no chance, as one without a role never does.
    aws.client("ec2").terminate_instances(InstanceIds=[the_instance(aws)["InstanceId"]])
    eventually(lambda: not addresses() and not user.processes(), timeout=120, pause=0.5)
    user.pulumi("destroy", "--yes", "--skip-preview")
    assert (aws.inventory(), denied(aws)) == (before, set())


@pytest.mark.parametrize("vpc", ["default", "own"])
@pytest.mark.long
def test_a_node_that_ends_itself_takes_its_elastic_address_and_interfaces_along(user, aws, vpc):
    if vpc == "own":
        aws.remove_default_vpc()
    before = aws.inventory()
    aws.allow_only(documented_actions())
    up_with_elastic_address(user, ttl="1h", autostop={"down": True})
    ec2, node = aws.client("ec2"), the_instance(aws)["InstanceId"]
    (address,) = ec2.describe_addresses()["Addresses"]

    # The lifetime ends now, without its effects, so that the node is left for autostop.
    with aws.fail("ReleaseAddress", "Unavailable"), aws.fail("DeleteResource", "ServiceInternalError") as refused:
        unit, edit = "skystack-lifetime.service", "s/-ge [0-9]+/-ge 1/; s/systemctl poweroff -i/sleep 3600/"
        aws.vm(node).run(f"sed -i -E '{edit}' /etc/systemd/system/{unit}; systemctl daemon-reload")
        aws.vm(node).run(f"systemctl restart {unit}")
        assert refused.reached.wait(60)
    user.sky("autostop", "dev", "-y", "-i", "0", "--down")
    eventually(lambda: state_of(aws) == [], timeout=120)
    releases = [(call.by_instance, call.params["AllocationId"]) for call in calls(aws, "ReleaseAddress")]
    assert releases == [(node, address["AllocationId"])] * 2
    assert [call.error for call in calls(aws, "DeleteResource")][1:] == ([None] if vpc == "own" else [])
    assert (ec2.describe_addresses()["Addresses"], ec2.describe_network_interfaces()["NetworkInterfaces"]) == ([], [])
    user.pulumi("destroy", "--yes", "--skip-preview")
    assert (aws.inventory(), denied(aws)) == (before, set())


def test_a_node_without_a_lifetime_needs_no_rights_to_stop_and_sweep_finds_its_remains(user, aws):
    aws.allow_only(documented_actions())
    user.task(resources=SMALL, run="true")
    user.launch("-i", "1h", "--down")
    assert calls(aws, "RunInstances")[0].params["InstanceInitiatedShutdownBehavior"] == "terminate"
    aws.vm(the_instance(aws)["InstanceId"]).run("systemctl is-active skystack-handover")
    user.sky("autostop", "dev", "-i", "0")
    eventually(lambda: state_of(aws) == ["stopped"], timeout=120)
    assert (calls(aws, "StopInstances"), own_policies(aws)) == ([], [])

    shutil.rmtree(user.own / "state")
    (user.own / "index.db").unlink()
    sweep, stopped = ("sweep", "-y", "--grace", "0"), aws.inventory()
    user.sky(*sweep)
    user.sky(*sweep, "--infra", "aws/us-west-2")
    with aws.outage(lambda call: call.region == "us-east-1" and call.action == "DescribeInstances"):
        assert "DescribeInstances" in user.sky(*sweep, code=1).stderr
    assert aws.inventory() == stopped

    aws.client("ec2").terminate_instances(InstanceIds=[the_instance(aws)["InstanceId"]])
    assert [find["standing"] for find in user.json("sweep", "-y")["kept"]] == ["starting"]
    (find,) = user.json(*sweep)["found"]
    kinds = {item.rpartition(" ")[0] for item in find["items"]}
    assert (find["standing"], kinds) == ("orphaned", {"security group", "key pair", "role", "instance profile"})
    assert (aws.inventory(), denied(aws)) == (set(), set())


@pytest.mark.long
def test_a_second_machine_with_the_bucket_uses_a_cluster_and_clears_a_dead_runs_lock(user, aws, tmp_path):
    s3 = aws.client("s3")
    s3.create_bucket(Bucket="team")
    before, other = aws.inventory(), User(tmp_path / "other")
    aws.connect(other)
    url = f"s3://team/infra?endpoint={aws.url}&s3ForcePathStyle=true&region=us-east-1"
    for person, owner in (user, "ci"), (other, "teammate"):
        person.env |= {"PULUMI_BACKEND_URL": url, "PULUMI_CONFIG_PASSPHRASE": "shared", "SKYSTACK_OWNER": owner}
    # Another host name, so that the dead run's pid says nothing.
    other.prefix += ["unshare", "--uts", "sh", "-c", 'hostname elsewhere && exec "$@"', "sh"]
    assert other.json("status") == []

    user.task(resources=SMALL, setup="touch ~/begun; sleep 3600")
    with user.start(user.skystack, "run", "task.yaml", "-c", "dev", "--ttl", "1h") as run:
        vm = aws.vm(eventually(aws.instances, timeout=300, pause=0.2)[0]["InstanceId"])
        eventually((vm.root / "home/ubuntu/begun").exists, timeout=300)
        assert "that run is alive" in other.sky("unlock", "dev", "-y", code=1).stderr
        run.send_signal(signal.SIGKILL)
        run.communicate()

    assert other.status()["owner"] == "ci"
    assert other.sky("ssh", "dev", "ls begun").stdout == "begun\n"
    assert "locked by" in other.sky("down", "dev", "-y", code=123, env={"SKYSTACK_LOCK_TIMEOUT": "2"}).stderr
    (beat,) = s3.list_objects_v2(Bucket="team", Prefix="infra/.skystack/")["Contents"]
    content = json.load(s3.get_object(Bucket="team", Key=beat["Key"])["Body"])
    s3.put_object(Bucket="team", Key=beat["Key"], Body=json.dumps(content | {"at": content["at"] - 600}))
    assert "Clearing the lock of a dead run" in other.sky("down", "dev", "-y").stderr
    assert (aws.inventory(), other.json("down", "dev")[0]["result"]) == (before, "absent")
    assert user.json("status") == []
