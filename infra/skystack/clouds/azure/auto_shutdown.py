"""Ends the bill of a cluster whose nodes have no role, as is so when a Contributor has made it.

Azure's auto-shutdown deallocates a VM every day at one time, busy or not, and needs no role assignment. It is set to
the end of the lifetime, or else to a day from now. A node that has been idle leaves a sign, and the next client that
looks at the cluster deallocates it, or moves the time on if there is no sign.

The node does not power off. That would bill in full, and Microsoft does not say that auto-shutdown deallocates a VM
whose guest is off.
"""

import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from skystack.clouds import cluster_tags
from skystack.clouds.azure import api, grants, on_node, permissions
from skystack.clouds.azure import tags as naming
from skystack.clouds.common.http import Json
from skystack.clouds.model import ClusterRef, Node, NodeState
from skystack.errors import CloudError, SkystackError
from skystack.remote.transport import Transport
from skystack.system import durations

PROVIDER = "Microsoft.DevTestLab"
SCHEDULES = f"/providers/{PROVIDER}/schedules"
# Azure takes no other name for a VM's schedule.
PREFIX = "shutdown-computevm-"
# Tells skystack's schedules from those that a user or a policy has set. Its value is the format's version.
TAG = cluster_tags.PREFIX + "shutdown"
# All in seconds.
DAY = 24 * 3600
# A time of day that has only just passed could still count as today's.
LONGEST = DAY - 5 * 60
# Azure leaves a change that comes within half an hour of a shutdown for the next day.
SHORTEST = 31 * 60
RENEWED_EVERY = 3600
REGISTRATION_TAKES = 600


def why_not(lifetime: int | None, allowed: permissions.Permissions) -> str | None:
    """Why auto-shutdown cannot stand in for a role."""
    if not allowed.allow(permissions.SCHEDULE):
        lack = "nor schedule their shutdown"
    elif lifetime and lifetime > DAY:
        lack = "and Azure's auto-shutdown cannot wait longer than a day. Choose a shorter ttl"
    else:
        return None
    command = permissions.admins_command(permissions.ROLE_ADMIN)
    return f"Nothing could end the nodes: you may not give them a role, {lack}. An admin can run {command}."


def prepare(cluster: ClusterRef) -> None:
    """Registers the service with the subscription. Raises CloudError if it cannot end this cluster."""
    if problem := why_not(cluster.deadline and cluster.deadline - cluster.created_at, permissions.of_caller()):
        raise CloudError(problem, is_final=True)
    path, region = f"/subscriptions/{cluster.account}/providers/{PROVIDER}", cluster.placements[-1].region
    provider = api.find(path) or {}
    kinds = (kind for kind in provider.get("resourceTypes", ()) if kind["resourceType"] == "schedules")
    regions = {name.replace(" ", "").lower() for kind in kinds for name in kind["locations"]}
    if regions and region not in regions:
        refusal = {"code": "LocationNotAvailableForResourceType", "message": f"{region} has no auto-shutdown."}
        raise api.AzureError("a schedule", refusal)
    if provider.get("registrationState") != "Registered":
        api.ask("POST", f"{path}/register")
    deadline = time.monotonic() + REGISTRATION_TAKES
    while (api.find(path) or {}).get("registrationState") != "Registered":
        if time.monotonic() > deadline:
            raise CloudError(f"Azure has not yet registered {PROVIDER}, which auto-shutdown needs. Try again.")
        time.sleep(2)


def due(deadline: int | None, now: float) -> int:
    """When the shutdown is to come, on a whole minute."""
    moment = min(max(deadline or now + LONGEST, now + SHORTEST), now + LONGEST)
    return int(moment + 59) // 60 * 60


def schedule(cluster: ClusterRef, vm_id: str) -> int:
    """Sets or moves a VM's shutdown. Returns its time."""
    moment = due(cluster.deadline, time.time())
    properties = {
        "status": "Enabled",
        "taskType": "ComputeVmShutdownTask",
        "dailyRecurrence": {"time": time.strftime("%H%M", time.gmtime(moment))},
        "timeZoneId": "UTC",
        "targetResourceId": vm_id,
    }
    # A policy that asks for tags asks for them here too.
    tags = {**(api.find(naming.group_id(cluster)) or {}).get("tags", {}), **cluster_tags.of(cluster), TAG: "1"}
    body = {"location": cluster.placements[-1].region, "tags": tags, "properties": properties}
    api.ask("PUT", _id(cluster, vm_id), absences=(), body=body)
    return moment


def is_scheduled(cluster: ClusterRef, vm_id: str) -> bool:
    """Whether the VM has a schedule of skystack's that the caller may see."""
    try:
        return _is_own(api.find(_id(cluster, vm_id)) or {})
    except api.AzureError as error:
        if not (error.is_final or error.code == "MissingSubscriptionRegistration"):
            raise
        return False


def cancel(cluster: ClusterRef, vm_id: str) -> None:
    if is_scheduled(cluster, vm_id):
        api.ask("DELETE", _id(cluster, vm_id))


def warning(cluster: ClusterRef, moment: int) -> str:
    text = f"The nodes of {cluster.name} cannot end themselves, since you may not give them a role. "
    text += f"Azure stops them at {durations.moment(moment)}, busy or not, and keeps their disks. "
    if not cluster.deadline:
        text += "Each `skystack status` moves that to a day later, or stops them if they have been idle. "
    return f"{text}For more, an admin can run {permissions.admins_command(permissions.ROLE_ADMIN)}."


def safeguard(cluster: ClusterRef, nodes: Sequence[Node]) -> bool:
    """Schedules the shutdowns that an interrupted launch has not come to. Returns whether the VMs have no role."""
    principal = nodes and grants.principal_of(cluster)
    if not principal or grants.assignments(naming.group_id(cluster), principal):
        return False
    for node in nodes:
        if not is_scheduled(cluster, node.id):
            schedule(cluster, node.id)
    return True


def tend(cluster: ClusterRef, nodes: Sequence[Node], reach: Callable[[Node], Transport]) -> list[str]:
    """Deallocates a cluster that is idle or over, and else puts its shutdown off. Returns the nodes that it stops."""
    billing = [node for node in nodes if node.state in (NodeState.RUNNING, NodeState.FAILED)]
    if not billing:
        return []
    listed = api.listing(naming.group_id(cluster) + SCHEDULES)
    schedules = {item["name"]: item["properties"] for item in listed if _is_own(item)}
    billing = [node for node in billing if _name(node.id) in schedules]
    head = nodes[0]
    is_due = cluster.is_expired or (head in billing and head.state is NodeState.RUNNING and _has_been_idle(head, reach))
    stopped = []
    for node in billing:
        if is_due or node.state is NodeState.FAILED:
            api.ask("POST", f"{node.id}/deallocate")
            stopped.append(node.id)
        elif not cluster.deadline and _time_left(schedules[_name(node.id)]) < LONGEST - RENEWED_EVERY:
            schedule(cluster, node.id)
    return stopped


def _has_been_idle(head: Node, reach: Callable[[Node], Transport]) -> bool:
    """Whether the head node has left its sign so recently that it still refuses new work."""
    program = "import os, sys, time; sys.exit(time.time() - os.stat(sys.argv[1]).st_mtime > float(sys.argv[2]))"
    arguments = ["-I", "-S", "-c", program, on_node.IDLE_SIGN, str(on_node.IDLE_SIGN_LASTS)]
    with (
        suppress(SkystackError, subprocess.TimeoutExpired),
        tempfile.TemporaryFile() as errors,
        reach(head).start_python(arguments, errors) as process,
    ):
        try:
            return process.wait(60) == 0
        finally:
            process.kill()
    return False


def _is_own(item: Json) -> bool:
    return TAG in (item.get("tags") or {})


def _time_left(properties: Json) -> float:
    hours, minutes = divmod(int(properties["dailyRecurrence"]["time"].replace(":", "")[:4]), 100)
    return (hours * 3600 + minutes * 60 - time.time()) % DAY


def _name(vm_id: str) -> str:
    return PREFIX + vm_id.rpartition("/")[2]


def _id(cluster: ClusterRef, vm_id: str) -> str:
    return f"{naming.group_id(cluster)}{SCHEDULES}/{_name(vm_id)}"
