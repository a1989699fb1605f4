"""What the tests of background requests share."""

import json

from skystack.calls.controller import SEALER
from skystack.calls.model import Call
from skystack.request_queue import store
from support.waiting import eventually


def queued(user, *arguments, **options):
    return user.sky(*arguments, "--async", **options).stdout.strip()


def listed(user):
    return {request["id"]: request for request in user.json("requests", "list", "--all")}


def waited(user, request_id, code=0):
    return json.loads(user.sky("requests", "wait", request_id, "--json", code=code).stdout)


def pending_call(request_id):
    return Call.from_json(SEALER.unseal(store.sealed_call(request_id).encode())["call"])


def ten_execs(user):
    return [queued(user, "exec", "dev", f"echo {number} > ~/exec-$SKYPILOT_INTERNAL_JOB_ID") for number in range(10)]


def see_through(user, launch, execs):
    """The launch, of a task with a job, and the ten have each queued their job in order, and all have run."""
    waited(user, execs[-1])
    found = eventually(lambda: (now := listed(user)) and all(now[one]["ended_at"] for one in (launch, *execs)) and now)
    assert [found[one]["result"]["job"]["id"] for one in (launch, *execs)] == list(range(1, 12))
    eventually(lambda: user.jobs()[:11] == ["SUCCEEDED"] * 11, pause=0.5)
    assert user.sky("ssh", "dev", "cat ~/exec-[2-9] ~/exec-1[01]").stdout.split() == list("0123456789")
