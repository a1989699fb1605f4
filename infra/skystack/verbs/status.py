"""`status`. Its usual path reads the index and nothing heavy."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase

from skystack.clouds import registry
from skystack.clusters import client_stop, health, index, replica_records, unsaved
from skystack.clusters.record import UNWATCHED, Record, Status, how_to_remove
from skystack.engine import locks
from skystack.errors import SkystackError, require_texts
from skystack.supervisor import controller
from skystack.system import durations, home
from skystack.system.reporting import SILENT, Reporter

# Seconds, for a cluster that can stop or go at any moment.
MAX_RECORD_AGE = 2
# Seconds between two questions about one cluster, or to the backend, for all callers of a process that watch.
WATCH_INTERVAL = 60
# Clusters whose nodes or stacks are asked at the same time.
MAX_THREADS = 16
managed_by = home.routed(index.managed_job_of)

_watched_at: dict[str, float] = {}


def status(*clusters: str, refresh: bool = False, reporter: Reporter = SILENT) -> list[Record]:
    """Lists the clusters that match these names or globs, or all. With `refresh`, the backend and clouds are asked."""
    require_texts(clusters)
    if refresh or _may_ask("the backend", reporter):
        sync_index(reporter, thorough=refresh)
    look_after_background(reporter)
    records = [r for r in index.records() if not clusters or any(fnmatchcase(r.name, c) for c in clusters)]
    for name in clusters:
        if not is_glob(name) and all(record.name != name for record in records):
            from skystack.clusters import lookup

            if found := lookup.find(name, reporter):
                records.append(found)
            else:
                reporter.warn(f"There is no cluster {name}.")
    current = {record.name: _without_asking(record, refresh, reporter) for record in records}
    due = [record for record in records if current[record.name] is None]
    listings = health.list_nodes_of_many(due)

    def renew(record: Record) -> None:
        current[record.name] = _renewed(record, listings[record.cluster.id], refresh, reporter)

    if refresh and len(due) > 1:
        from skystack.system.parallel import in_parallel

        in_parallel(renew, due, MAX_THREADS)
    else:
        for record in due:
            renew(record)
    kept = (_unless_over(record, reporter) for record in current.values() if record)
    return [_with_reminder(record) for record in kept if record]


def look_after_background(reporter: Reporter) -> None:
    """Starts the supervisor again if it has work, as after a reboot, and tells of downloads that have failed."""
    if controller.any_seems_busy():
        from skystack.supervisor import startup

        try:
            startup.ensure_started()
        except SkystackError as error:
            reporter.warn(str(error))
    if (home.location() / "downloads").exists() and not reporter.is_watching:
        from skystack.clusters import download_notices

        for notice in download_notices.take():
            reporter.warn(notice)


@home.routed
def controls(pattern: str) -> bool:
    """Whether this home's own controller has a job, or a set of replicas, whose folder matches."""
    return any(home.location().glob(f"managed/jobs/{pattern}"))


def _with_reminder(record: Record) -> Record:
    if record.status is Status.UP and not record.reason and unsaved.has_failed_download(record.cluster.id):
        return replace(record, reason=f"a download has failed; `skystack start {record.name}` tries again")
    if record.reason or record.status is not Status.STOPPED:
        return record
    if unsaved.due_downloads(record.cluster.id):
        return replace(record, reason=f"it has files to download; `skystack start {record.name}` fetches them")
    if unsaved.may_have_writes(record.cluster, destroys_itself=unsaved.destroys_itself(record)):
        return replace(record, reason=f"its buckets may lack its writes; `skystack start {record.name}` uploads them")
    if not {"autostop", UNWATCHED} & {*record.only_stops}:
        return record
    return replace(record, reason=f"it cannot destroy itself; its disks bill until {how_to_remove(record.cluster)}")


def _unless_over(record: Record, reporter: Reporter) -> Record | None:
    """Cleans up a cluster that has ended by itself, and returns what is left of it."""
    if not (ending := record.ending) or locks.holder_of(record.name):
        return record
    # Its controller tells a preemption from the end of its idle time, and removes it.
    if index.managed_job_of(record.name):
        return record
    if record.cluster.program:
        return replace(record, reason=f"{ending}; delete it from its program, or run `pulumi destroy`")
    # A teardown that has failed once is left to `down`, so that every `status` is not slow.
    if record.is_over and not record.is_stuck:
        from skystack.provisioning.teardown import clean_up_ended

        return clean_up_ended(record, reporter)
    return replace(record, reason=f"{ending}; `skystack down {record.name}` or `skystack sweep` removes what is left")


def is_glob(pattern: str) -> bool:
    return any(mark in pattern for mark in "*?[")


@home.routed
def expand(patterns: Sequence[str], reporter: Reporter, *, owner: str | None = None) -> list[str]:
    """Replaces each glob with the names of the clusters that match it: all, or one owner's."""
    if any(map(is_glob, patterns)):
        sync_index(reporter, thorough=False)
    known = [record.name for record in index.records() if owner in (None, record.cluster.owner)]
    matches = ([n for n in known if fnmatchcase(n, p)] if is_glob(p) else [p] for p in patterns)
    return list(dict.fromkeys(name for names in matches for name in names))


def _without_asking(record: Record, refresh: bool, reporter: Reporter) -> Record | None:
    """Returns the record if it can be shown without asking the cloud."""
    if holder := locks.holder_of(record.name):
        if record.status is not Status.INIT:
            return record
        reason = f"{holder} is working on it"
        with suppress(SkystackError):
            if refresh and not record.is_settled and registry.load(record.cluster.cloud).traits.has_queue:
                reason += health.why_pending(health.list_nodes(record.cluster, []))
        return replace(record, reason=reason)
    if not registry.has(record.cluster.cloud):
        return replace(record, status=Status.INIT, reason=f"the cloud {record.cluster.cloud} is not installed")
    try:
        is_due = registry.load(record.cluster.cloud).traits.is_free_to_observe or refresh
    except SkystackError as error:
        return replace(record, status=Status.INIT, reason=str(error))
    return None if is_due or (_is_stale(record) and _may_ask(record.cluster.id, reporter)) else record


def _may_ask(subject: str, reporter: Reporter) -> bool:
    """Whether it is time to ask about something again. A question that fails counts too."""
    if reporter.is_watching:
        if time.time() - _watched_at.get(subject, 0) < WATCH_INTERVAL:
            return False
        _watched_at[subject] = time.time()
    return True


def _is_stale(record: Record) -> bool:
    may_change = record.machines.get("use_spot") or record.autostop or record.cluster.is_expired
    may_change = may_change or client_stop.may_lack_shutdown(record)
    return bool(may_change) and time.time() - record.checked_at > MAX_RECORD_AGE


def _renewed(record: Record, seen: health.NodeListing, refresh: bool, reporter: Reporter) -> Record | None:
    now = _reconciled(record, seen, reporter) if refresh else health.refreshed(record, seen, thorough=False)
    if now and (refresh or _is_stale(record) or replace(now, checked_at=record.checked_at) != record):
        index.put_if_unchanged(record, now)
        # A node that was stopped from inside, or in the cloud's console, cannot end itself at its deadline.
        if now.status is Status.STOPPED and (now.cluster.is_expired or record.status is not Status.STOPPED):
            from skystack.clusters import leftovers

            leftovers.watch(now.name)
    return now


def _reconciled(record: Record, seen: health.NodeListing, reporter: Reporter) -> Record | None:
    from skystack.clusters import lookup
    from skystack.engine.backend import Backend

    # Whatever changes skystack's own backend also keeps this index.
    now = health.refreshed(record, seen, thorough=True) if Backend(record.backend).is_own else None
    if now and now.has_nodes:
        return now
    try:
        return lookup.reconciled(record, reporter, seen)
    except SkystackError as error:
        reporter.warn(str(error))
        return now or health.refreshed(record, seen, thorough=True)


def record_as_json(record: Record) -> dict[str, object]:
    """Returns a cluster as `--json` shows it."""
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
        "managed_by": managed_by(record.name),
        "program": record.cluster.program or None,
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


def describe_machine(record: Record) -> str | None:
    kind: str | None = record.machines.get("instance_type")
    if record.machines.get("count", 1) > 1:
        kind = f"{record.machines['count']}x {kind}"
    return f"{kind} (spot)" if record.machines.get("use_spot") else kind


def describe_endings(record: Record) -> str | None:
    """Says how the cluster will end by itself, as in "stop after 5m idle, down in 2h"."""
    ways = []
    # That of a service's controller only starts it again after a reboot.
    if (autostop := record.autostop) and not replica_records.is_controller(record.cluster):
        idle = durations.exact(float(autostop["idle_minutes"]) * 60)
        destroys = autostop.get("down") and "autostop" not in record.only_stops
        ways.append(f"{'down' if destroys else 'stop'} after {idle} idle")
    if deadline := record.cluster.deadline:
        way = f"{'stop' if 'lifetime' in record.only_stops else 'down'} in {durations.rough(deadline - time.time())}"
        ways.append("expired" if record.cluster.is_expired else way)
    return ", ".join(ways) or None


def sync_index(reporter: Reporter, *, thorough: bool) -> None:
    """Reads the stacks that have changed since the last sync. If `thorough`, also those that held no cluster."""
    own, latest = f"file://{home.location() / 'state'}", index.latest_backend()
    # Whatever changes skystack's own backend also keeps this index.
    if not thorough and latest == own and os.environ.get("PULUMI_BACKEND_URL", own) == own:
        return
    try:
        _sync(reporter, thorough)
    except (SkystackError, OSError) as error:
        reporter.warn(f"Clusters may be missing from this list. {error}")


def _sync(reporter: Reporter, thorough: bool) -> None:
    from skystack.engine import backend_files
    from skystack.engine.backend import Backend

    backend = Backend.current()
    if store := backend_files.for_backend(backend):
        stamps = backend_files.stack_versions(store)
    else:
        from skystack.clusters import lookup
        from skystack.engine.stack import list_stacks

        stamps, elsewhere = list_stacks(backend, reporter)
        for indexed in index.records():
            lookup.add_organization(indexed, reporter)
        _mention_other_organizations(elsewhere, reporter)
    seen, known = index.stack_versions(backend.url), {record.name: record for record in index.records()}
    changed = {name for name in {*stamps, *seen} if stamps.get(name) != seen.get(name)}
    own_stacks = {
        name for name, record in known.items() if record.backend == backend.url and not record.cluster.program
    }
    changed |= own_stacks - stamps.keys() - seen.keys()
    for name in sorted(changed | (stamps.keys() - known.keys() if thorough else set())):
        record = known.get(name)
        if record and (thorough or backend.is_own or record.backend != backend.url):
            continue
        from skystack.clusters import lookup

        try:
            if locks.holder_of(name):
                stamps[name] = ""
            elif record is None:
                lookup.discover(name, reporter)
            elif now := lookup.reconciled(record, reporter):
                index.put_if_unchanged(record, now)
        except SkystackError as error:
            reporter.warn(f"{name} may be missing from this list, or out of date. {error}")
            stamps[name] = ""
    if stamps != seen or index.latest_backend() != backend.url:
        index.save_stack_versions(backend.url, stamps)


def _mention_other_organizations(stacks: list[str], reporter: Reporter) -> None:
    """Tells the user of stacks, given as ORG/NAME, that their default organisation hides."""
    known = {f"{record.backend.rpartition('#')[2]}/{record.name}" for record in index.records()}
    if others := sorted({stack.partition("/")[0] for stack in set(stacks) - known}):
        reporter.note(
            f"Other Pulumi organisations have stacks that are not listed: {', '.join(others)}. "
            f"To work in one, run `pulumi org set-default {others[0]}`."
        )
