"""`image_id: docker:...`, with a real Docker and a private registry in each VM."""

import json

import pytest
import yaml

from skystack.errors import SkystackError
from skystack.files.tree import scan
from skystack.remote.download import download
from skystack.remote.jobs import Marker
from skystack.system.reporting import SILENT
from skystack.task.containers import LOGIN
from skystack.task.model import Autostop
from skystack.verbs.cp import upload
from support import s3
from support.aws_tasks import down, the_instance
from support.gangs import by_node, offline
from support.jobs import request
from support.machine import BareMachine
from support.pool import Pool, claims, hang_up
from support.rig import docker, training
from support.waiting import eventually

MARKER = Marker("m", "r", "p", True)
SECRETS = dict(zip(LOGIN, (docker.USERNAME, docker.PASSWORD, docker.SERVER), strict=True))
OPTIONS = " ".join(docker.RUN_OPTIONS).split()
# One that takes no notice of SIGTERM, and has left both its parent and its variables.
STUBBORN = "(env -i setsid bash -c 'trap \"\" TERM; exec sleep 601' &); sleep 602"
pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(autouse=True)
def _docker_for_vms(aws):
    aws.add_layer(docker.LAYER)


def install_docker(vm):
    vm.run("apt-get update && apt-get install --yes docker.io")


def sleeps(vm):
    return vm.run("pgrep -fx 'sleep 60[0-9]'", code=None).stdout.split()


def containers(vm):
    return sorted(vm.run("docker ps --all --format '{{.Image}} {{.State}}'").stdout.splitlines())


def role_for_ecr(aws):
    iam = aws.client("iam")
    allowed = {"Effect": "Allow", "Action": ["ecr:GetAuthorizationToken", "s3:*"], "Resource": "*"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [allowed]})
    iam.create_role(RoleName="puller", AssumeRolePolicyDocument="{}")
    iam.put_role_policy(RoleName="puller", PolicyName="pull", PolicyDocument=policy)
    iam.create_instance_profile(InstanceProfileName="puller")
    iam.add_role_to_instance_profile(InstanceProfileName="puller", RoleName="puller")


def test_a_task_lives_in_its_container_until_the_image_changes(user, aws, catalog):
    role_for_ecr(aws)
    aws.client("s3").create_bucket(Bucket="results")
    s3.give_rclone(user.bin)
    user.sky("volumes", "apply", "--name", "kept", "--infra", "aws/us-east-1/use1-az1", "--size", "1", "-y")
    before = aws.inventory()
    user.own.mkdir(exist_ok=True)
    settings = {"aws": {"remote_identity": "puller"}, "docker": {"run_options": docker.RUN_OPTIONS}}
    (user.own / "config.yaml").write_text(yaml.safe_dump(settings))
    for name in "code/main", "data/a", "conf":
        user.write(name, f"{name}\n")
    resources = {"infra": "aws/us-east-1/use1-az1", "accelerators": "L4", "image_id": "docker:team/app:1"}
    task = {
        "workdir": "code",
        "secrets": SECRETS,
        "volumes": {"/root/kept": "kept"},
        "file_mounts": {"/data": "data", "/srv": "data", "~/.config/conf": "conf", "/out": {"source": "s3://results"}},
        "setup": "set -e; conda deactivate; sudo -E touch /installed; echo export X=rc >> ~/.bashrc; echo >> setups",
        "run": """set -e; conda activate mine; ls /installed; own-tool; cat main /data/a /srv/* ~/.config/conf
            echo $IMAGE > /out/$SKYPILOT_INTERNAL_JOB_ID; echo $IMAGE >> /root/kept/runs
            echo $PWD $IMAGE $X $FROM_BASHRC $CONDA_DEFAULT_ENV gpu=$CUDA_VISIBLE_DEVICES $SKYPILOT_DOCKER_PASSWORD""",
    }
    user.task(resources=resources, **task)
    done = user.launch()
    expected = "/installed\nown-tool\ncode/main\ndata/a\ndata/a\nthe image's\nconf\n"
    expected += "/home/app/sky_workdir 1 rc yes mine gpu=0 ***\n"
    assert done.stdout.endswith(expected)
    assert "Installing Docker" in done.stderr
    assert "Pulling localhost/team/app:1: 2 of 2 layers" in done.stderr
    vm = aws.vm(the_instance(aws)["InstanceId"])
    assert vm.run("test -s /var/log/gpu-hook && docker info -f {{.CgroupDriver}}").stdout == "cgroupfs\n"
    (described,) = json.loads(vm.run("docker inspect $(docker ps -q)").stdout)
    assert (described["HostConfig"]["NetworkMode"], described["HostConfig"]["IpcMode"]) == ("host", "host")
    assert user.sky("ssh", "dev", "echo $IMAGE $PWD; exit 3", code=3).stdout == "1 /home/app\n"

    user.sky("exec", "dev", "rm /data ~/.config/conf; echo edited > ~/.config/conf")
    user.sky("stop", "dev", "-y")
    relaunch = user.launch()
    assert (relaunch.stdout, "which is now /home/app/.config/conf.covered" in relaunch.stderr) == (expected, True)
    assert vm.run("cat /home/ubuntu/sky_workdir/setups").stdout == "\n"
    assert vm.run("cat /run/skystack-volumes/kept/runs").stdout == "1\n1\n"
    assert s3.files(aws.client("s3"), "results") == {"1": "1\n", "3": "1\n"}

    user.sky("exec", "dev", "-d", *(f"--secret={name}={value}" for name, value in SECRETS.items()), "sleep 600")
    eventually(lambda: sleeps(vm))
    (vm.root / "run/password").write_text(docker.PASSWORD)
    seen = "{ ps -eo args; docker inspect $(docker ps -q); journalctl; } | grep -Ff /run/password"
    vm.run(f"{seen} || grep -rlFf /run/password /home /root /dev/shm /var/lib/docker/containers", code=1)
    user.task(resources=resources | {"image_id": f"docker:{docker.ECR}/team/app:2"}, run="echo $IMAGE; ls /installed")
    assert "has unfinished jobs, which another container would end" in user.launch(code=1).stderr
    assert user.status()["status"] == "UP"
    user.sky("cancel", "dev", "--all", "-y")
    assert not sleeps(vm)

    done = user.launch(code=100)
    assert done.stdout.startswith("2\nls: cannot access '/installed'")
    assert "the container of localhost/team/app:1 was stopped" in done.stderr
    assert containers(vm) == [f"{docker.ECR}/team/app:2 running", "localhost/team/app:1 exited"]
    assert user.sky("exec", "dev", "cat /root/kept/runs").stdout == "1\n1\n"
    down(user, aws, before)


class Machine(BareMachine):
    def set_up(self, image="team/app:1", options=(), password=docker.PASSWORD, mounts=(), script="", lead="localhost/"):
        wish = {"image": f"{lead}{image}", "named": image, "options": [*OPTIONS, *options], "needs_gpus": False}
        wish |= {"registry": "localhost", "login": lead and f"{docker.USERNAME}:{password}", "identity": None}
        with self.agent() as agent:
            agent.contain(image and wish)
            agent.begin_setup(list(mounts))
            for destination in mounts:
                agent.sync_mount(destination, scan(mounts[destination]))
            agent.link_mounts(list(mounts))
            assert agent.setup(request(script), print).status == "SUCCEEDED"
            agent.mark(MARKER)

    def submit(self, script, **more):
        with self.agent() as agent:
            return agent.submit(request(script, **more), MARKER)

    def result(self, job_id):
        pieces = []
        with self.agent() as agent:
            job = agent.logs(job_id, lambda data, _: pieces.append(data), 0, None, True)
        return job.status, job.exit_code, b"".join(pieces).decode()

    def run(self, script, **more):
        return self.result(self.submit(script, **more))


@pytest.fixture
def machine(aws, tmp_path):
    machine = Machine(aws, tmp_path / "key")
    yield machine
    machine.transport.hang_up()


def test_a_jobs_processes_in_the_container_end_however_the_job_does(machine):
    vm = machine.vm
    machine.set_up(script="(until [ -e go ]; do sleep 0.1; done; echo late && : > printed) &")
    assert machine.run("touch go; exit 7") == ("FAILED", 7, "")
    eventually((vm.root / "home/ubuntu/sky_workdir/printed").exists)
    assert machine.run("kill -KILL 0") == ("FAILED", 137, "")
    for address in "127.0.0.2", "127.0.0.3":
        with machine.agent() as agent:
            agent.join_group({"server-0.pair": address}, None, is_whole=True)
        assert machine.run("grep pair /etc/hosts")[2] == f"{address} server-0.pair # skystack group\n"
    odd = "a 'b'\n$(c) \\"
    assert machine.run('printf %s "$ODD" >&2; cat', envs={"ODD": odd}) == ("SUCCEEDED", 0, odd)
    machine.run("""echo '{"loss": 1}' > "$SKYSTACK_METRICS.new"; mv "$SKYSTACK_METRICS"{.new,}""")
    with machine.agent() as agent:
        assert agent.job(None).metrics == {"loss": 1}

    machine.submit("sleep 600")
    job = machine.submit(f"trap 'echo polite' TERM; {STUBBORN}")
    eventually(lambda: len(sleeps(vm)) == 3)
    with machine.agent() as agent:
        agent.cancel([job])
    assert len(sleeps(vm)) == 1
    status, _, said = machine.result(job)
    assert (status, said.count("polite")) == ("CANCELLED", 1)

    job = machine.submit(STUBBORN)
    eventually(lambda: len(sleeps(vm)) == 3)
    vm.run(f"kill -KILL $(pgrep -f '^[^ ]*python.* run {job}$')")
    eventually(lambda: len(sleeps(vm)) == 1)
    assert machine.result(job)[0] == "FAILED_DRIVER"

    def interrupt(_):
        eventually(lambda: len(sleeps(vm)) == 2)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), machine.agent() as agent:
        agent.setup(request("echo begun; sleep 603"), interrupt)
    eventually(lambda: len(sleeps(vm)) == 1)
    with pytest.raises(SkystackError, match="cannot change while a job is unfinished"):
        machine.set_up("team/app:2")
    assert len(sleeps(vm)) == 1

    machine.set_up()
    # Both print more than a pipe holds and save through a child. One is a daemon that has let go of the job's output.
    save = "(trap 'seq 100000; sleep 6 && echo saved >> saves; exit' TERM; sleep 604 & wait)"
    assert machine.run(f"{save} >/dev/null 2>&1 & ulimit -Sn", grace=3000)[2] != "1024\n"
    machine.submit(f"{save} | tee copy; echo went on >> saves", grace=3000)
    eventually(lambda: len(sleeps(vm)) == 3)
    with machine.agent() as agent:
        agent.park()
    assert (vm.run("cat /home/ubuntu/sky_workdir/saves").stdout, sleeps(vm)) == ("saved\nsaved\n", [])


def test_a_container_that_cannot_be_had_names_the_cause_and_costs_nothing_of_the_last_one(machine, tmp_path):
    vm, source = machine.vm, tmp_path / "source"
    source.mkdir()
    machine.set_up(script="mkdir /out; echo kept > /out/file; chmod 600 /out/file; ln /out/file /out/twin")
    for change, cause in [
        (
            {"image": "team/app:2", "password": "wrong"},
            "app:2 could not be pulled: unauthorized.* SKYPILOT_DOCKER_USER",
        ),
        ({"image": "team/app:3"}, "manifest unknown. Check the image's name and tag"),
        ({"image": "team/no-bash:1"}, "no-bash:1 has no bash on its PATH"),
        (
            {"options": ["--shm-sise=1g"]},
            "no container of localhost/team/app:1 could be started: unknown flag: --shm-s",
        ),
    ]:
        with pytest.raises(SkystackError, match=cause):
            machine.set_up(**change)
    assert containers(vm) == ["localhost/team/app:1 running"]
    wanted = {"/out": str(tmp_path / "out"), "/out/f*": str(tmp_path), "~/nothing": str(tmp_path)}
    assert download(wanted, [machine.agent], SILENT).errors == [
        "~/nothing could not be fetched. It does not exist on the node."
    ]
    assert [(tmp_path / name).read_text() for name in ("out/file", "out/twin", "file")] == ["kept\n"] * 3

    # A mount is a link into the node's folders, which a download follows.
    (source / "given").write_text("given")
    machine.set_up(mounts={"/out/data": source, "~/data": source}, script="ln -s ~/data/given /out/link")
    assert download({"/out/[dl]*": str(tmp_path / "linked")}, [machine.agent], SILENT).errors == []
    assert [(tmp_path / "linked" / name).read_text() for name in ("data/given", "link")] == ["given"] * 2
    assert upload({str(source): "/out/sent"}, "dev", machine.agent, SILENT).errors == []
    assert download({"/out/sent/given": str(tmp_path / "back")}, [machine.agent], SILENT).errors == []
    assert (tmp_path / "back").read_text() == "given"
    (source / "given").unlink()

    # A new mount needs no new container, and what the host mounts there later shows inside, each time.
    machine.set_up(mounts={"/bucket": source})
    for word in "first", "second":
        vm.run(f"cd /home/ubuntu/.skystack-node/root; umount bucket; mount -t tmpfs none bucket; touch bucket/{word}")
        assert machine.run("ls /bucket; cat /out/file")[2] == f"{word}\nkept\n"

    vm.run("docker rm --force $(docker ps -q)")
    assert "the container did not start" in machine.run("true")[2]
    with machine.agent() as agent:
        assert agent.marker() is None
    # The image is on the host by now.
    machine.set_up(password="wrong")
    assert machine.run("echo $IMAGE; mkdir roots")[2] == "1\n"
    machine.set_up(None)
    assert machine.run("touch roots/file; whoami")[2] == "ubuntu\n"


# As an image of Ubuntu has them: a sudo that drops variables, and an apt without lists.
USUAL_TOOLS = """cd /usr/bin; mkdir -p /var/lib/apt/lists; : > /kept
printf '#!/bin/sh\\nexec env -i "$@"' > sudo
printf '#!/bin/sh\\necho $1 $DEBIAN_FRONTEND; : > /var/lib/apt/lists/a_Packages' > apt-get; chmod +x sudo apt-get"""


def test_a_container_outlasts_a_reboot_and_a_change_of_devices_and_its_hook_cannot_keep_the_node_up(machine):
    vm, options = machine.vm, ["--ulimit=nofile=1024:2048"]
    machine.set_up(options=options, script=USUAL_TOOLS)
    script = "sudo apt-get install a; apt-get install b; ulimit -n; ls ~/.skystack-node/enter /kept; echo $IMAGE"
    found = "2048\n/home/app/.skystack-node/enter\n/kept\n1\n"
    installs = "install noninteractive\n" * 2
    assert machine.run(script)[2] == f"update noninteractive\n{installs}{found}"

    machine.transport.hang_up()
    vm.shut_down()
    eventually(lambda: not vm.running)
    vm.boot(vm.address)
    vm.wait_until_ready()
    # By a task that does not name the registry.
    machine.set_up(options=options, lead="")
    assert machine.run(script)[2] == installs + found

    # As on a clone, on a machine with other devices.
    vm.run("docker stop $(docker ps -q); rm /home/ubuntu/.skystack-node/container.json; mkdir /dev/dri")
    vm.run("touch /dev/dri/card0; mount --bind /dev/null /dev/dri/card0")
    machine.set_up(options=options)
    assert machine.run(f"{script}; ls /dev/dri")[2] == f"{installs}{found}card0\n"
    assert len(containers(vm)) == 1

    with machine.agent() as agent:
        policy = Autostop(0, wait_for="none", hook="sleep 600", hook_timeout=2)
        agent.arm("import sys; open('/tmp/' + sys.argv[1], 'w')", {}, policy, is_awaited=False)
    eventually(lambda: not vm.run("test -e /tmp/throw", code=None).returncode)
    assert not sleeps(vm)


@pytest.mark.long
def test_hosts_of_a_pool_get_no_docker_unasked_reach_each_others_containers_and_keep_none(user, aws):
    aws.use_training_image()
    hosts = Pool(user, aws, size=2).hosts
    user.task(
        num_nodes=2,
        resources={"infra": "ssh/lab", "image_id": "docker:team/app:1"},
        config={"docker": {"run_options": [*docker.RUN_OPTIONS, "-e FROM_OPTION=yes"]}},
        envs=SECRETS | offline(training.WHEELS),
        setup="echo $SKYPILOT_SETUP_NODE_RANK > /rank; mkdir roots; touch roots/own; sleep 600 &",
        run="""addresses=($SKYPILOT_NODE_IPS); ls ~/sky_templates
            ssh -p 10022 ${addresses[1 - SKYPILOT_NODE_RANK]} 'echo $FROM_OPTION $(cat /rank)'""",
    )
    assert "this host lacks Docker" in user.launch(code=1).stderr
    for host in hosts:
        install_docker(host)
        host.run("usermod -aG docker ubuntu; rm /etc/sudoers.d/*")
        hang_up(host)
    assert by_node(user.launch().stdout) == {"head": ["ray", "yes 1"], "worker1": ["ray", "yes 0"]}
    as_mpirun = "set -- $SKYPILOT_NODE_IPS; [ $SKYPILOT_NODE_RANK = 1 ] || ssh $2 sleep 601"
    user.sky("exec", "dev", "-d", "--num-nodes", "2", as_mpirun)
    eventually(lambda: sum(len(sleeps(one)) for one in hosts) == 3)
    user.sky("cancel", "dev", "--all", "-y")
    eventually(lambda: [len(sleeps(one)) for one in hosts] == [1, 1])
    assert "SYS_ADMIN" not in host.run("docker inspect -f {{.HostConfig.CapAdd}} $(docker ps -q)").stdout
    user.sky("stop", "dev", "-y")
    assert (containers(host), sleeps(host)) == (["localhost/team/app:1 exited"], [])
    user.sky("down", "dev", "-y")
    assert [(containers(host), claims(host)) for host in hosts] == [([], [])] * 2


@pytest.mark.long
def test_a_container_on_a_pools_host_gets_a_later_bucket_and_is_removed_though_its_node_has_moved(user, aws):
    (host,), client = Pool(user, aws).hosts, aws.client("s3")
    client.create_bucket(Bucket="data")
    install_docker(host)
    task = {
        "resources": {"infra": "ssh/lab", "image_id": "docker:team/app:1"},
        "config": {"docker": {"run_options": docker.RUN_OPTIONS}},
        "envs": SECRETS,
    }
    user.task(**task, run="echo first > /kept")
    user.launch()
    user.task(**task, file_mounts={"/out": {"source": "s3://data"}}, run="echo $(</kept) > /out/kept")
    user.launch(*(f"--secret={name}" for name in aws.credentials(aws.account)))
    assert s3.files(client, "data") == {"kept": "first\n"}
    assert "/.mounted-buckets-" in host.run("grep fuse.rclone /proc/mounts").stdout
    user.sky("down", "dev", "-y")
    assert (containers(host), claims(host), list(host.root.glob("home/*/.mounted-buckets-*"))) == ([], [], [])
