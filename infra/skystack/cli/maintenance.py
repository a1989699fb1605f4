"""`sweep` and `unlock`."""

from dataclasses import asdict

import click

import skystack
from skystack.cli import options
from skystack.cli.console import Console, age, show_json, show_table


@click.command()
@click.option("--infra", multiple=True, help="CLOUD or CLOUD/REGION. Repeatable. By default, all that are set up.")
@click.option("--owner", help="Whose clusters to look for. By default, the configured owner's.")
@click.option("--also", multiple=True, metavar="ID", help="Include the cluster with this id, even if it is live.")
@click.option("--grace", default="30m", callback=options.parse_seconds, help="An orphan's least age. By default, 30m.")
@click.option("-y", "--yes", is_flag=True, help="Remove what is found. Without it, nothing is changed.")
@options.common
def sweep(
    infra: tuple[str, ...], owner: str | None, also: tuple[str, ...], grace: int, yes: bool, as_json: bool
) -> int:
    """Uses only the clouds' tags, so it needs no state. A live cluster is never removed.

    Exits with 123 if a removal is not verified, and with 1 if a cloud or region could not be searched."""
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
        console.note(f"No expired or orphaned clusters belong to {result.owner}.")
    return result.exit_code


@click.command()
@options.cluster
@click.option("--force", is_flag=True, help="Clear the lock even if its holder is still running.")
@options.yes
@options.common
def unlock(cluster: str, force: bool, yes: bool, as_json: bool) -> None:
    """Shows who holds the lock and since when, then asks. A lock whose holder is known to be dead needs no unlock."""
    with Console(yes=yes) as console:
        cleared = skystack.unlock(cluster, force=force, reporter=console)
    if as_json:
        show_json({"cleared": [vars(lock) for lock in cleared]})
