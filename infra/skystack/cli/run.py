"""`run`."""

from dataclasses import asdict
from typing import Any

import click

import skystack
from skystack.cli import options, task_options
from skystack.cli.console import Console
from skystack.cli.display import show_json
from skystack.cli.launch import entrypoint, what_to_run


def _downloads(context: click.Context, _: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in given:
        remote, _colon, local = text.partition(":")
        if not remote or not local:
            raise click.BadParameter(f"expected REMOTE:LOCAL, such as results:./results, found {text!r}.")
        if pairs.setdefault(remote, local) != local:
            raise click.BadParameter(f"{remote} is named twice.")
    return pairs


@click.command()
@entrypoint
@click.option("-c", "--cluster", help="Give a name, so that another machine can run `down` on it.")
@task_options.ttl
@click.option(
    "--download",
    "downloads",
    multiple=True,
    callback=_downloads,
    metavar="REMOTE:LOCAL",
    help="Fetch a file, folder or glob at the end, after a failure too. REMOTE starts in the workdir. Repeatable.",
)
@task_options.overrides
@task_options.secrets
@options.retry_until_up
@click.option("-y", "--yes", is_flag=True, expose_value=False, hidden=True)
@options.common
@options.background
def run(
    entrypoint: tuple[str, ...],
    cluster: str | None,
    downloads: dict[str, str],
    retry_until_up: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    """It asks nothing, and the lifetime is 6h unless one is given. Exits with the job's code, or with 123 if the
    teardown is not verified, 124 at the lifetime, and 125 if the cluster could not be made ready or was lost."""
    if not entrypoint:
        raise click.UsageError("Give a task file or a command.")
    arguments = what_to_run(entrypoint) | task_options.collect(flags)
    with Console(yes=True, as_json=as_json) as console:
        result = skystack.run(
            cluster=cluster, downloads=downloads, retry_until_up=retry_until_up, reporter=console, **arguments
        )
        if (job := result.job) and result.outcome == "finished":
            code = f" (exit code {job.exit_code})" if job.status == "FAILED" else ""
            (console.error if job.outcome else console.note)(f"The job {job.status}{code}.")
        if result.outcome == "interrupted":
            console.note("Interrupted.")
        for problem in filter(None, [result.error, *result.download_errors, result.teardown_error]):
            console.error(problem)
    if as_json:
        show_json({**asdict(result), "exit_code": result.exit_code})
    return result.exit_code
