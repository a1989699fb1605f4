"""The Guard: made before any node and deleted after all of them. No update replaces it."""

import time
from collections.abc import Callable, Collection

from skystack.clouds import registry
from skystack.clouds.handler import Change, Handler, Properties
from skystack.clouds.machines import Machines
from skystack.clouds.model import ClusterRef
from skystack.clusters import bucket_records, client_stop, connect, health, index, lookup
from skystack.clusters.record import ABSENT, UNFINISHED, UNVERIFIED, Status, how_to_consent
from skystack.clusters.verifier import Goal, verify
from skystack.compiler import replacement
from skystack.compiler.codec import decode, encode
from skystack.engine.state import State
from skystack.errors import CloudError, SkystackError
from skystack.node_setup import stack_job
from skystack.provider.deployment import state_for_diff, state_now
from skystack.storage import flush
from skystack.system.reporting import Reporter


class Guard(Handler):
    """Inputs: cluster, machines, price, consent, declared, hasAutostop, spec. Outputs: those, and a rising revision."""

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        return f"{inputs['cluster']['id']}-guard", _record_machines(inputs, revision=1)

    def diff(self, state: Properties, inputs: Properties, reporter: Reporter) -> Change:
        cluster = ClusterRef.from_json(state["cluster"])
        _check_consent(cluster, state, inputs, reporter)
        changed = [key for key in ("cluster", "machines") if inputs[key] != state[key]]
        try:
            orphans, _ = _find_orphans(cluster, reporter, state_for_diff)
        except CloudError as error:
            reporter.warn(f"Could not look for orphans: {error}")
            return Change(changed)
        if orphans:
            reporter.warn(f"An interrupted update left {', '.join(sorted(orphans))}, which this one removes.")
            changed.append("orphans")
        return Change(changed)

    def update(self, resource_id: str, state: Properties, inputs: Properties, reporter: Reporter) -> Properties:
        cluster = ClusterRef.from_json(inputs["cluster"])
        orphans, in_state = _find_orphans(cluster, reporter, state_now)
        if orphans:
            verify(cluster, Goal.ORPHANS_GONE, reporter, spare=in_state)
        before, after = (decode(Machines, side["machines"], "machines") for side in (state, inputs))
        if replacement.destructive_changes(before, after):
            if inputs["declared"]:
                _end_job(cluster, reporter)
            if bucket_records.has_any(cluster):
                _flush_leaving_nodes(cluster, before, after, reporter)
        grows = (before.disk_size or 0) < (after.disk_size or 0)
        if grows and registry.load(cluster.cloud).traits.has_sized_disks and not inputs["consent"]:
            reporter.note("The disk grows now. Its file system follows at the next stop and start.")
        return _record_machines(inputs, revision=state["revision"] + 1)

    def read(self, resource_id: str, state: Properties, reporter: Reporter) -> Properties:
        # Fails a refresh with another account's credentials.
        health.list_nodes(ClusterRef.from_json(state["cluster"]), [])
        return state

    def delete(self, resource_id: str, state: Properties, reporter: Reporter) -> None:
        cluster = ClusterRef.from_json(state["cluster"])
        index.update(cluster.id, is_settled=False, status=Status.INIT, reason=UNVERIFIED)
        connect.close_connections(cluster)
        verify(cluster, Goal.NODES_GONE, reporter)
        client_stop.unwatch(cluster)


def _record_machines(inputs: Properties, revision: int) -> Properties:
    cluster = ClusterRef.from_json(inputs["cluster"])
    unsettled = {"is_settled": False, "status": Status.INIT, "reason": UNFINISHED}
    index.update(cluster.id, cluster=cluster, machines=inputs["machines"], price=inputs["price"], **unsettled)
    if cluster.deadline or inputs.get("hasAutostop"):
        client_stop.watch_new_nodes(cluster)
    return inputs | {"revision": revision}


def _check_consent(cluster: ClusterRef, state: Properties, inputs: Properties, reporter: Reporter) -> None:
    before, after = (decode(Machines, side["machines"], "machines") for side in (state, inputs))
    losses, needed = replacement.destructive_changes(before, after), replacement.consent_for(before, after)
    if not losses or inputs["consent"] == encode(needed):
        return
    finished = lookup.finished_machines(state_for_diff(cluster, reporter))
    if not replacement.destructive_changes(replacement.with_actual_disk_size(before, finished), after):
        return
    if any(node.state not in ABSENT for node in health.list_nodes(cluster, [])):
        raise replacement.consent_error(cluster.name, losses, how_to_consent(cluster, replacement.token_of(needed)))


def _end_job(cluster: ClusterRef, reporter: Reporter) -> None:
    """Ends the stack's job, which gives it time to save. A failure only warns, so a broken node is replaceable."""
    try:
        stack_job.end_jobs(cluster, reporter)
    except SkystackError as error:
        reporter.warn(f"If the stack's earlier job still runs, it ends with its nodes. {error}")


def _flush_leaving_nodes(cluster: ClusterRef, before: Machines, after: Machines, reporter: Reporter) -> None:
    """Saves the cached bucket writes of the nodes that will go. The Runtime's delete does not run for them."""
    stored = state_now(cluster, reporter) if replacement.keeps_head(before, after) else None
    flush.save(cluster, reporter, spare=stored.node_ids[: after.count] if stored else [])


def _alive(cluster: ClusterRef) -> set[str]:
    return {node.id for node in health.list_nodes(cluster, []) if node.state not in ABSENT}


def _find_orphans(
    cluster: ClusterRef, reporter: Reporter, read_state: Callable[[ClusterRef, Reporter], State | None]
) -> tuple[set[str], Collection[str]]:
    """Returns the nodes that have the cluster's id but are not in Pulumi's state, and the ids that are in it."""
    if not (alive := _alive(cluster)):
        return set(), ()
    state = read_state(cluster, reporter)
    if state is None or state.cluster is None or state.cluster.id != cluster.id:
        raise CloudError(f"the state of {cluster.name} could not be found from inside the update.")
    if state.was_interrupted and (delay := registry.load(cluster.cloud).traits.visibility_delay):
        # The cloud may list the interrupted update's node late, and nothing else would reveal it.
        time.sleep(delay)
        alive = _alive(cluster)
    orphans = alive - state.ids
    if used := orphans & set(state.outputs("Runtime").get("nodes", ())):
        raise SkystackError(
            f"Node {', '.join(sorted(used))} has been in use and is no longer in the state of {cluster.name}. "
            "Going on would duplicate it. Restore the state, or destroy the cluster."
        )
    return orphans, state.ids
