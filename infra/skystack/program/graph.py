"""Claim <- KeyPair and the cloud's shared parts <- Guard <- nodes <- Runtime <- Job.

The whole graph is declared on every run. Leaving a resource out would tell Pulumi to delete it.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pulumi

from skystack.clouds import cluster_tags, registry
from skystack.clouds.features import Discovery
from skystack.clouds.graph import GraphInputs, PluginResource
from skystack.compiler.codec import encode
from skystack.engine.backend import Backend
from skystack.engine.stack import Stack
from skystack.program.settings import Settings
from skystack.system.reporting import SILENT


def _skystack_resource(
    kind: str, inputs: Mapping[str, Any], outputs: Sequence[str] = (), after: Sequence[pulumi.Resource] = ()
) -> PluginResource:
    options = pulumi.ResourceOptions(depends_on=after)
    return PluginResource(f"skystack:index:{kind}", kind.lower(), inputs, outputs, options)


def _names_in_state(stack: str) -> set[str]:
    state = Stack(stack, Backend.current(), SILENT).state()
    return {resource["urn"].rpartition("::")[2] for resource in state.resources} if state else set()


def declare(settings: Settings) -> None:
    spec, name = settings.spec, settings.name
    machines, is_declared = spec.machines, spec.source is not None
    identity = {"name": name, "cloud": machines.cloud, "region": machines.region or "", "zone": machines.zone or ""}
    provider = registry.load(machines.cloud)
    bounds = {
        "fixed": {field: str(machines.value(field) or "") for field in provider.traits.immutable},
        "ttl": machines.ttl or 0,
        "services": sorted(provider.feature(Discovery).services(machines)),
    }
    wishes = {"declared": is_declared, "intendedId": settings.intended_id, "revive": settings.revival}
    wishes["project"] = settings.project_id
    if buckets := spec.runtime.buckets:
        bounds["buckets"] = encode(buckets)
    claim = _skystack_resource("Claim", {**identity, **bounds, **wishes}, ["cluster", "clusterId", "account", "marks"])
    keys = _skystack_resource("KeyPair", {"clusterId": claim["clusterId"]}, ["publicKey", "privateKey"])

    minted = {
        key: claim["marks"][key]
        for key in (cluster_tags.ID, cluster_tags.OWNER, cluster_tags.CREATED, cluster_tags.DEADLINE)
    }
    inputs = GraphInputs(
        name=name,
        machines=machines,
        cluster_id=claim["clusterId"],
        tags={**minted, cluster_tags.NAME: name},
        account=claim["account"],
        public_key=keys["publicKey"],
        may_replace=bool(settings.consent and not settings.consent.workers_only),
        autostop=spec.autostop,
        existing=lambda: _names_in_state(name),
    )
    cloud = provider.graph(inputs)
    guarded = {"cluster": claim["cluster"], "machines": encode(machines)}
    consent = encode(settings.consent) or {}
    ground = [keys, *cloud.shared]
    if buckets:
        given = {**guarded, "runtime": encode(spec.runtime), "root": str(settings.root), "declared": is_declared}
        given["secrets"] = pulumi.Output.secret(json.dumps(settings.secrets, sort_keys=True))
        ground.append(_skystack_resource("Buckets", given, after=cloud.shared))
    terms = {"price": spec.price, "consent": consent, "declared": is_declared, "hasAutostop": bool(spec.autostop)}
    guard = _skystack_resource("Guard", guarded | terms, ["revision"], ground)
    node_ids = [node.id for node in cloud.nodes(guard)]

    deployment = {
        **guarded,
        "nodes": node_ids,
        "hashes": encode(spec.hashes),
        "runtime": encode(spec.runtime),
        "declared": is_declared,
        "setup": settings.setup.runs,
        "root": str(settings.root),
        "secrets": pulumi.Output.secret(json.dumps(settings.secrets, sort_keys=True)),
        "key": keys["privateKey"],
    }
    if spec.source:
        job_key = spec.job.key if spec.job else ""
        deployment |= {"task": spec.source.task, "workdir": encode(settings.workdir), "jobKey": job_key}
    wanted = {**deployment, "revision": guard["revision"], "autostop": encode(spec.autostop) or {}}
    wanted |= {"forceSetup": settings.setup.is_forced, "jobFollows": settings.setup.may_wait_on_node}
    if spec.forced_setups:
        wanted["forcedSetups"] = spec.forced_setups
    runtime = _skystack_resource("Runtime", wanted, after=cloud.fittings)
    # `launch` submits its job by itself.
    if is_declared and spec.job:
        job = _skystack_resource(
            "Job", {**deployment, "job": encode(spec.job), "wait": settings.wait}, ["jobId"], [runtime]
        )
        pulumi.export("jobId", job["jobId"])
    pulumi.export("clusterId", claim["clusterId"])
    pulumi.export("configHash", spec.hashes.config)
    pulumi.export("nodes", node_ids)
