"""`plan` and `apply`."""

from dataclasses import asdict

import click

import skystack
from skystack.cli import options
from skystack.cli.console import Console
from skystack.cli.display import show_json, show_table
from skystack.errors import InputError
from skystack.review import plan_markdown, plan_text
from skystack.review.model import Action, Bill, Plan, StackPlan
from skystack.system.templates import printable

HAS_CHANGES = 3
stacks_argument = click.argument("stacks", nargs=-1)
refresh_option = click.option("--refresh", is_flag=True, help="Ask the clouds for drift first.")


@click.command()
@stacks_argument
@click.option("--base", metavar="REF", help="Compare with a git ref. Needs no credentials and no backend.")
@click.option("--format", "form", type=click.Choice(["text", "markdown", "json"]), help="By default, text.")
@refresh_option
@click.option("--detailed-exitcode", is_flag=True, help="Exit with 3 if there are changes.")
@click.option("--strict", is_flag=True, help="Exit with 1 if a change would be refused, or a task was never compiled.")
@options.common
@click.pass_context
def plan(
    context: click.Context,
    stacks: tuple[str, ...],
    base: str | None,
    form: str | None,
    refresh: bool,
    detailed_exitcode: bool,
    strict: bool,
    as_json: bool,
) -> int:
    """Changes nothing. Without --base, it compares with what is deployed."""
    if as_json and form not in (None, "json"):
        raise click.UsageError(f"--json cannot go with --format {form}.")
    context.ensure_object(dict)["json"] = as_json = as_json or form == "json"
    try:
        with Console() as console:
            result = skystack.plan(*stacks, base=base, refresh=refresh, reporter=console)
    except InputError as error:
        # It may quote a stranger's Pulumi.yaml.
        raise InputError(printable(" ".join(str(error).split()))) from error
    if as_json:
        whole = {"base": result.base, "has_changes": result.has_changes, "alerts": [*map(asdict, result.alerts)]}
        show_json(
            {**whole, "uncompiled": result.uncompiled, **_costs(result), "stacks": [*map(_stack_json, result.stacks)]}
        )
    else:
        click.echo((plan_markdown if form == "markdown" else plan_text).render(result))
    failure = max((stack.error_code or int(strict and bool(stack.refusal)) for stack in result.stacks), default=0)
    return (
        failure or int(strict and bool(result.uncompiled)) or HAS_CHANGES * (detailed_exitcode and result.has_changes)
    )


@click.command()
@stacks_argument
@click.option("--prune", is_flag=True, help="Destroy the project's clusters whose stack files were deleted.")
@refresh_option
@click.option("--parallel", default=4, type=click.IntRange(1), metavar="N", help="How many stacks at once: 4.")
@options.yes
@options.common
@options.background
def apply(stacks: tuple[str, ...], prune: bool, refresh: bool, parallel: int, yes: bool, as_json: bool) -> int:
    """Shows the plan and asks. One stack's failure does not stop the others, and no ended cluster is made again."""
    with Console(yes=yes, as_json=as_json) as console:

        def show(found: Plan) -> None:
            console.note(plan_text.render(found))

        results = skystack.apply(*stacks, prune=prune, refresh=refresh, parallel=parallel, show=show, reporter=console)
    for result in results:
        if result.error:
            console.error(f"{printable(result.plan.name)}: " + "\n  ".join(map(printable, result.error.splitlines())))
    if as_json:
        show_json(
            [{**_stack_json(result.plan), "outcome": result.outcome, "error": result.error} for result in results]
        )
    elif changed := [result for result in results if result.plan.action is not Action.UNCHANGED or result.error]:
        show_table("STACK PLAN OUTCOME", [[one.plan.name, one.plan.action, one.outcome] for one in changed])
    return max((result.exit_code for result in results), default=0)


def _stack_json(stack: StackPlan) -> dict[str, object]:
    return {key: value for key, value in asdict(stack).items() if key != "error_code"} | _costs(stack)


def _costs(part: Plan | StackPlan) -> dict[str, object]:
    def figures(bill: Bill) -> dict[str, float]:
        return {"hourly": round(bill.hourly, 4), "monthly": round(bill.monthly, 2)}

    return {"cost_before": figures(part.cost_before), "cost_after": figures(part.cost_after)}
