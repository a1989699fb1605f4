"""Buckets on the AWS rig: a VM mounts them with its own role, under the documented policy."""

import pytest

from support import s3
from support.aws_tasks import SMALL, documented_actions, down, the_instance
from support.downloads import contents
from support.pool import Pool, files
from support.waiting import eventually

CACHED = {"mode": "MOUNT_CACHED", "config": {"mount_cached": {"vfs_write_back": "1h"}}}


@pytest.mark.usefixtures("catalog")
def test_a_vm_reaches_only_the_tasks_buckets_and_has_them_after_a_reboot(user, aws):
    client = aws.client("s3")
    for name in "data", "private":
        client.create_bucket(Bucket=name)
        client.put_object(Bucket=name, Key="a", Body=name.encode())
    before = aws.inventory()
    aws.allow_only(documented_actions())
    s3.give_rclone(user.bin)
    user.write("code/train.py", "code")
    mounts = {
        "/checkpoints": {"name": "kept", **CACHED},
        "/data": {"source": "s3://data", "config": {"mount": {"read_only": True}}},
        "/code": {"name": "scratch", "source": "code", "persistent": False, "mode": "COPY"},
    }
    run = """
        set -e
        cat /data/a /code/train.py | sudo tee /checkpoints/all
        export RCLONE_S3_ENV_AUTH=true RCLONE_S3_PROVIDER=Other RCLONE_S3_ENDPOINT=$AWS_ENDPOINT_URL RCLONE_RETRIES=1
        rclone cat :s3:data/a
        for attempt in "cat :s3:private/a" "deletefile :s3:data/a"; do
          rclone $attempt || echo refused
        done
    """
    user.task(resources=SMALL, file_mounts=mounts, run=run)
    assert user.launch().stdout.count("refused") == 2
    assert (s3.files(client, "kept"), s3.files(client, "data")) == ({"all": "datacode"}, {"a": "data"})
    assert {call.action for call in aws.calls if call.error == "AccessDenied" and not call.by_instance} == set()

    # As at the end of a lifetime, nobody tells the agent.
    instance = the_instance(aws)["InstanceId"]
    vm = aws.vm(instance)
    vm.run("echo late > /checkpoints/late; systemctl poweroff -i", code=None)
    eventually(lambda: the_instance(aws)["State"]["Name"] == "stopped", pause=0.2)
    assert s3.files(client, "kept")["late"] == "late\n"
    aws.client("ec2").start_instances(InstanceIds=[instance])
    eventually(
        lambda: vm.running and vm.run("cat /checkpoints/late /data/a", code=None).stdout == "late\ndata", pause=0.5
    )

    vm.wait_until_ready()
    vm.run("echo last > /checkpoints/last")
    down(user, aws, before | {f"{aws.account} bucket kept"})
    assert s3.files(client, "kept")["last"] == "last\n"
    user.sky("storage", "delete", "kept", "-y")
    assert aws.inventory() == before


@pytest.mark.usefixtures("catalog")
def test_a_spot_vm_hands_over_the_writes_that_its_bucket_refuses_and_then_goes(user, aws):
    aws.client("s3").create_bucket(Bucket="runs")
    before = aws.inventory()
    s3.give_rclone(user.bin)
    user.env |= {"SKYSTACK_WATCH_INTERVAL": "1", "SKYSTACK_FLUSH_TIMEOUT": "1"}
    user.task(resources=SMALL | {"use_spot": True}, file_mounts={"/out": {"source": "s3://runs"}})
    user.launch()
    vm = aws.vm(the_instance(aws)["InstanceId"])
    vm.run("mkdir /out/deep")
    with aws.fail("PutObject", "AccessDenied"):
        vm.run("echo model > /out/deep/last")
        user.sky("autostop", "dev", "-y", "-i", "0", "--down")
        eventually(lambda: not vm.running, timeout=120, pause=0.5)
    (folder,) = (user.own / "rescued").iterdir()
    assert contents(folder) == {"runs/deep/last": "model\n"}
    assert f"They are saved in {folder}" in user.sky("status").stderr
    down(user, aws, before)
    eventually(lambda: not user.processes(), pause=0.2)


def test_a_pools_host_mounts_with_the_tasks_secrets_and_down_leaves_host_and_bucket_as_they_were(user, aws):
    (host,), client = Pool(user, aws).hosts, aws.client("s3")
    client.create_bucket(Bucket="data")
    client.put_object(Bucket="data", Key="set/a", Body=b"a")
    before, bucket = files(host), {"source": "s3://data"}
    mounts = {"/data/in": "s3://data/set", "/data/out": bucket, "~/again": bucket}
    user.task(resources={"infra": "ssh/lab"}, file_mounts=mounts, run="cp /data/in/a /data/out/b")
    user.launch(*(f"--secret={name}" for name in aws.credentials(aws.account)))
    user.sky("down", "dev", "-y")
    assert (files(host), s3.files(client, "data")) == (before, {"set/a": "a", "b": "a"})
