"""Managed jobs that wait for each other."""

from skystack.managed import controller
from skystack.managed.record import JobRecord, Pace
from support import managed


def test_the_highest_priority_gets_the_next_turn_to_launch():
    common = {"name": None, "cluster": "c", "stages": (), "submitted_at": 0, "pace": Pace(1, 1, 2), "access": ""}
    jobs = [JobRecord(id=n, priority=priority, **common) for n, priority in enumerate([-1, 0, 0, 5], 1)]
    assert [job.id for job in controller.due_jobs(jobs, {}, 0)] == [4, 2]


def test_a_job_starts_after_those_it_depends_on_and_never_after_a_failure(user):
    managed.hurry(user)
    gate, trace = user.base / "gate", user.base / "trace"

    def submit(script, *flags, code=0):
        return user.sky("jobs", "launch", "--infra", "local", "-y", "-o", "id", *flags, script, code=code)

    assert submit(f"{managed.gate(gate)}echo first >> {trace}", "--priority", "7").stdout == "1\n"
    submit(f"echo second >> {trace}; false", "--depends-on", "1")
    submit(f"echo third >> {trace}", "--depends-on", "1,2")
    managed.reaches(user, 1, phase="watch", priority=7)
    waiting = user.json("jobs", "queue")[1]
    assert (waiting["status"], waiting["reason"]) == ("PENDING", "It waits for managed job 1.")
    gate.touch()
    assert "job 2, which ended as FAILED" in user.sky("jobs", "logs", "3", code=103).stderr
    assert trace.read_text().split() == ["first", "second"]
    assert "has ended as FAILED" in submit("true", "--depends-on", "2", code=2).stderr
    assert "no managed job 9" in submit("true", "--depends-on", "9", code=102).stderr
    managed.nothing_is_left(user)
