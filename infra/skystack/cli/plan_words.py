"""The words of a plan that its text and its Markdown share. Each takes a function that makes a stranger's text safe."""

import difflib
import itertools
from collections import Counter
from collections.abc import Callable, Sequence

from skystack.compiler import task_files
from skystack.review.model import Action, Alert, Bill, Cause, Plan, StackPlan

Quote = Callable[[str], str]
ACTIONS = {
    Action.DESTROY: "destroy (its disks are lost)",
    Action.REPLACE: "replace (its disks are lost)",
    Action.UNKNOWN: "cannot be planned",
    Action.STALE: "stack file out of date",
    Action.CREATE: "create",
    Action.UPDATE: "update",
    Action.SETUP: "setup again",
    Action.JOB: "runs the job",
    Action.ENDED: "ended",
    Action.UNCHANGED: "unchanged",
}
COUNTS = {
    Action.UNKNOWN: "not planned",
    Action.STALE: "out of date",
    Action.SETUP: "to set up again",
    Action.JOB: "to run a job",
    Action.ENDED: "ended",
    Action.UNCHANGED: "unchanged",
}
ENDS_JOB = "first ends its earlier job, if that is still running"
SCRIPTS = ("setup", "run")
MOST_FILES, MOST_LINES, LONGEST_VALUE = 10, 8, 120
# Long values are shown from this many characters before they differ.
CONTEXT = 30


def printable(text: str, longest: int = 2000) -> str:
    """One line. Newlines, escape codes and marks that turn text around are shown, not obeyed."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[: longest + 1])
    return shown if len(shown) <= longest else shown[: longest - 3] + "..."


def summary(plan: Plan) -> str:
    counts = Counter(stack.action for stack in plan.stacks)
    words = [f"{counts[action]} {COUNTS.get(action, f'to {action}')}" for action in Action if counts[action]]
    refused = sum(bool(stack.refusal) and stack.action is not Action.STALE for stack in plan.stacks)
    words += [f"{len(plan.uncompiled)} never compiled"] if plan.uncompiled else []
    return (", ".join(words) or "no stacks") + f"; {refused} would be refused" * bool(refused)


def uncompiled(plan: Plan, quote: Quote) -> list[str]:
    """A line for each task that was never compiled, and one that says what to do."""
    if not plan.uncompiled:
        return []
    lines = _some(plan.uncompiled, MOST_FILES, "tasks", lambda task: f"Never compiled: {quote(printable(task, 200))}")
    return [*lines, f"Nothing deploys such a task. {task_files.compile_advice('FILE')}"]


def further(stack: StackPlan) -> str:
    """The effects that the action does not name."""
    is_implied = stack.action in (Action.SETUP, Action.CREATE, Action.REPLACE)
    words = ["setup again"] * (stack.runs_setup and not is_implied)
    words += ["runs the job"] * (stack.runs_job and stack.action is not Action.JOB)
    words += ["setup may run again"] if stack.may_run_setup else []
    return "".join(f", {word}" for word in words)


def costs(before: Bill, after: Bill, arrow: str) -> tuple[str, str]:
    """An hour, and a month."""
    hourly, monthly = (
        (f"${before.hourly:,.2f}", f"${after.hourly:,.2f}"),
        (f"${before.monthly:,.0f}", f"${after.monthly:,.0f}"),
    )
    if (hourly[0], monthly[0]) == (hourly[1], monthly[1]):
        return hourly[0], monthly[0]
    return f" {arrow} ".join(hourly), f" {arrow} ".join(monthly)


def total(plan: Plan, arrow: str) -> str:
    hourly, monthly = costs(plan.cost_before, plan.cost_after, arrow)
    change = round(plan.cost_after.monthly) - round(plan.cost_before.monthly)
    return f"{hourly} an hour, {monthly} a month" + f" ({'+' if change > 0 else '-'}${abs(change):,})" * bool(change)


def alert(found: Alert, quote: Quote) -> str:
    return found.text + (f": {quote(printable(found.subject, 300))}" if found.subject else "")


def cause(found: Cause, quote: Quote, arrow: str) -> tuple[str, list[str]]:
    """A line, and the lines that belong under it."""

    def value(text: str) -> str:
        return quote(printable(text, LONGEST_VALUE) or '""')

    lead, before, after = value(found.field), found.before, found.after
    if found.field in SCRIPTS:
        return lead, _some(_changed_lines(before or "", after or ""), MOST_LINES, "lines", value)
    if before == after:
        return lead + (f": the content of {value(before)}" if before else ""), _some(
            found.files, MOST_FILES, "files", value
        )
    if before is None or after is None:
        return f"{lead}: {value(after)}" if after is not None else f"{lead}: removed, was {value(before or '')}", []
    same = len([*itertools.takewhile(bool, map(str.__eq__, before, after))])
    if max(len(before), len(after)) > LONGEST_VALUE and same > 2 * CONTEXT:
        before, after = ("..." + text[same - CONTEXT :] for text in (before, after))
    return f"{lead}: {value(before)} {arrow} {value(after)}", []


def _changed_lines(before: str, after: str) -> list[str]:
    lines = itertools.islice(difflib.unified_diff(before.splitlines(), after.splitlines(), n=0), 2, None)
    return [f"{line[0]} {line[1:]}" for line in lines if line[0] in "+-"]


def _some(items: Sequence[str], most: int, what: str, quote: Quote) -> list[str]:
    return [*map(quote, items[:most]), *[f"and {len(items) - most} more {what}"] * (len(items) > most)]
