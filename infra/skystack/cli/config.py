"""`config check` and `config import`."""

from dataclasses import asdict

import click

import skystack
from skystack.cli import options
from skystack.cli.console import show_json
from skystack.system.templates import printable

config = click.Group("config")


@config.command()
@click.argument("files", nargs=-1, type=click.Path())
@options.common
def check(files: tuple[str, ...], as_json: bool) -> int:
    """Name every bad key of the config file and the project file, or of FILES.

    Exits with 2 if there is one."""
    results = skystack.config_check(*files)
    if as_json:
        show_json([{**asdict(result), "valid": result.valid} for result in results])
    else:
        lines = [line for result in results for line in result.problems or [f"{result.path}: valid"]]
        for line in lines or ["There is no config file and no project file, so the defaults hold."]:
            click.echo(printable(str(line), 1000))
    return 0 if all(result.valid for result in results) else 2


@config.command("import")
@click.argument("file", default="~/.sky/config.yaml", type=click.Path())
@click.option("--project", is_flag=True, help="Write the project file, which stacks read, and not your config file.")
@click.option("--overwrite", is_flag=True, help="Replace the values that differ. Otherwise yours stay.")
@click.option("--dryrun", is_flag=True, help="Write nothing.")
@options.common
def import_(file: str, as_json: bool, **flags: bool) -> None:
    """Convert SkyPilot's config file, and list what is left out.

    FILE is ~/.sky/config.yaml by default."""
    result = skystack.config_import(file, **flags)
    if as_json:
        show_json(asdict(result))
        return
    lead = "Would write" if flags["dryrun"] else "Wrote"
    click.echo(
        f"{lead} to {result.path}: {', '.join(result.imported)}" if result.imported else "Nothing new to import."
    )
    for problem in result.left_out:
        click.echo(printable(f"Left out: {problem}", 1000))
