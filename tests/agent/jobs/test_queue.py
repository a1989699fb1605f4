import json
import os
import re
import signal
from dataclasses import replace

import pytest

from skystack.clusters.connect import stream_log
from skystack.errors import CloudError, InputError
from skystack.remote.connection import MarkerChangedError
from skystack.system.reporting import Reporter
from skystack_agent import processes
from skystack_agent.host import hardware
from support.waiting import eventually


def test_a_job_gets_skypilots_variables(node):
    seen = dict(line.split("=", 1) for line in node.run("env | grep -E '^(SKYPILOT|PWD)'", gpus=0.5).splitlines())
    assert re.fullmatch(r"sky-\d{4}(-\d\d){5}-\d{6}_dev_1", seen.pop("SKYPILOT_TASK_ID"))
    assert json.loads(seen.pop("SKYPILOT_CLUSTER_INFO"))["cluster_name"] == "dev"
    assert seen == {
        "PWD": str(node.workdir),
        "SKYPILOT_NODE_RANK": "0",
        "SKYPILOT_NODE_IPS": "127.0.0.1",
        "SKYPILOT_NUM_NODES": "1",
        "SKYPILOT_NUM_GPUS_PER_NODE": "1",
        "SKYPILOT_INTERNAL_JOB_ID": "1",
        "SKYPILOT_USER": "someone",
    }
    assert node.run("echo $SKYPILOT_TASK_ID", envs={"SKYPILOT_TASK_ID": "mine"}) == "mine\n"


def test_setup_gets_its_own_variables_and_leaves_the_queue_when_it_succeeds(node):
    pieces = []
    script = "echo $SKYPILOT_SETUP_NODE_RANK $SKYPILOT_SETUP_NUM_GPUS_PER_NODE ${SKYPILOT_NODE_RANK-no}"
    assert node.agent.setup(node.request(script, gpus=2), pieces.append).status == "SUCCEEDED"
    assert (pieces, node.agent.jobs(), node.submit("true")) == ([b"0 2 no\n"], [], 1)


def test_bashrc_is_read_the_tasks_envs_win_and_a_failing_line_does_not_end_the_script(node):
    (node.home / ".bashrc").write_text("export A=rc B=rc; greet() { echo hello; }; cd /")
    assert node.run("false\ngreet; echo $A $B $# ${PWD##*/}", envs={"A": "task"}) == "hello\ntask rc 0 sky_workdir\n"


@pytest.mark.parametrize(("script", "code"), [("exit 3", 3), ("kill -9 $$", 137), ("kill 0; sleep 9", 143)])
def test_a_failed_job_keeps_its_exit_code(node, script, code):
    node.run(script)
    assert (node.agent.job(None).status, node.agent.job(None).exit_code) == ("FAILED", code)


def test_a_job_that_exits_with_0_while_the_node_shuts_down_has_not_succeeded(node, tmp_path):
    (systemctl := tmp_path / "inside/bin/systemctl").write_text("#!/bin/sh\necho stopping; exit 1")
    systemctl.chmod(0o755)
    assert "shutting down" in node.run("true")
    assert (node.agent.job(None).status, node.agent.job(None).exit_code) == ("FAILED", 143)


@pytest.mark.parametrize("bashrc", ["exit 0", "exec sh"])
def test_a_script_that_bashrc_kept_from_running_has_failed(node, bashrc):
    (node.home / ".bashrc").write_text(bashrc)
    assert "never ran" in node.run("true")
    assert node.statuses() == ["FAILED"]


def test_a_secret_is_masked_as_bash_quotes_it_too(node):
    assert "zebra" not in node.run('set -x; echo "$A"; declare -p A', secrets={"A": "ze'$\\zebra"})


@pytest.mark.parametrize("rest", ["sleep 600", "true"])
def test_a_hidden_process_does_not_outlive_its_node_although_its_runner_was_killed(node, rest):
    job = node.submit(f"(env -i setsid sleep 600 & echo $PPID $! > ~/pids); {rest}")
    runner, hidden = map(int, eventually(lambda: (f := node.home / "pids").exists() and f.read_text().split()))
    if rest == "true":
        node.output(job)
    os.kill(runner, signal.SIGKILL)
    eventually(lambda: not processes.find(runner))
    node.machine.destroy()
    assert processes.find(hidden) is None


def test_a_node_whose_process_is_out_of_sight_is_unknown_and_not_stopped(node, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(processes, "is_alive", lambda *_: False)
        for verb in node.machine.describe, node.machine.stop, node.machine.boot, node.machine.destroy:
            with pytest.raises(CloudError, match="another container"):
                verb()


def test_jobs_get_gpus_of_their_own_and_wait_for_them(node):
    first, second, third = node.hold(gpus=2), node.hold(gpus=1), node.hold(gpus=2)
    look = node.hold()
    assert node.statuses() == ["RUNNING", "RUNNING", "PENDING", "RUNNING"]
    assert [node.release(job) for job in (first, third, second, look)] == ["0,1", "0,1", "2", ""]


def test_a_job_gets_the_model_of_gpu_that_it_names(node):
    assert node.release(node.hold(gpus=1, gpu_name="l4")) == "2"
    with pytest.raises(InputError, match="needs 3 GPUs and the node has 2"):
        node.submit("true", gpus=3, gpu_name="T4")


def test_jobs_wait_for_cpus(node):
    first, _ = node.hold(cpus=hardware.cpu_count()), node.hold(cpus=0.5)
    assert node.statuses() == ["RUNNING", "PENDING"]
    node.release(first)
    eventually(lambda: node.statuses() == ["SUCCEEDED", "RUNNING"])
    with pytest.raises(InputError, match="CPUs and the node has"):
        node.submit("true", cpus=hardware.cpu_count() + 1)


def test_the_queue_moves_on_with_no_client_even_when_a_runner_is_killed(node):
    node.submit("echo $PPID $$ > ~/pids; sleep 600", gpus=3)
    node.submit("true", gpus=3)
    node.submit("touch ~/last", gpus=3)
    runner, script = map(int, eventually(lambda: (f := node.home / "pids").exists() and f.read_text().split()))
    node.agent.__exit__()
    os.kill(runner, signal.SIGKILL)
    eventually((node.home / "last").exists)
    assert processes.find(script) is None
    assert [job.status for job in node.connect().jobs()][:2] == ["FAILED_DRIVER", "SUCCEEDED"]


def test_cancel_ends_the_whole_tree_and_nothing_else(node):
    other = node.hold()
    record = "echo \\$\\$ >> ~/pids; exec sleep 600"
    job = node.submit(
        f'sh -c "{record}" & (setsid sh -c "{record}" &); (env -i HOME=$HOME setsid sh -c "{record}" &)\n'
        f"sh -c \"trap '' TERM; {record}\""
    )
    pids = eventually(lambda: (f := node.home / "pids").exists() and len(p := f.read_text().split()) == 4 and p)
    assert node.agent.cancel([job]) == [job]
    assert [processes.find(int(pid)) for pid in pids] == [None] * 4
    assert node.statuses() == ["RUNNING", "CANCELLED"]
    node.release(other)
    assert (node.agent.cancel([other]), node.statuses()[0]) == ([], "SUCCEEDED")


def test_a_cancelled_job_may_clean_up_and_a_waiting_one_never_starts(node):
    running = node.submit("trap 'echo saved; exit' TERM; echo began; sleep 600 & wait", gpus=3)
    waiting = node.submit("touch ~/never", gpus=1, secrets={"A": "waiting-secret"})
    eventually(lambda: node.output(running, follow=False))
    (request,) = node.home.rglob("request.json")
    assert request.stat().st_mode & 0o077 == 0
    node.agent.cancel([running, waiting])
    assert node.output(running).split()[-1] == "saved"
    assert (node.statuses(), request.exists(), (node.home / "never").exists()) == (["CANCELLED"] * 2, False, False)


def test_a_job_ends_with_its_script_and_what_it_left_running_keeps_its_log(node):
    job = node.submit("(until test -e ~/go; do sleep 0.02; done; echo later) & echo now")
    assert (node.output(job), node.statuses()) == ("now\n", ["SUCCEEDED"])
    (node.home / "go").touch()
    eventually(lambda: node.output(job) == "now\nlater\n")


def test_a_key_that_has_been_seen_runs_nothing(node):
    assert [node.submit("false", key=key) for key in ("a", "b", "a")] == [1, 2, 1]


def test_no_job_is_taken_for_another_marker_and_none_starts_during_setup(node):
    with pytest.raises(MarkerChangedError):
        node.agent.submit(node.request("true"), replace(node.marker, runtime="other"))
    first, second = node.hold(gpus=3), node.hold(gpus=3)
    node.agent.begin_setup([])
    node.release(first)
    assert node.statuses() == ["SUCCEEDED", "PENDING"]
    node.agent.mark(node.marker)
    assert node.release(second) == "0,1,2"


def test_following_resumes_after_a_dropped_connection_with_no_byte_lost_or_repeated(node):
    job = node.submit("seq 1 100000; until test -e ~/go; do sleep 0.02; done; seq 100001 200000")

    class Dropper(Reporter):
        seen = b""

        def output(self, data):
            if not self.seen:
                sessions = processes.family([os.getpid()])
                os.kill(next(p.pid for p in sessions if p.parent == os.getpid()), signal.SIGKILL)
                (node.home / "go").touch()
            self.seen += data

    assert stream_log(node.agent, job, reporter := Dropper()).status == "SUCCEEDED"
    assert reporter.seen.split() == [str(n).encode() for n in range(1, 200001)]


@pytest.mark.parametrize(
    ("script", "tail", "shown"), [("seq 5", 2, "4\n5\n"), ("printf 'a\\nb'", 1, "b"), ("seq 2", 9, "1\n2\n")]
)
def test_tail_counts_lines_from_the_end(node, script, tail, shown):
    node.run(script)
    assert node.output(1, tail=tail) == shown
