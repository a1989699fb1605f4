"""Runs the command of a long verb, at once or with `--async` as a request, and prints its result."""

from collections.abc import Callable
from typing import Any

import click

from skystack.cli.console import Console, show_json


def run_or_queue(
    verb: str,
    arguments: dict[str, Any],
    *,
    clusters: list[str] | None = None,
    show: Callable[[Any], None] | None = None,
    yes: bool,
    as_json: bool,
    is_async: bool,
) -> int:
    """Returns the exit code. `show` prints the result, which is otherwise printed only with `--json`."""
    request = None
    with Console(yes=yes, as_json=as_json) as console:
        if is_async:
            from skystack.calls.model import Call
            from skystack.calls.submit import submit_command

            call = Call(verb, arguments, as_command=True, clusters=clusters)
            request, result = submit_command(call, console, console.error, yes=yes)
        else:
            from skystack.calls.commands import Commands

            result = Commands(console, console.error).perform(verb, arguments, clusters)
    if request:
        console.note(f"Queued {request.title}. Follow it with `skystack requests logs {request.id}`.")
        if as_json:
            show_json(request.summary())
        else:
            click.echo(request.id)
    elif result and show:
        show(result.value)
    elif as_json:
        show_json(result and result.value)
    return result.exit_code if result else 0
