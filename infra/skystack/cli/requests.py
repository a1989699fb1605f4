"""`requests list`, `logs`, `wait` and `cancel`."""

import time
from dataclasses import asdict
from typing import Any

import click

import skystack
from skystack.cli import options
from skystack.cli.console import Console
from skystack.cli.display import age, show_json, show_table
from skystack.errors import NotVerifiedError
from skystack.request_queue import queries
from skystack.request_queue.model import Request, RequestStatus
from skystack.request_queue.verbs import BRING_UP
from skystack.system import durations

NOT_ENDED = 101
SHOWN = ("id", "verb", "clusters", "status", "detail", "created_at", "started_at", "ended_at", "pid", "result", "error")
request_id = click.argument("request_id", metavar="ID")


def _as_json(request: Request) -> dict[str, Any]:
    return {key: value for key, value in asdict(request).items() if key in SHOWN} | {"exit_code": request.exit_code}


def show_queued(request: Request | None, as_json: bool) -> int:
    if request:
        Console().note(f"Queued {request.title}. Follow it with `skystack requests logs {request.id}`.")
    if as_json:
        show_json(request and _as_json(request))
    elif request:
        click.echo(request.id)
    return 0


@click.group()
def requests() -> None:
    """A long verb with --async makes one. The start of an ID will do."""


@requests.command("list", short_help="Show the requests.")
@click.option("-a", "--all", "everything", is_flag=True, help="Also those that have ended in the last week.")
@options.common
def list_requests(everything: bool, as_json: bool) -> None:
    """Shows the requests that have not ended, and those that have failed within a day."""
    with Console() as console:
        found = skystack.requests(include_ended=everything, reporter=console)
    if as_json:
        show_json([*map(_as_json, found)])
    elif found:
        show_table("ID VERB CLUSTERS STATUS EXIT CREATED TIME DETAIL", [*map(_row, found)])
    else:
        console.note("There are no requests." if everything else "No request is under way. --all shows earlier ones.")


def _row(one: Request) -> list[object]:
    took = durations.rough((one.ended_at or time.time()) - one.started_at) if one.started_at else None
    detail = one.error.message.partition("\n")[0] if one.error else one.detail
    return [
        one.id,
        one.verb,
        " ".join(one.clusters) or None,
        one.status,
        one.exit_code,
        age(one.created_at),
        took,
        detail,
    ]


@requests.command(short_help="Show or follow what a request says.")
@request_id
@click.option("--follow/--no-follow", default=True, help="Wait for the request to end. On unless switched off.")
@options.common
def logs(request_id: str, follow: bool, as_json: bool) -> int:
    """Exits with the request's own code, with 101 if it has not ended, and with 102 if there is no such request."""
    with Console(as_json=as_json) as console:
        return _conclude(skystack.request_logs(request_id, follow=follow, reporter=console), console, as_json)


@requests.command(short_help="Wait for a request, and give its result.")
@request_id
@click.option("--timeout", callback=options.seconds, metavar="TIME", help="Give up after this, such as 90s.")
@options.common
def wait(request_id: str, timeout: int | None, as_json: bool) -> int:
    """Prints what the command would with --json. Exits with the request's own code, with 101 at the timeout, and
    with 102 if there is no such request. Ctrl-C leaves the request running."""
    with Console() as console:
        request = skystack.wait_for_request(request_id, timeout=timeout, reporter=console)
        code = _conclude(request, console, as_json)
    if not as_json and request.result is not None:
        show_json(request.result)
    return code


def _conclude(request: Request, console: Console, as_json: bool) -> int:
    if request.error:
        console.error(request.error.message)
    else:
        console.note(f"Request {request.id} {'is ' * request.is_live}{request.status}.")
    if as_json:
        show_json(_as_json(request))
    return NOT_ENDED if request.exit_code is None else request.exit_code


@requests.command(short_help="Withdraw or interrupt requests.")
@click.argument("request_ids", metavar="[IDS]...", nargs=-1)
@click.option("-a", "--all", "everything", is_flag=True, help="Every request that has not ended.")
@click.option("-y", "--yes", is_flag=True, expose_value=False, hidden=True)
@options.common
def cancel(request_ids: tuple[str, ...], everything: bool, as_json: bool) -> int:
    """One that runs is interrupted as by Ctrl-C, and waited for. Exits with 123 if its teardown is not verified."""
    from skystack.clusters import index

    if bool(request_ids) == everything:
        raise click.UsageError("Name the requests, or give --all.")
    with Console() as console:
        ended = queries.cancel_together(request_ids or [one.id for one in queries.live()], console)
        for request in ended:
            console.note(f"Request {request.id} is {request.status}.")
            if request.status is RequestStatus.FAILED and request.error:
                console.error(request.error.message)
            elif request.status is RequestStatus.CANCELLED and request.started_at:
                for name in filter(index.get, _half_done(request)):
                    console.warn(f"{name} stays as far as it has got, and may cost money: `skystack down {name}`.")
    if as_json:
        show_json([*map(_as_json, ended)])
    is_unverified = any(one.is_cancelled and one.exit_code == NotVerifiedError.exit_code for one in ended)
    return NotVerifiedError.exit_code * is_unverified


def _half_done(request: Request) -> list[str]:
    # Another cluster of a launch is the one whose disk it copies, and nobody should be told to destroy that.
    if request.verb == "launch":
        return [request.clusters[0]]
    if request.verb in BRING_UP:
        return list(request.clusters)
    is_costly = request.verb in ("apply", "stop", "down")
    return [name for name in request.clusters if is_costly and name not in request.done]
