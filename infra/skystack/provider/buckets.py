"""Buckets: makes and fills a task's buckets before any node bills, and gives and takes the nodes' rights.

It owns no bucket, and its delete removes none. The Claim's verifier removes those that carry the cluster's id.
"""

import json

from skystack.clouds.handler import Change, Handler, Properties
from skystack.clouds.machines import Machines
from skystack.clouds.model import ClusterRef
from skystack.compiler.codec import decode
from skystack.compiler.spec import RuntimeSpec
from skystack.errors import CloudError
from skystack.node_setup import buckets, stack_job
from skystack.node_setup.payload import Payload
from skystack.provider.deployment import project_of, stored_inputs
from skystack.storage import flush
from skystack.system.reporting import Reporter


class Buckets(Handler):
    """Inputs: cluster, machines, runtime, root, secrets and declared."""

    def diff(self, state: Properties, inputs: Properties, reporter: Reporter) -> Change:
        changed = [key for key in ("cluster", "machines") if inputs.get(key) != state[key]]
        if _runtime(inputs).buckets != _runtime(state).buckets:
            changed.append("runtime")
        return Change(changed)

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        return f"{inputs['cluster']['id']}-buckets", _prepare(inputs, reporter)

    def update(self, resource_id: str, state: Properties, inputs: Properties, reporter: Reporter) -> Properties:
        before, after = (buckets.keys(_runtime(side).buckets) for side in (state, inputs))
        # A mount that goes must save its writes while it still has the right to.
        if not set(before) <= set(after):
            cluster = ClusterRef.from_json(inputs["cluster"])
            if inputs["declared"]:
                stack_job.end_jobs(cluster, reporter)
            flush.on_each_agent(cluster, reporter, lambda agent: agent.release_buckets(after))
        return _prepare(inputs, reporter)

    def delete(self, resource_id: str, state: Properties, reporter: Reporter) -> None:
        try:
            buckets.grant(ClusterRef.from_json(state["cluster"]), [], reporter)
        except CloudError as error:
            reporter.warn(f"The nodes' identity keeps its rights to their buckets for as long as it exists. {error}")


def _runtime(properties: Properties) -> RuntimeSpec:
    return decode(RuntimeSpec, properties["runtime"], "runtime")


def _prepare(inputs: Properties, reporter: Reporter) -> Properties:
    cluster, machines = ClusterRef.from_json(inputs["cluster"]), decode(Machines, inputs["machines"], "machines")
    payload = Payload(project_of(inputs), _runtime(inputs), json.loads(inputs["secrets"]))
    buckets.Buckets(cluster, machines, payload, reporter).prepare()
    return stored_inputs(inputs)
