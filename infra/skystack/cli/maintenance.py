"""`sweep` and `unlock`."""

from dataclasses import asdict

import click

import skystack
from skystack.cli import options
from skystack.cli.console import Console
from skystack.cli.display import age, show_json, show_table


@click.command()
@click.option("--infra", multiple=True, help="CLOUD or CLOUD/REGION. Repeatable. By default, all that are set up.")
@click.option("--owner", help="In place of the configured owner.")
@click.option("--also", multiple=True, metavar="ID", help="Count the cluster with this id too, though it is live.")
@click.option("--grace", default="30m", callback=options.seconds, help="How old an orphan must be: 30m.")
@click.option("-y", "--yes", is_flag=True, help="Remove what is found. Without it, nothing is changed.")
@options.common
def sweep(
    infra: tuple[str, ...], owner: str | None, also: tuple[str, ...], grace: int, yes: bool, as_json: bool
) -> int:
    """Goes by the clouds' tags alone, so it needs no state. A live cluster is never removed.

    Exits with 123 if a removal is not verified, and with 1 if some place could not be searched."""
    with Console() as console:
        result = skystack.sweep(*infra, delete=yes, owner=owner, also=also, grace=grace, reporter=console)
    if as_json:
        show_json(asdict(result))
    elif result.found:
        rows = [
            [f.name, f.id, f.infra, age(f.created_at), f.standing, "nothing" if f.is_gone else ", ".join(f.items)]
            for f in result.found
        ]
        show_table("NAME ID INFRA CREATED WHY LEFT", rows)
    for find in result.kept:
        if not find.is_known and find.standing == "live":
            console.note(f"{find.name!r} ({find.id}) on {find.infra} is live and unknown here. It is left alone.")
    for problem in [*result.failures, *(find.error for find in result.found if find.error)]:
        console.error(problem)
    if result.found and not yes:
        console.note("Nothing was changed. Add -y to remove these.")
    elif not result.found and not result.failures:
        console.note(f"Nothing of {result.owner} is expired or orphaned.")
    return result.exit_code


@click.command()
@options.cluster
@click.option("--force", is_flag=True, help="Clear it even though its run is alive.")
@options.yes
@options.common
def unlock(cluster: str, force: bool, yes: bool, as_json: bool) -> None:
    """Shows who holds it and since when, then asks. skystack clears a dead run's lock by itself where it can tell."""
    with Console(yes=yes) as console:
        cleared = skystack.unlock(cluster, force=force, reporter=console)
    if as_json:
        show_json({"cleared": [vars(lock) for lock in cleared]})
