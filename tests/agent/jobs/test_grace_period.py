"""What a job gets when it is cancelled, its node stops, or its cluster's lifetime ends."""

import os
import resource
import signal
import subprocess
import time

import pytest

from skystack.errors import InputError
from skystack_agent import processes
from skystack_agent.containers import state
from skystack_agent.host import hardware
from skystack_agent.jobs import settings
from support.waiting import eventually

# Long enough that a test which waited it out would hang.
AMPLE = 3000
# It notes each SIGTERM. At the first, it prints more than a pipe holds, and saves through a child that takes a while.
SAVER = """\
import os, signal, subprocess, sys, time
name, told = os.path.expanduser("~/" + sys.argv[1]), []
signal.signal(signal.SIGTERM, lambda *_: told.append(1))
open(name + ".ready", "w").close()
while not told:
    time.sleep(0.01)
print("a shard is written\\n" * 20000, flush=True)
code = subprocess.call(["sleep", "0.5"])
with open(name, "w") as file:
    file.write(f"signals={len(told)} child={code}")
"""
SAVED = "signals=1 child=0"


@pytest.fixture
def node(new_node):
    node = new_node()
    (node.home / "save.py").write_text(SAVER)
    return node


def await_ready(node, *names):
    eventually(lambda: all((node.home / f"{name}.ready").exists() for name in names))


def saved(node, *names):
    return {name: (node.home / name).exists() and (node.home / name).read_text() for name in names}


WAYS = {
    "plain": "python3 ~/save.py plain",
    "piped": "python3 ~/save.py piped 2>&1 | tee ~/copy | sed -n p",
    "filtered": "python3 ~/save.py filtered | while read -r line; do echo $line; done | perl -pe1",
    "relayed": "timeout 3000 python3 ~/save.py relayed",
    "hidden": "(env -i HOME=$HOME PATH=$PATH setsid python3 ~/save.py hidden &)",
}


def test_every_process_of_a_cancelled_job_gets_one_sigterm_and_may_print_and_start_others_to_save(node):
    job = node.submit(" &\n".join(WAYS.values()) + "; wait; touch ~/went-on", grace=AMPLE)
    await_ready(node, *WAYS)
    assert node.agent.cancel([job]) == [job]
    assert saved(node, *WAYS, "went-on") == {**dict.fromkeys(WAYS, SAVED), "went-on": False}
    assert node.output(job).count("a shard is written") >= 79_900
    assert (node.statuses(), node.agent.job(job).reached_lifetime) == (["CANCELLED"], False)


def test_the_bash_for_containers_follows_the_same_rules(node):
    ways = {name: line for name, line in WAYS.items() if name != "hidden"}
    variables = {**os.environ, "HOME": str(node.home), "MARK": node.machine.id}
    script = " &\n".join(ways.values()) + " & wait"
    with subprocess.Popen(["bash", "-c", script], env=variables, stdout=subprocess.DEVNULL):
        await_ready(node, *ways)
        mark = f"MARK={node.machine.id}"
        assert subprocess.call(["bash", "-c", state.IS_RUNNING, mark]) == 0
        subprocess.check_call(["bash", "-c", state.end_script(), mark, str(AMPLE)])
    assert saved(node, *ways) == dict.fromkeys(ways, SAVED)
    assert subprocess.call(["bash", "-c", state.IS_RUNNING, mark]) != 0


def test_a_job_has_30_seconds_unless_it_asks_for_another_time():
    assert [
        settings.grace_seconds(envs) for envs in ({}, {settings.GRACE_VARIABLE: ""}, {settings.GRACE_VARIABLE: " 0"})
    ] == [30, 30, 0]


@pytest.mark.parametrize("text", ["1m", "-1", "3601", "2.5"])
def test_a_grace_period_that_makes_no_sense_is_refused(node, text):
    with pytest.raises(InputError, match="SKYSTACK_GRACE_SECONDS must be a whole number of seconds from 0 to 3600"):
        node.submit("true", grace=text)
    assert node.agent.jobs() == []


def test_a_job_that_is_cancelled_before_its_script_begins_is_not_waited_for(node):
    (node.home / ".bashrc").write_text("trap '' TERM; touch ~/login.ready; sleep 3000")
    job = node.submit("touch ~/ran", grace=AMPLE)
    await_ready(node, "login")
    node.agent.cancel([job])
    assert (node.statuses(), (node.home / "ran").exists()) == (["CANCELLED"], False)


def test_a_stop_lets_jobs_save_and_then_what_setup_and_finished_jobs_left_running(node):
    node.agent.setup(node.request("env -i HOME=$HOME PATH=$PATH python3 ~/save.py of-setup &", grace=AMPLE), print)
    # Its runner starts the next job, whose processes are then among its descendants.
    gate = "until test -e ~/go; do sleep 0.02; done"
    cpus = hardware.cpu_count()
    node.submit(f"python3 ~/save.py of-job & {gate}", cpus=cpus, grace=AMPLE)
    node.submit("python3 ~/save.py running", cpus=cpus, grace=AMPLE)
    (node.home / "go").touch()
    await_ready(node, *(names := ("of-setup", "of-job", "running")))
    assert node.agent.has_work()
    node.agent.park()
    assert saved(node, *names) == dict.fromkeys(names, SAVED)
    assert (node.home / "running").stat().st_mtime < (node.home / "of-setup").stat().st_mtime
    assert (node.statuses(), node.agent.has_work()) == (["SUCCEEDED", "CANCELLED"], False)


def test_a_shutdown_that_has_reached_every_process_is_not_followed_by_a_second_sigterm(node, tmp_path):
    job = node.submit("echo $PPID $$ > ~/pids; exec python3 ~/save.py running", grace=AMPLE)
    await_ready(node, "running")
    (systemctl := tmp_path / "inside/bin/systemctl").write_text("#!/bin/sh\necho stopping; exit 1")
    systemctl.chmod(0o755)
    for pid in (node.home / "pids").read_text().split():
        os.kill(int(pid), signal.SIGTERM)
    node.output(job)
    assert (saved(node, "running"), node.statuses()) == ({"running": SAVED}, ["FAILED"])


def test_with_no_client_the_node_lets_jobs_save_before_its_lifetime_ends_and_starts_no_waiting_one(node):
    # SIGTERM is due in 6 s. The grace period is long, so that a slow machine has the time to save.
    now, cpus = time.time(), hardware.cpu_count()
    node.agent.lifetime = settings.Lifetime(now - 10 * AMPLE, now + 6 + AMPLE)
    node.submit("python3 ~/save.py left & until test -e ~/go; do sleep 0.02; done", cpus=cpus, grace=AMPLE)
    node.submit("exec python3 ~/save.py running", cpus=cpus, grace=AMPLE)
    node.submit("touch ~/waiting", cpus=cpus, grace=AMPLE)
    node.agent.__exit__()
    (node.home / "go").touch()
    eventually(lambda: processes.with_variable("SKYSTACK_NODE_ID", node.machine.id) == [node.machine.describe().pid])

    assert saved(node, "left", "running", "waiting") == {"left": SAVED, "running": SAVED, "waiting": False}
    node.agent = node.connect()
    ends = [(job.status, job.exit_code, job.reached_lifetime) for job in node.agent.jobs()]
    assert ends == [("SUCCEEDED", 0, False), ("CANCELLED", 0, True), ("CANCELLED", None, True)]
    assert ["lifetime is about to end" in node.output(job) for job in (1, 2, 3)] == [False, True, True]


def test_a_job_that_ignores_sigterm_is_killed_within_the_lifetime(node):
    node.agent.lifetime = settings.Lifetime(time.time() - 10 * AMPLE, time.time() + 2)
    node.run("trap '' TERM; sleep 3000", grace=AMPLE)
    assert (node.agent.job(1).status, node.agent.job(1).reached_lifetime) == ("CANCELLED", True)


@pytest.mark.parametrize(
    ("length", "submitted_at", "expected"), [(3600, 100, 3570), (3600, 3580, 3590), (40, 5, 20), (40, 30, 35)]
)
def test_the_grace_period_fits_into_the_lifetime_and_leaves_a_late_job_time_to_run(length, submitted_at, expected):
    assert settings.sigterm_time(settings.Lifetime(0, length), 30, submitted_at) == expected


def test_setup_and_jobs_may_open_as_many_files_as_the_system_allows(node):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        node.agent = node.connect()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    node.agent.setup(node.request("ulimit -Sn"), (of_setup := []).append)
    assert int(of_setup[0]) == int(node.run("ulimit -Sn")) == min(hard, 1048576)
