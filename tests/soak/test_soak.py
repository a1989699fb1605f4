"""A short soak, and proof that it notices when a guarantee is broken. `make soak` runs the long one."""

import re
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace

import pytest

from skystack.clusters import verifier
from skystack.compiler import hashing
from skystack.engine import locks, stack_lock
from skystack.verbs import sweep
from skystack_agent.jobs import change_queue
from skystack_agent.setup import setup_inputs
from skystack_agent.sync import file_index, receiver
from soak.judge import Violation
from soak.machine import explore, never_happened


def test_the_guarantees_hold_while_every_verb_succeeds_and_every_fault_strikes():
    counts = Counter()
    # The first is enough, unless a change to the product moves the steps at which a rare fault comes.
    for seed in range(2, 8):
        counts += explore(60, seed)
        if not never_happened(counts):
            break
    assert never_happened(counts) == []


def trusting_verifier(patch):
    patch(verifier, "verdict", lambda *_: verifier.Reached())


def no_cluster_lock(patch):
    patch(locks, "hold", lambda *_, **__: nullcontext(False))


def live_runs_taken_for_dead(patch):
    patch(stack_lock, "liveness", lambda *_: stack_lock.Liveness.DEAD)


def hash_without_setup(patch):
    hashes = hashing.config_hashes
    patch(hashing, "config_hashes", lambda machines, runtime: hashes(machines, replace(runtime, setup=None)))


def greedy_sweep(patch):
    patch(sweep, "judge", lambda *_: "expired")


def overwriting_sync(patch):
    patch(receiver.Receiver, "_has_local_changes", lambda *_: False)


def changes_that_overtake(patch):
    patch(change_queue, "jobs_ahead", lambda _: [])


def mounts_taken_for_whole(patch):
    patch(file_index, "damaged_mounts", lambda *_: {})


def reads_ignored(patch):
    patch(setup_inputs, "change", lambda *_: None)


@pytest.mark.parametrize(
    ("sabotage", "violation"),
    [
        (trusting_verifier, "false verdict|leak"),
        (no_cluster_lock, "race"),
        (live_runs_taken_for_dead, "race: two engines"),
        (hash_without_setup, "stale setup"),
        (overwriting_sync, "lost work"),
        (changes_that_overtake, "other files|stale setup|unfinished setup"),
        (mounts_taken_for_whole, "false success"),
        (reads_ignored, "false success|stale setup"),
        (greedy_sweep, "bystander"),
    ],
)
def test_the_state_machine_notices(monkeypatch, sabotage, violation):
    sabotage(monkeypatch.setattr)
    # A sabotage breaks several guarantees, and a run ends at the first. Which that is depends on more than the seed,
    # since Hypothesis also draws from the constants of whatever the tests before this one have imported.
    seen = []
    for seed in range(1, 9):
        with pytest.raises(Violation) as caught:
            explore(300, seed)
        if re.match(violation, str(caught.value)):
            return
        seen.append(str(caught.value))
    pytest.fail(f"Only other guarantees broke: {seen}")
