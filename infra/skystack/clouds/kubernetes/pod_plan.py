"""The `skystack:kubernetes:Site` resource, which holds a pod's plan. A new plan's new name replaces the pod."""

import json
import time
from dataclasses import replace

from skystack.clouds.handler import Change, Handler, Properties
from skystack.clouds.kubernetes import (
    contexts,
    errors,
    hosts,
    manifests,
    pod_config,
    pods,
    preflight,
    scheduling,
    settings,
)
from skystack.clouds.kubernetes.api import Api, Json
from skystack.clouds.machines import Machines
from skystack.system.reporting import Reporter

AUTOPILOT_ANNOTATION = "autopilot.gke.io/resource-adjustment"
# The most that GKE Autopilot allows every pod. Unasked it gives 1 GiB, which installing PyTorch exceeds.
AUTOPILOT_DISK = "10Gi"


class PodPlanHandler(Handler):
    """Inputs: cluster, rank, account, machines, deadline, and `identity`, whose change alone counts.

    Outputs: those, and the PodPlan as `siting`.
    """

    def diff(self, state: Properties, inputs: Properties, reporter: Reporter) -> Change:
        return Change(["identity"] if inputs["identity"] != state["identity"] else [])

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        api, machines = _connect(inputs)
        name = manifests.pod_name(inputs["cluster"], int(inputs["rank"]))
        seconds_left = max(int(inputs["deadline"] - time.time()) + 1, 1) if inputs["deadline"] else 0
        plan = scheduling.plan_pod(api, hosts.list_hosts(api), machines, name, seconds_left)
        # Only `launch` has a preflight. A pod that is to be replaced still runs here, and fills its share of a quota.
        admitted = preflight.dry_run_pod(api, machines, plan, f"{errors.MALFORMED}|{errors.POLICY}")
        if admitted and (limit := _imposed_disk_limit(machines, admitted)):
            if AUTOPILOT_ANNOTATION in admitted["metadata"].get("annotations", ()):
                limit = AUTOPILOT_DISK
                plan = replace(plan, requests={**plan.requests, "ephemeral-storage": limit})
            if not inputs["rank"]:
                reporter.warn(
                    f"{machines.region} ends a pod that writes more than {limit} of files. "
                    "Keep larger data on one of the task's `volumes`."
                )
        # The stack may have been compiled where the hosts could not be seen, or long ago.
        if machines.network_tier and not plan.fabric and not inputs["rank"]:
            reporter.warn("network_tier: best: the pods are made without RDMA or EFA.")
        stored = {key: value for key, value in vars(plan).items() if value or key not in ("fabric", "requests")}
        return f"{inputs['cluster']}-site", inputs | {"siting": json.dumps(stored)}

    def update(self, resource_id: str, state: Properties, inputs: Properties, reporter: Reporter) -> Properties:
        return self.create(inputs, reporter)[1]

    def read(self, resource_id: str, state: Properties, reporter: Reporter) -> Properties | None:
        """Drops the plan of a pod that has ended. The pod's object stays, so a refresh would not replace it."""
        api, machines = _connect(state)
        return None if pods.is_lost(api, f"{machines.zone}/{json.loads(state['siting'])['name']}") else state


def _connect(properties: Properties) -> tuple[Api, Machines]:
    machines = Machines(**json.loads(properties["machines"]))
    api = Api(machines.region)
    contexts.require_account(api, machines.zone, properties["account"], properties["cluster"])
    return api, machines


def _imposed_disk_limit(machines: Machines, admitted: Json) -> str | None:
    """Returns the limit on its files that Kubernetes has given to a pod whose task sets none."""
    if machines.disk_size or "ephemeral-storage" in json.dumps(settings.layers(machines, "pod_config")):
        return None
    main = next(container for container in admitted["spec"]["containers"] if container["name"] == pod_config.MAIN)
    limit: str | None = main.get("resources", {}).get("limits", {}).get("ephemeral-storage")
    return limit
