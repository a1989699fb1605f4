import subprocess
import sys

import pytest

import skystack
from skystack.clouds.model import ClusterRef, Placement
from skystack.errors import InputError
from skystack.provisioning.task_input import AutostopOptions
from skystack.remote.jobs import Job
from skystack.system import durations
from skystack.task.model import Autostop
from skystack.verbs import sweep
from skystack.verbs.run import Run


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("45", 2700), ("45m", 2700), ("90s", 90), ("1.5h", 5400), ("1H 30m", 5400), ("1w", 604800), ("0.1", 6), ("0", 0)],
)
def test_a_time_is_read_and_written_back(text, seconds):
    assert durations.parse(text) == durations.parse(durations.exact(seconds)) == seconds


@pytest.mark.parametrize("text", ["", "m", "-5", "1h30", "5 minutes", "1e3", "nan", "\u0665"])
def test_other_text_is_no_time(text):
    assert durations.parse(text) is None


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("resources: {ttl: 0}", "resources.ttl: a lifetime must be above 0"),
        ("resources: {ttl: soon}", "expected minutes, or a time such as"),
        ("resources: {ttl: 9999w}", "is longer than ten years"),
        ("ttl: 45m", "ttl: unknown field. It belongs under resources."),
        ("resources: {infra: ssh, ttl: 1h}", "resources.ttl: is not supported on ssh"),
        ("resources: {infra: ssh, autostop: 5}", "resources.autostop: is not supported on ssh"),
        ("resources: {infra: aws, use_spot: true, autostop: 5}", "a spot cluster on aws cannot be stopped. Add"),
    ],
)
def test_an_ending_that_cannot_work_is_refused_before_anything_is_made(tmp_path, task, message):
    (tmp_path / "task.yaml").write_text(task)
    with pytest.raises(InputError, match=message):
        skystack.launch(tmp_path / "task.yaml", "dev")


def test_flags_change_only_their_part_of_a_tasks_autostop():
    given = Autostop(10, wait_for="jobs", hook="save")
    assert AutostopOptions(down=True).merged_with(given) == Autostop(10, True, "jobs", "save")
    assert AutostopOptions(0, wait_for="none").merged_with(given) == Autostop(0, False, "none", "save")
    assert AutostopOptions(down=True).merged_with(None) is None
    with pytest.raises(InputError, match="Give -i too"):
        AutostopOptions(wait_for="jobs").merged_with(None)


def job(status, code):
    return Job(1, None, "u", status, code, 0, 0, 0, 0, 0)


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"outcome": "finished", "job": job("SUCCEEDED", 0)}, 0),
        ({"outcome": "finished", "job": job("SUCCEEDED", 0), "download_errors": ["x"]}, 1),
        ({"outcome": "finished", "job": job("FAILED", 137), "download_errors": ["x"]}, 137),
        ({"outcome": "finished", "job": job("CANCELLED", 143)}, 103),
        ({"outcome": "finished", "job": job("FAILED_DRIVER", None)}, 100),
        ({"outcome": "lost"}, 125),
        ({"outcome": "interrupted", "teardown_error": "x"}, 123),
    ],
)
def test_the_exit_code_of_a_run(fields, code):
    assert Run(cluster="ci", **fields).exit_code == code


def cluster(region="a", created=1000, deadline=None, services=()):
    return ClusterRef("dev", "1", "aws", "account", (Placement(region, None),), services, "me", created, deadline)


@pytest.mark.parametrize(
    ("deadline", "has_node", "now", "standing"),
    [
        (2000, True, 1999, "live"),
        (2000, True, 2000, "expired"),
        (1010, False, 1010, "expired"),
        (None, True, 10**9, "live"),
        (None, False, 1099, "starting"),
        (9000, False, 1100, "orphaned"),
    ],
)
def test_what_sweep_makes_of_a_cluster(deadline, has_node, now, standing):
    assert sweep.judge(cluster(deadline=deadline), has_node, 100, now) == standing


def test_a_tag_from_an_earlier_life_does_not_doom_a_cluster():
    (one,) = sweep.merged([cluster("a", 1000, 2000), cluster("b", 5000, 6000, ("iam",))])
    assert (one.created_at, one.deadline, len(one.placements), one.services) == (5000, 6000, 2, ("iam",))
    assert sweep.merged([cluster(deadline=2000), cluster(deadline=None)])[0].deadline is None


def test_what_a_teardown_starts_survives_a_signal_to_the_group_at_any_moment():
    script = """
import os, signal, subprocess
from skystack.system.signals import ignored
signal.signal(signal.SIGINT, signal.default_int_handler)
with ignored():
    print(subprocess.run(["sh", "-c", "kill -INT 0; kill -TERM 0; kill -HUP 0"]).returncode)
print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""
    done = subprocess.run([sys.executable, "-c", script], start_new_session=True, capture_output=True, text=True)
    assert done.stdout.split() == ["0", "True"], done.stderr
