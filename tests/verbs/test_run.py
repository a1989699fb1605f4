import json
import os
import signal
import time

import pytest

from support.waiting import eventually


def run(user, *arguments, **options):
    return user.sky("run", "task.yaml", "-c", "ci", *arguments, **options)


def start_run(user, *arguments):
    return user.start("setsid", user.skystack, "run", "task.yaml", "-c", "ci", *arguments)


def test_the_jobs_code_comes_through_and_results_are_fetched_after_a_failure(user):
    script = (
        "mkdir -p out/deep; echo a > out/deep/a; echo log > ~/log.txt; ln -s /etc/passwd out/secret; echo hi; exit 42"
    )
    user.task(run=script)
    (user.cwd / "clash/a").mkdir(parents=True)
    fetches = [f"--download={pair}" for pair in ("out:results", "~/*.txt:logs/", "missing:x", "out/deep:clash")]
    done = run(user, "--ttl", "1h", *fetches, "--json", code=42)
    result = json.loads(done.stdout)
    assert (result["outcome"], result["exit_code"], result["teardown_error"]) == ("finished", 42, None)
    failed = [error.partition(" could not be fetched")[0] for error in result["download_errors"]]
    assert failed == ["secret of out", "a of out/deep", "missing"]
    assert [path.read_text() for path in user.own.glob("rescued/ci-*/a")] == ["a\n"]
    fetched = {str(p.relative_to(user.cwd)): p.read_text() for p in user.cwd.glob("*/**/*") if p.is_file()}
    assert fetched == {"results/deep/a": "a\n", "logs/log.txt": "log\n"}
    assert user.remains() == []


def test_a_failed_setup_exits_with_125_and_leaves_nothing(user):
    user.task(setup="echo clue > ~/clue; false", run="echo never")
    config = user.write("../config.yaml", "policy: {max_ttl: 2h}")
    done = run(user, "--download", "~/clue:clue", code=125, env={"SKYSTACK_CONFIG": str(config)})
    assert ("lifetime is 2h" in done.stderr, "still runs" in done.stderr, done.stdout) == (True, False, "")
    assert ((user.cwd / "clue").read_text(), user.remains()) == ("clue\n", [])


def test_a_job_saves_in_its_grace_period_and_that_is_fetched_within_the_lifetime(user):
    user.task(
        envs={"SKYSTACK_GRACE_SECONDS": "600"}, run="trap 'sleep 1; echo saved > ckpt; exit' TERM; sleep 3600 & wait"
    )
    run(user, "--ttl", "30s", "--download", "ckpt:ckpt", code=124)
    assert ((user.cwd / "ckpt").read_text(), user.remains()) == ("saved\n", [])


def test_the_lifetime_ends_the_job_with_124(user):
    user.task(run="sleep 3600")
    assert "lifetime" in run(user, "--ttl", "10s", code=124).stderr
    assert user.remains() == []


@pytest.mark.parametrize(("stage", "first"), [("setup", signal.SIGTERM), ("run", signal.SIGINT)])
def test_a_signal_tears_down_and_further_ones_do_not_stop_that(user, stage, first):
    user.task(**{stage: "touch ~/begun; sleep 3600"})
    with start_run(user, "--ttl", "1h") as process:
        eventually(lambda: any((folder / "home/begun").exists() for folder in user.node_folders()))
        process.send_signal(first)
        eventually(lambda: not user.node_folders())
        # As a terminal does, to the whole group.
        while [*user.own.glob("keys/*")] and process.poll() is None:
            os.killpg(process.pid, signal.SIGINT)
            time.sleep(0.05)
        _, said = process.communicate()
    assert (process.returncode, "ci is gone (verified)" in said, user.remains()) == (130, True, [])


def test_an_interrupted_run_lets_its_job_save_before_the_cluster_goes(user):
    out = user.base / "out"
    # It takes longer than a local node's processes get when the node is destroyed.
    script = """trap 'sleep 3 && echo saved > "$OUT"; exit' TERM; touch "$OUT"; sleep 3600 & wait"""
    user.task(run=script, envs={"OUT": str(out), "SKYSTACK_GRACE_SECONDS": "3000"})
    with start_run(user) as process:
        eventually(out.exists)
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert (process.returncode, out.read_text(), user.remains()) == (130, "saved\n", [])


def test_an_unverified_teardown_outranks_the_jobs_code(user):
    user.install_sim_cloud()
    (user.faults / "undying").touch()
    user.task(resources={"infra": "sim"}, run="exit 3")
    assert "is not verified" in run(user, code=123).stderr
    (user.faults / "undying").unlink()
    user.sky("down", "ci", "-y")
    assert user.remains() == []


def test_a_cluster_that_run_has_not_made_is_left_alone(user):
    user.task(run="true")
    user.sky("launch", "task.yaml", "-c", "ci", "-y")
    nodes = user.status()["nodes"]
    assert "cannot be written" in run(user, "--download", "out:task.yaml/out", code=2).stderr
    assert "There is a cluster ci already" in run(user, code=2).stderr
    assert (user.status()["nodes"], user.jobs("ci")) == (nodes, ["SUCCEEDED"])
