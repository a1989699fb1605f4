"""`status`, and how a cluster is shown."""

import time

import click

import skystack
from skystack.cli import options
from skystack.cli.console import Console
from skystack.cli.display import age, show_json, show_table
from skystack.clusters.index import managed_job_of
from skystack.clusters.record import Record
from skystack.system import durations, home

MANAGED_JOBS_SHOWN = 5


def record_as_json(record: Record) -> dict[str, object]:
    return {
        "name": record.name,
        "id": record.cluster.id,
        "status": record.status,
        "reason": record.reason,
        "cloud": record.cluster.cloud,
        "infra": record.infra,
        "instance_type": record.machines.get("instance_type"),
        "accelerator": record.machines.get("accelerator"),
        "use_spot": record.machines.get("use_spot", False),
        "price": record.price,
        "config_hash": record.config_hash,
        "autodown": record.autodown,
        "managed_by": managed_job_of(record.name),
        "autostop": record.autostop
        and {
            "idle_minutes": float(record.autostop["idle_minutes"]),
            "down": record.autostop.get("down", False),
            "wait_for": record.autostop.get("wait_for", "jobs_and_ssh"),
        },
        "only_stops": record.only_stops,
        "owner": record.cluster.owner,
        "created_at": record.created_at,
        "deadline": record.cluster.deadline,
        "nodes": [node.to_json() for node in record.nodes],
    }


@click.command()
@options.clusters
@click.option("-r", "--refresh", is_flag=True, help="Ask the backend, the clouds and the nodes.")
@click.option("-v", "--verbose", is_flag=True, help="Add the config hash and the nodes.")
@click.option("--ip", is_flag=True, help="Print one cluster's address.")
@click.option("--endpoints", is_flag=True, help="Print the address of each port that one cluster opens.")
@click.option("--endpoint", type=click.IntRange(1, 65535), metavar="PORT", help="The same for one port.")
@click.option(
    "--show-managed-jobs/--no-show-managed-jobs",
    default=None,
    help="List the managed jobs in progress. By default, only if their controller is this machine.",
)
@options.always_on("-u", "--all-users")
@options.always_on("--show-services/--no-show-services")
@options.always_on("--show-pools/--no-show-pools")
@options.common
def status(
    clusters: tuple[str, ...],
    refresh: bool,
    verbose: bool,
    ip: bool,
    endpoints: bool,
    endpoint: int | None,
    show_managed_jobs: bool | None,
    as_json: bool,
) -> int:
    """CLUSTERS are names or globs. This never waits for a launch."""
    if ip or endpoints or endpoint:
        from skystack.cli.ssh import show_addresses

        return show_addresses(clusters, ip, endpoints, endpoint, as_json)
    with Console() as console:
        records = skystack.status(*clusters, refresh=refresh, reporter=console)
    if as_json:
        show_json([record_as_json(record) for record in records])
    elif records:
        rows = [
            [r.name, r.status, r.cluster.owner, r.infra, _machine(r), r.machines.get("accelerator")]
            + [age(r.created_at), endings_of(r)]
            + [r.config_hash, " ".join(node.id for node in r.nodes)] * verbose
            + [r.reason or managed_job_of(r.name) or "goes down when its jobs have ended" * r.autodown]
            for r in records
        ]
        show_table(f"NAME STATUS OWNER INFRA MACHINE GPUS CREATED ENDS {'HASH NODES' * verbose} REASON", rows)
    elif not clusters:
        console.note("There are no clusters.")
    if not as_json and not clusters and show_managed_jobs is not False:
        _show_managed_jobs(asks_controller=bool(show_managed_jobs))
    crowded = [record for record in records if record.extra_nodes and record.is_settled]
    for record in crowded:
        console.error(f"{record.name} has {record.reason}.")
    return int(bool(crowded))


def _show_managed_jobs(*, asks_controller: bool) -> None:
    """A controller on a cluster is asked only on request, since a visit takes time and keeps it from stopping."""
    # Most users have no managed jobs, and are spared the import.
    if not (asks_controller or any(home.location().glob("managed/jobs/*"))):
        return
    from skystack.cli.managed import show_jobs
    from skystack.managed import store, view

    with Console() as console:
        if asks_controller:
            jobs = skystack.jobs_queue(skip_finished=True, reporter=console)
        else:
            jobs = view.shown(store.open_jobs())
    if jobs:
        click.echo("\nManaged jobs in progress:")
        show_jobs(jobs[-MANAGED_JOBS_SHOWN:], verbose=False)
    if len(jobs) > MANAGED_JOBS_SHOWN:
        click.echo(f"And {len(jobs) - MANAGED_JOBS_SHOWN} more. `skystack jobs queue` lists them all.")


def _machine(record: Record) -> str | None:
    kind: str | None = record.machines.get("instance_type")
    if record.machines.get("count", 1) > 1:
        kind = f"{record.machines['count']}x {kind}"
    return f"{kind} (spot)" if record.machines.get("use_spot") else kind


def endings_of(record: Record) -> str | None:
    ways = []
    if autostop := record.autostop:
        idle = durations.exact(float(autostop["idle_minutes"]) * 60)
        destroys = autostop.get("down") and "autostop" not in record.only_stops
        ways.append(f"{'down' if destroys else 'stop'} after {idle} idle")
    if deadline := record.cluster.deadline:
        way = f"{'stop' if 'lifetime' in record.only_stops else 'down'} in {durations.rough(deadline - time.time())}"
        ways.append("expired" if record.cluster.is_expired else way)
    return ", ".join(ways) or None
