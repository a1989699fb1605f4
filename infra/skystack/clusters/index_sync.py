"""Keeps the index in step with the backend. In a shared one, others make, change and destroy clusters too."""

import os

from skystack.clusters import index
from skystack.engine import locks
from skystack.errors import SkystackError
from skystack.system import home
from skystack.system.reporting import Reporter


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
    changed |= {record.name for record in known.values() if record.backend == backend.url} - stamps.keys() - seen.keys()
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
