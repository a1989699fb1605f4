"""`infra: ssh/POOL`, with the real engine and real SSH servers."""

import os
import shutil
import signal
from contextlib import suppress

import pytest

from support.pool import Pool, claims, files, hang_up
from support.user import REPOSITORY, count
from support.waiting import eventually

LAB = {"infra": "ssh/lab"}


@pytest.fixture
def pool(user, aws):
    return Pool(user, aws)


def wrap_ssh(user, line):
    """Has a line of script run before each `ssh`."""
    (user.bin / "ssh").write_text(f'#!/bin/sh\n{line}\nexec {shutil.which("ssh")} "$@"\n')
    (user.bin / "ssh").chmod(0o755)


def test_a_node_lives_on_a_host_and_down_leaves_the_host_as_it_was(user, pool):
    (host,) = pool.hosts
    (host.root / "srv/wheels").mkdir()
    shutil.copy(next(REPOSITORY.glob(".venv/wheels/mdurl-*")), host.root / "srv/wheels")
    host.run("echo theirs > /opt/theirs; systemd-run --uid=ubuntu --unit=bystander sleep 600")
    before = files(host)
    for name in "data/a b.sh", "data/sub/c", "conf":
        user.write(name, "sent\n")
    user.task(
        resources=LAB,
        file_mounts={"/data/set/v1": "data", "/opt": "data", "/etc/my.conf": "conf"},
        setup=count()
        + """set -e; pip install -q --no-index -f /srv/wheels mdurl; echo 'export X=rc' >> ~/.bashrc
        chmod +x /opt/*.sh; sudo mkdir -p ~/roots/own; sudo env -i setsid sleep 601 &""",
        run="python -c 'import mdurl' && echo $X $HOME $(cat ~/setups /data/set/v1/sub/c /etc/my.conf)",
    )
    output = user.launch().stdout
    (folder,) = claims(host)
    assert output == f"rc /home/ubuntu/.skystack-pool/{folder.name}/home setup sent sent\n"

    wrap_ssh(user, f"echo >> {user.base}/ssh-calls")
    user.pulumi_calls()
    assert user.launch().stdout == output
    assert (user.pulumi_calls(), (user.base / "ssh-calls").read_text().count("\n") <= 2) == ([], True)

    assert user.sky("ssh", "dev", "python -c 'import mdurl' && cat setups").stdout == "setup\n"
    assert user.run("ssh", "-F", user.home / ".ssh/config", "dev", "whoami").stdout == "ubuntu\n"

    host.run(f"mount --bind /srv /home/ubuntu/.skystack-pool/{folder.name}/home/roots")
    assert "mounted, whose files would be deleted" in user.sky("down", "dev", "-y", code=123).stderr
    host.run(f"umount /home/ubuntu/.skystack-pool/{folder.name}/home/roots")
    user.sky("down", "dev", "-y")
    assert files(host) == before
    assert host.run("ps -o args= -C sleep").stdout.split()[1:] == ["600"]
    assert [path.name for path in (user.own / "pools").iterdir()] == ["account"]


def test_two_launches_never_share_a_host_and_a_dead_one_holds_nothing_up(user, pool):
    (host,) = pool.hosts
    pool.configure([{"ip": host.address, "port": 23}, host.address])
    user.task(resources=LAB, run="true")
    launches = {name: user.start(user.skystack, "launch", "task.yaml", "-c", name, "-y") for name in ("a", "b")}
    said = {name: launch.communicate()[1] for name, launch in launches.items()}
    winner, loser = sorted(launches, key=lambda name: launches[name].returncode)
    assert (launches[winner].returncode, launches[loser].returncode, len(claims(host))) == (0, 1, 1), said
    for text in said[loser], user.sky("check", "ssh").stdout:
        text = " ".join(text.split())
        assert f"held by cluster {winner}" in text
        assert f"{host.address}:23 does not answer" in text
    assert "needs L4:1, and this machine has no GPU" in user.launch("--gpus", "L4", code=1).stderr
    assert [user.json("launch", "--dryrun", "--cpus", n)["offers"][0]["cloud"] for n in ("1+", "96+")] == ["ssh", "aws"]
    user.sky("down", "a", "b", "-y")
    assert claims(host) == []


def test_a_host_that_cannot_be_asked_is_unknown_and_its_node_outlasts_a_reboot(user, pool):
    (host,) = pool.hosts
    user.task(resources=LAB, setup=count(), run="cat ~/setups")
    user.launch()

    def reason():
        return user.status("--refresh")["reason"]

    pool.configure([{"ip": host.address, "port": 23}])
    assert f"unknown: {user.own}/config.yaml: the pool lab has no host {host.address}" in reason()
    pool.configure([host.address])
    host.run("cp /etc/machine-id /run/id; umount /etc/machine-id; echo other > /etc/machine-id")
    assert "not the machine and login" in reason()
    host.run("cat /run/id > /etc/machine-id; systemctl stop ssh")
    hang_up(host)
    assert "does not answer" in user.sky("down", "dev", "-y", code=123).stderr

    host.shut_down()
    eventually(lambda: not host.running, timeout=40)
    host.boot(host.address)
    host.wait_until_ready()
    known_hosts = user.home / ".ssh/known_hosts"
    known = known_hosts.read_text()
    known_hosts.write_text(f"{host.address} {(user.base / 'my key.pub').read_text()}")
    assert "host key has changed" in reason()
    known_hosts.write_text(known)
    assert user.launch().stdout == "setup\nsetup\n"
    user.sky("down", "dev", "-y")
    assert claims(host) == []


def test_plain_pulumi_drives_a_node_through_the_users_alias_and_a_teammate_can_destroy_it(user, pool):
    (host,) = pool.hosts
    before = files(host)
    (user.home / ".ssh").mkdir(exist_ok=True)
    (user.home / ".ssh/config").write_text(f'Host box\nHostName {host.address}\nUser ubuntu\nIdentityFile "{pool.key}"')
    (user.own / "config.yaml").write_text("ssh: {pools: {lab: {hosts: [box, {ip: box, port: 23}]}}}")
    user.sky("init")
    user.task("stacks/dev.yaml", resources=LAB, setup=count(), run="sleep 600")
    user.sky("compile", "stacks/dev.yaml")
    user.pulumi("stack", "init", "dev")
    user.pulumi("up", "--yes", "--skip-preview")
    user.sky("stop", "dev", "-y")
    assert (user.status()["status"], host.run("ps -C sleep", code=None).returncode) == ("STOPPED", 1)
    user.sky("start", "dev", "-y")
    assert user.sky("exec", "dev", "cat ~/setups").stdout == "setup\n"

    shutil.rmtree(user.own / "pools")
    assert user.status("--refresh")["status"] == "UP"
    user.pulumi("destroy", "--yes", "--skip-preview")
    assert files(host) == before


def test_a_claim_whose_answer_was_lost_to_kill_9_is_found_and_removed(user, pool):
    (host,) = pool.hosts
    before = files(host)
    # An intent is recorded just before the claim, whose answer then never arrives.
    wrap_ssh(user, f'ls {user.own}/pools/*.json >/dev/null 2>&1 && {shutil.which("ssh")} "$@" >/dev/null && sleep 600')
    user.task(resources=LAB, run="echo ran")
    with user.start_launch():
        (orphan,) = eventually(lambda: claims(host), timeout=120)
        for pid in user.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    (user.bin / "ssh").unlink()
    assert user.launch().stdout == "ran\n"
    assert (len(claims(host)), orphan.exists()) == (1, False)
    user.sky("down", "dev", "-y")
    assert files(host) == before
