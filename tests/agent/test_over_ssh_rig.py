"""The agent on a real machine whose user is not root, over SSH and without Pulumi."""

import subprocess

import pytest

from skystack.errors import SkystackError
from skystack.files.tree import scan
from skystack.remote.jobs import Marker
from support.jobs import request
from support.machine import BareMachine
from support.pool import hang_up
from support.rig import docker
from support.waiting import eventually

MARKER = Marker("m", "r", "p", True)


class Machine(BareMachine):
    def set_up(self, script="", mounts=()):
        with self.agent() as agent:
            agent.equip()
            agent.begin_setup(list(mounts))
            for destination in mounts:
                agent.sync_mount(destination, scan(mounts[destination]))
            said = []
            assert agent.setup(request(script), said.append).status == "SUCCEEDED", said
            agent.mark(MARKER)

    def submit(self, script):
        with self.agent() as agent:
            return agent.submit(request(script), MARKER)

    def output(self, job_id):
        pieces = []
        with self.agent() as agent:
            agent.logs(job_id, lambda data, _: pieces.append(data), 0, None, True)
        return b"".join(pieces).decode()


@pytest.fixture
def machine(aws, tmp_path):
    aws.add_layer(docker.LAYER)
    machine = Machine(aws, tmp_path / "key")
    yield machine
    machine.transport.hang_up()


def test_setup_waits_for_cloud_init_and_what_it_changes_reaches_jobs_and_logins(machine):
    machine.vm.run("""
        mv /run/cloud-init/result.json /run/result
        systemd-run sh -c 'sleep 2; echo export CUDA=image > /etc/profile.d/cuda.sh; mv /run/result /run/cloud-init/result.json'
    """)  # noqa: E501
    machine.set_up("set -e; test $CUDA; echo 'export X=rc' >> ~/.bashrc; sudo usermod -aG games $USER")
    job = machine.submit("echo $CUDA $X; id -nG | grep -o games; pip --version | grep -c skystack-node")
    assert machine.output(job) == "image rc\ngames\n1\n"
    for command in None, "bash -lic 'python -m pip --version'", "python -m pip --version":
        login = subprocess.run(machine.transport.shell(command), input=b"pip --version", capture_output=True)
        assert b"skystack-node/tools/python" in login.stdout, login


# More packages for apt. It has no lists, and its locks are taken, as when automatic upgrades run after a boot.
PACKAGES = """
mkdir /opt/more; cd /opt/more; echo 'deb [trusted=yes] file:/opt/more ./' > /etc/apt/sources.list.d/more.list
for pair in hello:hello git:git build-essential:gcc python3.11-dev:headers; do
  name=${pair%:*}; mkdir -p $name/DEBIAN $name/usr/bin
  printf 'Package: %s\nVersion: 1\nArchitecture: all\nMaintainer: rig\nDescription: -\n' $name > $name/DEBIAN/control
  printf '#!/bin/sh\necho %s' ${pair#*:} > $name/usr/bin/${pair#*:}; chmod +x $name/usr/bin/*; dpkg-deb -b $name
  cat $name/DEBIAN/control >> Packages
  printf 'Filename: ./%s\nSize: %s\nSHA256: %.64s\n\n' $name.deb $(wc -c < $name.deb) "$(sha256sum $name.deb)" >> Packages
done
systemd-run python3 -c "
import fcntl, os, time
files = [open(path, 'w') for path in ('/var/lib/apt/lists/lock', '/var/lib/dpkg/lock-frontend')]
for file in files: fcntl.lockf(file, fcntl.LOCK_EX)
open('/run/locked', 'w')
while not os.path.exists('/run/unlock'): time.sleep(0.1)
files[0].close(); time.sleep(3)"
until test -e /run/locked; do sleep 0.1; done
"""  # noqa: E501


def test_setup_finds_the_tools_that_tasks_assume_and_outlives_its_connection(machine):
    def hear(data):
        said.append(data.decode())
        if "waiting for apt's lock" in said[-1]:
            hang_up(machine.vm)
            machine.vm.run("touch /run/unlock")

    machine.vm.run(PACKAGES)
    script = """set -e; sudo apt-get install -y hello >/dev/null; hello; git; gcc; headers
        docker ps --quiet; sudo docker ps --quiet; curl -s --unix-socket /var/run/docker.sock localhost/_ping"""
    said = []
    with machine.agent() as agent:
        agent.equip()
        agent.begin_setup([])
        assert agent.setup(request(script), hear).status == "SUCCEEDED", said
        agent.mark(MARKER)
    lines = "".join(said).splitlines()
    assert lines[0] == "skystack: waiting for apt's lock"
    assert [line for line in lines if " " not in line] == ["hello", "git", "gcc", "headers", "OK"]

    # The agent itself, which sshd starts through ~/.bashrc, must not wait for a Python that is yet to be installed.
    with machine.agent() as agent:
        agent.begin_setup([], python="3.9")
    with machine.agent() as agent:
        assert agent.condition().python == "3.9"


@pytest.mark.parametrize("logout_kills", ["no", "yes"])
def test_a_job_outlives_its_login_and_can_be_cancelled_though_it_runs_as_root(machine, logout_kills):
    machine.vm.run(f"echo KillUserProcesses={logout_kills} >> /etc/systemd/logind.conf")
    machine.vm.run("echo session optional pam_systemd.so >> /etc/pam.d/common-session")
    machine.vm.run("systemctl restart systemd-logind")
    machine.set_up()
    machine.transport.hang_up()
    waiting, rooted = (
        machine.submit("until test -e ~/go; do sleep 0.1; done; echo done"),
        machine.submit("sudo sleep 99"),
    )
    assert "ubuntu" in machine.vm.run("loginctl list-sessions").stdout
    hang_up(machine.vm)
    eventually(lambda: "active" not in machine.vm.run("loginctl show-user ubuntu -p State", code=None).stdout)
    machine.vm.run("sleep 0.5; touch /home/ubuntu/go")
    assert machine.output(waiting) == "done\n"
    with machine.agent() as agent:
        assert agent.cancel([rooted]) == [rooted]
    machine.vm.run("ps -C sleep", code=1)


def test_a_job_that_takes_the_machine_down_leaves_a_queue_that_works(machine):
    machine.set_up()
    machine.submit("sleep 1; sudo systemctl poweroff; sleep 99")
    eventually(lambda: not machine.vm.running)
    machine.transport.hang_up()
    machine.vm.boot(machine.vm.address)
    machine.vm.wait_until_ready()
    machine.set_up()
    assert machine.output(machine.submit("echo again")) == "again\n"
    with machine.agent() as agent:
        assert [job.status[:6] for job in agent.jobs()] == ["FAILED", "SUCCEE"]


def test_absolute_mounts_use_sudo_for_just_what_they_need(machine, tmp_path):
    source = tmp_path / "source"
    (source / "sub").mkdir(parents=True)
    (source / "link").symlink_to("-kept")
    for name in "-kept", "dropped", "sub/deep":
        (source / name).write_text("old")
    mounts = {"/data/in": source, "/opt": source, "/etc/my.conf": source / "-kept"}
    machine.set_up("touch /data/out /data/in/out /opt/sub/out", mounts)
    (source / "dropped").unlink()
    (source / "-kept").write_text("new")
    machine.set_up("", mounts)
    script = "cat /etc/my.conf /opt/link /data/in/link; stat -c ' %U' /etc /opt; ls -d /opt/drop* /data/in/drop* 2>&-"
    assert machine.output(machine.submit(script)) == "newnewnew root\n root\n"

    machine.vm.run("rm /etc/sudoers.d/*")
    with pytest.raises(SkystackError, match=r"only root may change /other, and sudo failed .* mount below ~"):
        machine.set_up("", {"/other": source})
