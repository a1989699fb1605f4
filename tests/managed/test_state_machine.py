"""The life of a managed job, and who gets a worker."""

import json
from dataclasses import replace

import pytest

from skystack.managed import controller, events, state_machine
from skystack.managed.events import Cancelled, Crashed, LaunchFailed, LaunchStarted, Observed, Queued, Ready, Removed
from skystack.managed.record import Download, JobRecord, Pace, Phase, Stage
from skystack.task.model import JobRecovery

IDLE = 1800
READY = Ready("aws/east", "aws 1", IDLE)
LOST = Observed(loss="node i-1 is gone", region="aws/east")
LIVE, DONE = Observed(all_nodes_run=True, status="RUNNING"), Observed(all_nodes_run=True, status="SUCCEEDED")
CLEARED, RELEASED = Removed(Phase.TEARDOWN), Removed(Phase.RELEASE)
START = [LaunchStarted(), READY, Queued()]


def failed(code, status="FAILED"):
    return Observed(all_nodes_run=True, status=status, exit_code=code)


def new(stages=1, **recovery):
    stage = Stage("train", JobRecovery(**recovery))
    return JobRecord(name="j", cluster="c", stages=(stage,) * stages, submitted_at=0, pace=Pace(10, 60, 2), access="")


def after(job, *happenings, now=100):
    for event in happenings:
        job = state_machine.advance(job, event, now)
        # Each step may be taken by another process.
        assert JobRecord.from_json(json.loads(json.dumps(job.to_json()))) == job
    return job


def statuses(job, *happenings):
    return " ".join((job := after(job, event)).status for event in happenings)


def test_a_preempted_job_is_launched_again_only_after_a_verified_teardown():
    story = [
        *START,
        LOST,
        LaunchStarted(),
        events.NotRemoved("outage"),
        LaunchStarted(),
        CLEARED,
        *START,
        DONE,
        CLEARED,
        RELEASED,
    ]
    expected = "STARTING RUNNING RUNNING " + "RECOVERING " * 6 + "RUNNING RUNNING WINDING_DOWN WINDING_DOWN SUCCEEDED"
    assert statuses(new(), *story) == expected
    assert (after(new(), *story[:7]).attempt, after(new(), *story).key, after(new(), *story).recoveries) == (
        1,
        "c-2",
        1,
    )


@pytest.mark.parametrize(
    "unreachable", [Observed(all_nodes_run=True, unreachable="no route"), Observed(unreachable="API is down")]
)
def test_a_cluster_that_may_still_run_is_never_given_up(unreachable):
    job = after(after(new(), *START), *[unreachable] * 50, now=1e9)
    assert (job.phase, job.recoveries, job.reason) == (Phase.WATCH, 0, unreachable.unreachable)
    assert after(job, LIVE).reason is None


@pytest.mark.parametrize("status", ["FAILED", "FAILED_DRIVER", "CANCELLED"])
def test_an_end_that_a_preemption_follows_is_that_preemption(status):
    job = after(new(), *START, failed(143, status), Observed(status=status, unreachable="API is down"))
    assert job.status == "WINDING_DOWN"
    job = after(job, replace(LOST, status=status))
    assert (job.status, job.restarts, job.lost_in) == ("RECOVERING", 0, "aws/east")


def test_a_failure_beside_a_silent_worker_waits_for_the_listing_to_catch_up():
    observed = replace(failed(None, "FAILED_DRIVER"), has_unreachable_node=True)
    job = after(after(new(), *START, observed), observed, observed, now=99 + state_machine.LISTING_LAG)
    assert (job.status, after(job, replace(LOST, status=observed.status), now=800).status) == (
        "WINDING_DOWN",
        "RECOVERING",
    )
    assert after(job, observed, now=100 + state_machine.LISTING_LAG).outcome == "FAILED"


@pytest.mark.parametrize(
    ("observed", "outcome", "reason"),
    [
        (failed(7), "FAILED", "exit code 7"),
        (failed(None, "FAILED_DRIVER"), "FAILED", "lost on a node that still runs"),
        (failed(None, events.NOT_QUEUED), "FAILED", "lost on a node that still runs"),
        (failed(143, "CANCELLED"), "CANCELLED", "cancelled on its cluster"),
        (replace(LOST, is_expired=True), "FAILED", "lifetime"),
        (replace(failed(143, "CANCELLED"), is_expired=True), "FAILED", "lifetime"),
    ],
)
def test_other_ends_are_final(observed, outcome, reason):
    job = after(new(), *START, observed, observed, CLEARED, RELEASED)
    assert (job.status, reason in job.reason, job.attempt) == (outcome, True, 1)


def test_a_success_counts_although_a_node_is_lost_afterwards():
    assert after(new(), *START, replace(LOST, status="SUCCEEDED")).outcome == "SUCCEEDED"


def test_restarts_are_counted_for_each_stage_and_chosen_codes_are_free():
    def attempt(code):
        return [*START, failed(code), failed(code), CLEARED]

    job = after(new(2, max_restarts_on_errors=1, recover_on_exit_codes=(33,)), *attempt(33), *attempt(1), *attempt(33))
    assert (job.status, job.recoveries, job.restarts) == ("RECOVERING", 3, 1)
    assert after(job, *attempt(1)).outcome == "FAILED"
    job = after(job, *START, DONE, CLEARED, LaunchStarted(), events.SetupFailed("Setup failed."), CLEARED)
    assert (job.stage, job.status) == (1, "RECOVERING")
    assert after(job, LaunchStarted(), events.SetupFailed("Setup failed.")).outcome == "FAILED_SETUP"


def test_a_cluster_that_went_unwatched_for_its_idle_time_is_not_launched_again():
    job = after(new(), *START)
    assert after(job, LOST, now=99 + IDLE).status == "RECOVERING"
    assert after(job, LOST, now=100 + IDLE).outcome == "FAILED_CONTROLLER"
    assert after(after(job, LIVE, now=IDLE), LOST, now=100 + IDLE).status == "RECOVERING"
    assert after(after(job, failed(7)), LOST, now=100 + IDLE).outcome == "FAILED"
    assert after(job, replace(LOST, status="RUNNING"), now=100 + IDLE).status == "RECOVERING"


def test_a_job_that_never_reached_its_node_is_queued_under_the_same_key():
    job = after(new(), LaunchStarted(), READY, Observed(all_nodes_run=True, status=events.NOT_QUEUED))
    assert (job.phase, after(job, *START).key) == (Phase.LAUNCH, "c-1")


@pytest.mark.parametrize(
    ("strategy", "deferred"), [("EAGER_NEXT_REGION", ["aws/east"]), ("FAILOVER", ["aws/west", "gcp/east"])]
)
def test_the_strategy_orders_the_regions_after_a_preemption(strategy, deferred):
    regions, job = ["aws/east", "aws/west", "gcp/east"], after(new(strategy=strategy), *START)
    assert not any(state_machine.is_deferred(job, region) for region in regions)
    assert [region for region in regions if state_machine.is_deferred(after(job, LOST), region)] == deferred


def test_without_a_strategy_a_preemption_is_the_end():
    assert after(new(strategy="none"), *START, LOST).outcome == "FAILED"


def test_a_lack_of_capacity_is_outwaited_and_other_launch_failures_are_not():
    def rounds(job, event, count):
        return after(job, *[LaunchStarted(), event, CLEARED] * count)

    job = rounds(new(), events.Delayed("no capacity"), 30)
    assert (job.status, job.not_before, job.reason) == ("STARTING", 160, "no capacity")
    assert [rounds(new(), LaunchFailed("x"), n).outcome for n in (2, 3)] == [None, "FAILED_NO_RESOURCE"]
    assert rounds(new(), LaunchFailed("x", needs_user=True), 1).outcome == "FAILED_PRECHECKS"
    assert rounds(new(), LaunchFailed("x", is_bad_task=True), 1).outcome == "FAILED_PRECHECKS"
    started = after(new(), *START, LOST, CLEARED)
    outcomes = [rounds(started, LaunchFailed("x", needs_user=True), n).outcome for n in (9, 10)]
    assert outcomes == [None, "FAILED_PRECHECKS"]
    assert rounds(started, LaunchFailed("x", is_bad_task=True), 1).outcome == "FAILED_PRECHECKS"


def test_an_unverified_teardown_hides_the_outcome_until_it_is_verified():
    stuck = after(new(), *START, DONE, events.NotRemoved("still there"))
    assert statuses(stuck, Cancelled(), CLEARED, RELEASED) == "FAILED_CONTROLLER WINDING_DOWN SUCCEEDED"
    purged = after(stuck, events.NotRemoved("purged", is_given_up=True))
    assert (purged.phase, purged.status) == (Phase.DONE, "FAILED_CONTROLLER")


EVENTS = [
    *START, LIVE, DONE, LOST, failed(1), Observed(status=events.NOT_QUEUED), events.Delayed("x"), LaunchFailed("x"),
    events.SetupFailed("x"), Cancelled(), CLEARED, RELEASED, events.NotRemoved("x"),
    *(Crashed(phase, "x") for phase in controller.ACTIONS),
]  # fmt: skip


@pytest.fixture(scope="module")
def reachable():
    def kind(job):
        return replace(job, attempt=min(job.attempt, 1), recoveries=0, failures=0, not_before=0, reason=None)

    found, open_ends = {}, [new(2, max_restarts_on_errors=1)]
    while open_ends:
        if kind(job := open_ends.pop()) not in found:
            found[kind(job)] = job
            open_ends += [state_machine.advance(job, event, 100) for event in EVENTS]
    assert {job.phase for job in found.values()} == set(Phase) - {Phase.GROUP}
    return list(found.values())


def test_in_no_state_does_any_event_skip_a_teardown_or_undo_an_end(reachable):
    for job in reachable:
        for event in EVENTS:
            then = state_machine.advance(job, event, 100)
            if then.phase is not job.phase and then.phase in (Phase.WAIT, Phase.RELEASE, Phase.DONE):
                assert event == Removed(job.phase)
            assert then.attempt == job.attempt or job.phase is Phase.WAIT
            assert job.outcome in (None, then.outcome)


def test_every_state_is_taken_up_by_a_new_controller_and_can_be_cancelled(reachable):
    for job in (job for job in reachable if job.phase is not Phase.DONE):
        assert controller.due_jobs([job], {}, 1e9) or controller.poll_groups([job])
        assert after(job, Cancelled(), CLEARED, RELEASED).status == (job.outcome or "CANCELLED")


def test_a_worker_that_dies_is_replaced_but_not_for_ever():
    job = after(new(), LaunchStarted(), *[Crashed(Phase.LAUNCH, "died")] * 9)
    assert (job.phase, job.key) == (Phase.LAUNCH, "c-1")
    job = after(job, Crashed(Phase.LAUNCH, "died"), *[Crashed(Phase.TEARDOWN, "died")] * 10)
    assert (job.outcome, job.phase, job.teardown_error) == ("FAILED_CONTROLLER", Phase.TEARDOWN, "died")


def test_launches_are_bounded_and_no_teardown_waits_behind_them():
    paused = after(new(), LaunchStarted(), events.Delayed("x"))
    states = [
        after(paused, CLEARED),
        new(),
        new(),
        after(new(), LaunchStarted()),
        paused,
        after(paused, events.NotRemoved("x")),
    ]
    jobs = [replace(job, id=number) for number, job in enumerate(states)]
    assert [job.id for job in controller.due_jobs(jobs, {}, 100)] == [3, 4, 1]
    assert [job.id for job in controller.due_jobs(jobs, {1: "launch", 3: "launch"}, 200)] == [4, 5]


def test_only_jobs_with_the_same_access_and_account_share_a_listing():
    running = after(new(), *START)
    jobs = [running, running, replace(running, access="other"), replace(running, account="aws 2"), new()]
    assert sorted(map(len, controller.poll_groups(jobs).values())) == [1, 1, 2]


@pytest.mark.parametrize(("hours", "minutes_waited"), [(0, 63), (4, 255), (100, 1023)])
def test_a_cluster_that_cannot_stop_waits_for_a_failing_download_about_as_long_as_its_job_ran(hours, minutes_waited):
    job = after(replace(new(), download=Download({"out": "/out"})), *START)
    job, waited = after(job, LIVE, DONE, now=100 + hours * 3600), 0
    while job.is_saving:
        job = after(job, events.Saved(errors=("full",), can_retry=True), now=0)
        waited += job.not_before
    assert (waited / 60, job.download_errors) == (minutes_waited, ["full"])


def test_a_cluster_that_can_stop_keeps_a_failing_download_until_the_user_gives_it_up():
    failure = events.Saved(errors=("full",), can_retry=True, can_stop=True)
    job = after(replace(new(), download=Download({"out": "/out"})), *START, DONE, *[failure] * 100, now=0)
    # A group cancels its members by itself.
    job = after(job, Cancelled())
    assert (job.is_download_stuck, job.not_before) == (True, 24 * 3600)
    assert after(job, events.DownloadHurried()).not_before == 0
    job = after(job, events.DownloadGivenUp(), CLEARED, RELEASED)
    assert (job.status, job.download_errors) == ("SUCCEEDED", ["full", "The download was given up."])
