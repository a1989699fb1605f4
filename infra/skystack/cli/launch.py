"""`launch` and `exec`."""

import os
import re
import shutil
from dataclasses import asdict
from typing import Any

import click

import skystack
from skystack.cli import options, task_options
from skystack.cli.console import Console
from skystack.cli.display import show_json
from skystack.cli.prices import show_offers
from skystack.errors import InputError
from skystack.task import input_files

entrypoint = click.argument("entrypoint", nargs=-1, type=click.Path(readable=False))
detach = click.option("-d/-no-d", "--detach-run", "detach", help="Return once the job is queued.")
priority = click.option("--priority", help="A number from -1000 to 1000, a priority class, or none.")


def with_priority(flags: dict[str, Any]) -> dict[str, Any]:
    """As in SkyPilot, `--priority` gives the task's priority or its priority_class, and clears the other."""
    if (text := flags["priority"]) is None:
        return flags
    field = "priority" if re.fullmatch(r"[-+]?\d+", text.strip()) else "priority_class"
    return flags | {"priority": "none", "priority_class": "none", field: text}


def what_to_run(words: tuple[str, ...], *, may_make_cluster: bool = True) -> dict[str, Any]:
    """Where a wrong guess would make a cluster, what may be a missing task file is refused."""
    text = " ".join(words)
    is_yaml = text.lower().endswith((".yaml", ".yml"))
    if os.path.exists(text) and not os.path.isdir(text):
        is_task = is_yaml or not os.access(text, os.X_OK)
    else:
        is_task = is_yaml and (len(text.split()) == 1 or _is_spaced_folder(os.path.dirname(text)))
    if is_task or input_files.is_in_snapshot(text):
        return {"task": text}
    if may_make_cluster and is_yaml and len(words) == 1 and _is_spaced_name(text):
        raise InputError(f"{text}: there is no such task file. If this is a command, leave out the quotes.")
    return {"command": text or None}


def _is_spaced_name(text: str) -> bool:
    """Nothing marks it as a command: no flag, path or shell syntax, no program first and no file last."""
    words = text.split()
    is_plain = all(re.fullmatch(r"[\w(][\w.()-]*", word) for word in words)
    return is_plain and not shutil.which(words[0]) and not os.path.exists(words[-1])


def _is_spaced_folder(path: str) -> bool:
    """Then the words are the path of a missing file, which `./train.sh a.yaml` is not."""
    return " " in path and os.path.isdir(path)


def _conclude(result: "skystack.Launched", console: Console, as_json: bool) -> int:
    job = result.job
    if job and not result.is_detached:
        code = f" (exit code {job.exit_code})" if job.status == "FAILED" else ""
        (console.error if job.outcome else console.note)(f"Job {job.id} {job.status}{code}.")
    if as_json:
        show_json(
            {
                "cluster": result.cluster,
                "config_hash": result.config_hash,
                "provisioned": result.provisioned,
                "job": job and asdict(job),
            }
        )
    return result.exit_code


@click.command()
@entrypoint
@click.option("-c", "--cluster", shell_complete=options.cluster_names, help="A new name is made up if not given.")
@task_options.overrides
@task_options.ttl
@priority
@task_options.secrets
@detach
@click.option("--dryrun", is_flag=True, help="Make the launch's checks, show the offers, and change nothing.")
@click.option("--no-setup", is_flag=True, help="Sync the files and skip setup.")
@click.option("--force-setup", is_flag=True, help="Run setup even if nothing that it depends on has changed.")
@options.idleness("--idle-minutes-to-autostop")
@click.option("--down", is_flag=True, help="Destroy the cluster when its jobs have ended, or with -i when idle.")
@click.option("--replace", is_flag=True, help="Allow a change that replaces nodes and loses their disks.")
@click.option(
    "--clone-disk-from",
    "--clone",
    metavar="CLUSTER",
    shell_complete=options.cluster_names,
    help="Start a new cluster from a copy of this stopped one's disk.",
)
@click.option("--fast", is_flag=True, expose_value=False, help="Skip what is unchanged. Always on.")
@options.always_on("--resize")
@options.retry_until_up
@options.yes
@options.common
@options.background
def launch(
    entrypoint: tuple[str, ...],
    cluster: str | None,
    detach: bool,
    dryrun: bool,
    no_setup: bool,
    force_setup: bool,
    idle_minutes: float | None,
    wait_for: str | None,
    down: bool,
    replace: bool,
    clone_disk_from: str | None,
    retry_until_up: bool,
    yes: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    """ENTRYPOINT is a task file or a command. An unchanged cluster skips provisioning and setup."""
    arguments = what_to_run(entrypoint) | task_options.collect(with_priority(flags))
    arguments |= {"cluster": cluster, "clone_disk_from": clone_disk_from, "replace": replace}
    with Console(yes=yes, as_json=as_json) as console:
        if not dryrun:
            result = skystack.launch(
                setup=not no_setup,
                force_setup=force_setup,
                detach=detach,
                down=down,
                idle_minutes=idle_minutes,
                wait_for=wait_for,
                retry_until_up=retry_until_up,
                reporter=console,
                **arguments,
            )
            return _conclude(result, console, as_json)
        offers = skystack.offers(
            setup=not no_setup,
            force_setup=force_setup,
            idle_minutes=idle_minutes,
            down=down,
            wait_for=wait_for,
            reporter=console,
            **arguments,
        )
    show_offers(offers, as_json)
    return 0


@click.command()
@click.argument("cluster", required=False, shell_complete=options.cluster_names)
@entrypoint
@click.option("-c", "--cluster", "named", shell_complete=options.cluster_names, help="In place of CLUSTER.")
@task_options.overrides
@task_options.secrets
@detach
@options.yes
@options.common
@options.background
def exec(
    cluster: str | None,
    entrypoint: tuple[str, ...],
    named: str | None,
    detach: bool,
    yes: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    """ENTRYPOINT is a task file or a command. The workdir is synced; setup and file_mounts are left alone."""
    if named and cluster:
        entrypoint = (cluster, *entrypoint)
    if not (name := named or cluster) or not entrypoint:
        raise click.UsageError("Give a cluster, and a task file or a command.")
    arguments = what_to_run(entrypoint, may_make_cluster=False) | task_options.collect(flags)
    with Console(yes=yes, as_json=as_json) as console:
        return _conclude(skystack.exec(name, detach=detach, reporter=console, **arguments), console, as_json)
