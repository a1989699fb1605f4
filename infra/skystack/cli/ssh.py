"""`ssh`, and the addresses that `status` prints."""

import os
import signal

import click

import skystack
from skystack.cli import options
from skystack.cli.console import Console
from skystack.cli.display import show_json
from skystack.errors import InputError, SkystackError
from skystack.verbs.status import expand


@click.command(context_settings={"allow_interspersed_args": False})
@options.cluster
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@options.debug
def ssh(cluster: str, command: tuple[str, ...]) -> None:
    """As with ssh, the words of COMMAND are joined and given to the node's shell, and its exit code comes back."""
    words = command[1:] if command[:1] == ("--",) else command
    with Console() as console:
        program = skystack.ssh_command(cluster, " ".join(words) or None, reporter=console)
    # Python ignores it, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvp(program[0], program)


def show_addresses(clusters: tuple[str, ...], ip: bool, endpoints: bool, port: int | None, as_json: bool) -> int:
    if len(clusters) != 1 or ip + endpoints + bool(port) > 1:
        raise click.UsageError("Name one cluster, and give one of --ip, --endpoints and --endpoint.")
    with Console() as console:
        if len(names := expand(clusters, console)) != 1:
            raise InputError(f"{clusters[0]} must match one cluster, and matches {', '.join(names) or 'none'}.")
        (cluster,) = names
        found = skystack.ip(cluster, reporter=console) if ip else skystack.endpoints(cluster, reporter=console)
    if isinstance(found, dict) and port:
        if port not in found:
            raise SkystackError(f"{cluster} does not open port {port}. Add it to the task's ports, and launch again.")
        found = found[port]
    if as_json:
        show_json(found)
    elif isinstance(found, str):
        click.echo(found)
    elif found:
        click.echo("\n".join(f"{number}: {address}" for number, address in found.items()))
    else:
        console.note(f"{cluster} opens no ports.")
    return 0
