"""`storage ls` and `storage delete`."""

from dataclasses import asdict
from typing import Any

import click

import skystack
from skystack.cli import options
from skystack.cli.console import Console, age, run_or_queue, show_json, show_table


@click.group()
def storage() -> None:
    """Only buckets that skystack has made are shown, and only those can be deleted."""


@storage.command()
@options.always_on("-v", "--verbose")
@options.common
def ls(as_json: bool) -> int:
    """Show the buckets that skystack has made.

    Exits with 1 if a cloud could not be searched."""
    with Console() as console:
        listing = skystack.storage_ls(reporter=console)
    if as_json:
        show_json([asdict(bucket) for bucket in listing.buckets])
    elif listing.buckets:
        rows = [
            [b.name, b.url, b.owner, b.created_at and age(b.created_at), b.cluster, ", ".join(b.used_by) or None]
            for b in listing.buckets
        ]
        show_table("NAME URL OWNER CREATED GOES-WITH USED-BY", rows)
    elif not listing.failures:
        console.note("skystack has made no buckets.")
    for failure in listing.failures:
        console.error(failure)
    return int(bool(listing.failures))


@storage.command()
@click.argument("names", nargs=-1)
@click.option("-a", "--all", "everything", is_flag=True, help="Every bucket of yours that skystack has made.")
@options.long_verb
def delete(names: tuple[str, ...], everything: bool, **flags: Any) -> int:
    """Delete buckets, with all their files.

    NAMES are names, globs or URLs. Exits with 123 unless the cloud confirms that they are gone."""
    if bool(names) == everything:
        raise click.UsageError("Name the buckets, or give --all.")
    return run_or_queue("storage_delete", flags | {"names": list(names or ["*"])})
