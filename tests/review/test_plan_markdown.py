"""The pull request's comment, byte for byte."""

from pathlib import Path

import pytest

from skystack.review import plan_markdown
from skystack.review.model import Action, Alert, Bill, Cause, Plan, StackPlan

EXPECTED = Path(__file__).with_name("expected")
HOSTILE = "`` <b>@octocat</b> | $x$ {{ 1 }}\n"
CAUSES = (
    Cause("run", "a\nb", "a\nc`"),
    Cause("workdir", ".", ".", tuple(f"~ {number}.py" for number in range(12))),
    Cause("envs.A", None, HOSTILE),
    Cause("envs.B", "old", None),
    Cause("envs." + "C" * 50, "x" * 200 + "1", "x" * 200 + "2"),
)
ALERTS = (*(Alert("port", "opens a port", str(port)) for port in range(9)), Alert("ttl", "has no lifetime"))
STACKS = (
    StackPlan(name="gone", action=Action.DESTROY, cost_before=Bill(3.5)),
    StackPlan(name=HOSTILE, action=Action.REPLACE, causes=CAUSES, refusal="Use `--replace`.\nNow.", runs_job=True),
    StackPlan(name="broken", action=Action.UNKNOWN, error=HOSTILE),
    StackPlan(name="stale", action=Action.STALE, refusal="Compile it.", causes=CAUSES[:3]),
    StackPlan(name="new", action=Action.CREATE, causes=CAUSES[2:], alerts=ALERTS, cost_after=Bill(1234.5)),
    StackPlan(name="wide", action=Action.UPDATE, causes=CAUSES[3:4] * 32, runs_setup=True, may_run_setup=True),
    StackPlan(name="job", action=Action.JOB, ends_job=True, runs_job=True, cost_before=Bill(1), cost_after=Bill(1)),
    StackPlan(name="noted", action=Action.ENDED, notes=("It has `ended`.", HOSTILE)),
    StackPlan(name="same", action=Action.UNCHANGED),
)
PLANS = {
    "empty": Plan(stacks=()),
    "unchanged": Plan(base="0123456789abcdef", stacks=STACKS[-1:]),
    "everything": Plan(
        base="0123456789abcdef",
        stacks=STACKS,
        alerts=(Alert("program", "changes the program", HOSTILE),),
        uncompiled=("stacks/a.yaml", HOSTILE),
    ),
}


@pytest.mark.parametrize("case", PLANS)
def test_a_comment_has_exactly_the_expected_bytes(case):
    assert plan_markdown.render(PLANS[case]) + "\n" == (EXPECTED / f"{case}.txt").read_text()


def test_a_comment_says_how_many_stacks_it_has_left_out():
    text = plan_markdown.render(Plan(stacks=STACKS[-2:-1] * 401))
    assert "\n\n**1 more stacks do not fit here.** `skystack plan` shows all.\n\n" in text
    assert "<summary>Fields and files of the first 64 stacks</summary>" in text
    assert (text.count("\n| `noted`"), text.count("#### ")) == (400, 64)
