"""The Guard: made before any node and deleted after all of them. No update replaces it."""

import json
import os
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache

from skystack.clouds import registry, volumes
from skystack.clouds.handler import Change, Handler, Properties
from skystack.clouds.machines import Machines
from skystack.clouds.model import ClusterRef
from skystack.clusters import bucket_records, client_stop, connect, health, index, leftovers, lookup, origins, watching
from skystack.clusters.record import ABSENT, UNFINISHED, UNVERIFIED, Status, how_to_consent
from skystack.clusters.verifier import Goal, verify
from skystack.compiler import replacement
from skystack.compiler.codec import decode, encode
from skystack.engine.stack import SETTLED_VARIABLE
from skystack.engine.state import State
from skystack.errors import CloudError, SkystackError
from skystack.node_setup import stack_job
from skystack.provider import head_start
from skystack.provider.deployment import serving_since, state_for_diff, state_now, stored_inputs
from skystack.storage import flush, rescue
from skystack.system.reporting import Reporter


class Guard(Handler):
    """Inputs: cluster, machines, price, consent, declared, hasAutostop, spec. Also `installers`, which is no output.

    Outputs: those, a rising revision, and the origins of the nodes that its last update was to replace or remove.
    """

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        machines = decode(Machines, inputs["machines"], "machines")
        if failure := volumes.preflight(machines, inputs["cluster"]["id"]):
            raise SkystackError(failure.cause, code=volumes.NOT_MOUNTED, is_final=failure.is_final)
        outputs, installers = _record_machines(inputs, revision=1), json.loads(inputs.get("installers", "null"))
        head_start.begin(ClusterRef.from_json(inputs["cluster"]), machines, installers)
        return f"{inputs['cluster']['id']}-guard", outputs

    def diff(self, state: Properties, inputs: Properties, reporter: Reporter) -> Change:
        cluster = ClusterRef.from_json(state["cluster"])
        if inputs["machines"] != state["machines"] or origins.LEAVING in state:
            check_consent(cluster, state, inputs, state_for_diff(cluster, reporter))
        changed = [key for key in ("cluster", "machines") if inputs[key] != state[key]]
        try:
            orphans, _ = _find_orphans(cluster, reporter, state_for_diff)
        except CloudError as error:
            reporter.warn(f"Could not look for machines that an interrupted update has left: {error}")
            return Change(changed)
        if orphans:
            reporter.warn(f"An interrupted update left {', '.join(sorted(orphans))}, which this one removes.")
            changed.append("orphans")
        return Change(changed)

    def update(self, resource_id: str, state: Properties, inputs: Properties, reporter: Reporter) -> Properties:
        cluster = ClusterRef.from_json(inputs["cluster"])
        read_state = cache(state_now)
        orphans, in_state = _find_orphans(cluster, reporter, read_state)
        if orphans:
            verify(cluster, Goal.ORPHANS_GONE, reporter, spare=in_state)
        stored, after = read_state(cluster, reporter), decode(Machines, inputs["machines"], "machines")
        nodes = origins.of_nodes(stored, state)
        before, leaving = nodes[0].machines, _leaving(nodes, after, stored)
        ids = stored.nodes_by_rank if stored else {}
        if leaving:
            here = cluster.at(before.placement)
            if inputs["declared"]:
                _end_job(here, reporter)
            if bucket_records.has_any(cluster):
                # The Runtime's delete, which saves cached bucket writes, does not run for the nodes that go.
                ranks = {one.rank for one in leaving}
                flush.save(here, reporter, spare=[node_id for rank, node_id in ids.items() if rank not in ranks])
        grows = (before.disk_size or 0) < (after.disk_size or 0)
        if grows and registry.load(cluster.cloud).traits.has_sized_disks and not inputs["consent"]:
            reporter.note("The disk grows now. Its file system follows at the next stop and start.")
        # `launch` asks for consent by itself, and never replaces a node in an update.
        notes = origins.notes(leaving) if inputs["declared"] else {}
        old_head = nodes[0] if nodes[0].instance in notes else None
        outputs = _record_machines(inputs, state["revision"] + 1, old_head, any(one.rank in ids for one in leaving))
        return outputs | ({origins.LEAVING: notes} if notes else {})

    def read(self, resource_id: str, state: Properties, reporter: Reporter) -> Properties:
        # Fails a refresh with another account's credentials.
        health.list_nodes(ClusterRef.from_json(state["cluster"]), [])
        return state

    def delete(self, resource_id: str, state: Properties, reporter: Reporter) -> None:
        cluster = ClusterRef.from_json(state["cluster"])
        index.update(cluster.id, is_settled=False, status=Status.INIT, reason=UNVERIFIED)
        connect.close_connections(cluster)
        # This run has had the stack's lock all that time, and has made no node.
        quiet_for = time.monotonic() - serving_since()
        verify(cluster, Goal.NODES_GONE, reporter, may_be_new=not os.environ.get(SETTLED_VARIABLE), quiet_for=quiet_for)
        client_stop.unwatch(cluster)
        for kind in client_stop.POWER_KIND, leftovers.KIND, rescue.KIND:
            watching.remove(kind, cluster)


def _record_machines(
    inputs: Properties, revision: int, old_head: origins.Origin | None = None, replaces: bool = False
) -> Properties:
    cluster = ClusterRef.from_json(inputs["cluster"])
    known = {"cluster": cluster, "machines": inputs["machines"], "price": inputs["price"]}
    if old_head:
        # The Runtime records the new machines, once they are there.
        machines = old_head.machines
        known = {"cluster": cluster.at(machines.placement), "machines": encode(machines), "price": old_head.price}
    index.update(cluster.id, **known, is_settled=False, status=Status.INIT, reason=UNFINISHED)
    if cluster.deadline or inputs.get("hasAutostop"):
        client_stop.watch_new_nodes(cluster, replaces=replaces)
    leftovers.watch(cluster.name)
    return stored_inputs(inputs) | {"revision": revision}


def _leaving(nodes: list[origins.Origin], after: Machines, stored: State | None) -> list[origins.Origin]:
    """Returns the nodes that an update to these machines replaces or removes."""
    finished = lookup.finished_machines(stored)

    def actual(machines: Machines) -> Machines:
        # A node that has been replaced since was made with its whole disk.
        may_be_smaller = finished and replacement.keeps_head(finished, machines)
        return replacement.with_actual_disk_size(machines, finished) if may_be_smaller else machines

    return [one for one in nodes if replace(one, machines=actual(one.machines)).is_lost_by(after)]


def check_consent(cluster: ClusterRef, guard: Properties, wanted: Properties, stored: State | None) -> None:
    """Raises SkystackError if the `machines` that are wanted lose a node, and the `consent` is not for that."""
    accepted, after = (decode(Machines, side["machines"], "machines") for side in (guard, wanted))
    nodes = origins.of_nodes(stored, guard)
    if not (leaving := _leaving(nodes, after, stored)):
        return
    # Consent to remove workers is none to replace a node.
    before = min((one.machines for one in leaving), key=lambda machines: replacement.keeps_head(machines, after))
    needed = replacement.consent_for(before, after)
    known = (replacement.consent_for(one, after) for one in (accepted, *(one.machines for one in leaving)))
    if wanted["consent"] in [encode(one) for one in known if one.workers_only == needed.workers_only]:
        return
    if _alive(cluster.at(before.placement)):
        losses = replacement.destructive_changes(replace(before, count=nodes[-1].rank + 1), after)
        raise replacement.consent_error(cluster.name, losses, how_to_consent(cluster, replacement.token_of(needed)))


def _end_job(cluster: ClusterRef, reporter: Reporter) -> None:
    """Ends the stack's job, which gives it time to save. A failure only warns, so a broken node is replaceable."""
    try:
        stack_job.end_jobs(cluster, reporter)
    except SkystackError as error:
        reporter.warn(f"If the stack's earlier job still runs, it ends with its nodes. {error}")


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
        raise CloudError(
            f"Pulumi's state has no record of {cluster.name}, whose machines exist. "
            "Set PULUMI_BACKEND_URL to the backend that this update uses."
        )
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
