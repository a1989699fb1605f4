"""What the Guard asks consent for after updates that failed before they reached the nodes."""

from dataclasses import replace

import pytest

from skystack.clouds.machines import Machines
from skystack.clouds.model import ClusterRef
from skystack.compiler.codec import encode
from skystack.compiler.replacement import consent_for
from skystack.engine.state import State
from skystack.errors import SkystackError
from skystack.provider import guard
from skystack.system.reporting import SILENT

A = Machines(cloud="local", region="r", zone="a", instance_type="local", count=2)
B, C = replace(A, zone="b"), replace(A, zone="c")
CLUSTER = ClusterRef("one", "id", "local", "account", (A.placement,))


class Stack:
    """Two nodes on A, which keep their ids when they are replaced."""

    def __init__(self):
        self.guard, self.created = {**self.inputs(A, None), "revision": 1}, ["first", "first"]
        self.finish()

    def inputs(self, machines, consent):
        given = {"machines": encode(machines), "consent": encode(consent) or {}}
        return {"cluster": CLUSTER.to_json(), "price": 0, "declared": True, **given}

    def state(self, *_):
        own = {"Claim": {"cluster": CLUSTER.to_json(), "version": 1}, "Guard": self.guard, "Runtime": self.runtime}
        found = [{"urn": kind, "type": f"skystack:index:{kind}", "outputs": outputs} for kind, outputs in own.items()]
        nodes = [{"urn": f"::node-{n}", "type": "", "id": f"n{n}", "created": at} for n, at in enumerate(self.created)]
        return State({"resources": found + nodes})

    def accept(self, machines, consent=None):
        inputs = self.inputs(machines, consent)
        guard.Guard().diff(self.guard, inputs, SILENT)
        self.guard = guard.Guard().update("guard", self.guard, inputs, SILENT)

    def finish(self):
        self.runtime = {key: self.guard[key] for key in ("revision", "machines")}

    def refusal(self, machines, consent=None):
        with pytest.raises(SkystackError) as refused:
            self.accept(machines, consent)
        return str(refused.value)


@pytest.fixture
def stack(monkeypatch):
    stack = Stack()
    stack.ended = []
    monkeypatch.setattr(guard, "state_now", stack.state)
    monkeypatch.setattr(guard, "state_for_diff", stack.state)
    monkeypatch.setattr(guard, "_alive", lambda cluster: {"n0"})
    monkeypatch.setattr(guard, "_end_job", lambda cluster, reporter: stack.ended.append(cluster.placements[-1].zone))
    return stack


def test_going_back_after_two_failures_is_free_and_going_on_is_not(stack):
    stack.accept(B, consent_for(A, B))
    assert "zone a -> b" in stack.refusal(B)
    fewer = replace(B, count=1)
    assert "zone a -> b" in stack.refusal(fewer, consent_for(B, fewer))
    stack.accept(C, consent_for(A, C))
    stack.accept(A)
    assert stack.ended == ["a", "a"]


def test_a_node_that_was_replaced_is_not_replaced_again_unasked(stack):
    stack.accept(B, consent_for(A, B))
    stack.created[1] = "second"
    assert "zone b -> a" in stack.refusal(A)
    stack.created[0] = "second"
    assert "zone b -> a" in stack.refusal(A, consent_for(A, B))
    stack.accept(B)


def test_a_change_that_was_made_in_place_needs_no_more_consent(stack):
    stack.accept(B, consent_for(A, B))
    stack.finish()
    stack.accept(B)
    assert "zone b -> a" in stack.refusal(A)


def test_only_workers_that_exist_need_consent(stack):
    stack.accept(replace(A, count=3))
    stack.accept(A)
    one = replace(A, count=1)
    stack.accept(one, consent_for(A, one))
    stack.finish()
    assert "num_nodes 2 -> 1" in stack.refusal(one)
    stack.accept(A)
