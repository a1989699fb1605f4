"""`stop`, `start`, `autostop` and `down`."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

import click

import skystack
from skystack.cli import options
from skystack.cli.console import Console
from skystack.cli.display import show_json
from skystack.cli.status import endings_of, record_as_json
from skystack.clusters.record import Record
from skystack.errors import NotVerifiedError, SkystackError
from skystack.system.reporting import SILENT
from skystack.verbs.status import expand, is_glob

Json = dict[str, object]
ENDINGS = {
    "gone": "is gone (verified).",
    "absent": "does not exist.",
    "forgotten": "is forgotten. Nothing was verified: what it had may still be running.",
}
FORGOTTEN_STACK = "is forgotten. Its machines are gone (verified). Anything that others added to its stack stays."
discarding = click.option("--discard-unsaved", is_flag=True, help="Go on though cached writes are not in their bucket.")
several = options.stacked(
    options.clusters,
    click.option("-a", "--all", "everything", is_flag=True, help="Every cluster of yours."),
    click.option("-u", "--all-users", is_flag=True, help="Let --all and globs take other owners' clusters too."),
    options.yes,
    options.common,
)


def chosen_names(clusters: tuple[str, ...], everything: bool, all_users: bool, console: Console) -> list[str]:
    """A glob also takes in the clusters of live requests, which need not exist yet."""
    from skystack.clouds import config
    from skystack.request_queue import hooks

    if bool(clusters) == (everything or (all_users and not clusters)):
        raise click.UsageError("Name the clusters, or give --all.")
    patterns = clusters or ("*",)
    names = expand(patterns, console, owner=None if all_users or not any(map(is_glob, patterns)) else config.owner())
    if others := set(expand(patterns, SILENT)) - set(names):
        console.note(f"Other owners' clusters are left out: {', '.join(sorted(others))}. Add -u to take them too.")
    if any(map(is_glob, patterns)) and hooks.may_have_requests():
        from skystack.request_queue.foreground import queued_clusters

        queued = queued_clusters(console)
        names += sorted({name for name in queued for glob in patterns if fnmatchcase(name, glob)} - {*names, *others})
    if not names:
        console.note("No cluster matches.")
    return names


def _for_each(
    act: Callable[[str, Console], Json],
    clusters: tuple[str, ...],
    everything: bool,
    all_users: bool,
    yes: bool,
    as_json: bool,
) -> int:
    """One cluster's failure does not spare the others."""
    from skystack.request_queue import hooks

    results: list[Json] = []
    codes = [0]
    with Console(yes=yes) as console:
        names = chosen_names(clusters, everything, all_users, console)
        for name in hooks.current().in_queue_order(names, console):
            try:
                results.append(act(name, console))
            except SkystackError as error:
                console.failure(error)
                results.append({"name": name, "error": str(error)})
                codes.append(error.exit_code)
    if as_json:
        show_json(results)
    return NotVerifiedError.exit_code if NotVerifiedError.exit_code in codes else max(codes)


def _reported(record: Record, console: Console) -> Json:
    console.note(f"{record.name} is {record.status}{f': {record.reason}' if record.reason else ''}.")
    return record_as_json(record)


@click.command()
@discarding
@options.graceful
@several
@options.background
def stop(discard_unsaved: bool, **chosen: Any) -> int:
    """Their jobs are cancelled. Exits with 123 unless the cloud confirms the stop."""

    def act(name: str, console: Console) -> Json:
        return _reported(skystack.stop(name, discard_unsaved=discard_unsaved, reporter=console), console)

    return _for_each(act, **chosen)


class StartCommand(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        """As in SkyPilot, the only cluster that the user has needs no name."""
        if not (ctx.params["clusters"] or ctx.params["everything"] or ctx.params["all_users"]):
            from skystack.clouds import config

            if len(own := expand(["*"], SILENT, owner=config.owner())) == 1:
                ctx.params["clusters"] = tuple(own)
        return super().invoke(ctx)


@click.command(cls=StartCommand)
@options.idleness("--idle-minutes-to-autostop")
@click.option("--down", is_flag=True, help="With -i: destroy, and do not stop.")
@click.option("-f", "--force", is_flag=True, help="Also for a cluster that is up, to upgrade its agent and tools.")
@options.retry_until_up
@several
@options.background
def start(
    idle_minutes: float | None, wait_for: str | None, down: bool, force: bool, retry_until_up: bool, **chosen: Any
) -> int:
    """Their files and their autostop are as they were, and setup does not run again. If you have one cluster, it
    needs no name."""

    def act(name: str, console: Console) -> Json:
        record = skystack.start(
            name,
            idle_minutes=idle_minutes,
            down=down,
            wait_for=wait_for,
            force=force,
            retry_until_up=retry_until_up,
            reporter=console,
        )
        return _reported(record, console)

    return _for_each(act, **chosen)


@click.command()
@options.idleness("--idle-minutes")
@click.option("--down", is_flag=True, help="Destroy, and do not stop.")
@click.option("--cancel", is_flag=True, help="Switch autostop off.")
@several
@options.background
def autostop(idle_minutes: float | None, wait_for: str | None, down: bool, cancel: bool, **chosen: Any) -> int:
    """By default after 5 idle minutes. The node judges that, so this machine may be off by then."""

    def act(name: str, console: Console) -> Json:
        record = skystack.autostop(name, idle_minutes, down=down, wait_for=wait_for, cancel=cancel, reporter=console)
        console.note(f"{name}: {endings_of(record) if record.autostop else 'no autostop'}.")
        return record_as_json(record)

    return _for_each(act, **chosen)


@click.command()
@click.option("-p", "--purge", is_flag=True, help="Forget a cluster whose teardown cannot be verified.")
@discarding
@options.graceful
@several
@options.background
def down(purge: bool, discard_unsaved: bool, **chosen: Any) -> int:
    """Exits with 123 unless the cloud confirms that nothing is left. A missing cluster is no error."""

    def act(name: str, console: Console) -> Json:
        done = skystack.down(name, purge=purge, discard_unsaved=discard_unsaved, reporter=console)
        ending = FORGOTTEN_STACK if done.was_only_stack_left else ENDINGS[done.result]
        (console.warn if done.result == "forgotten" else console.note)(f"{name} {ending}")
        return {"name": name, "result": done.result}

    return _for_each(act, **chosen)
