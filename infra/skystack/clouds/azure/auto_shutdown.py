"""Ends the bill of a cluster whose nodes have no role, as is so when a Contributor has made it.

Azure's auto-shutdown deallocates a VM every day at one time, busy or not, and needs no role assignment. It is set to
the end of the lifetime, or else to a day from now. The client keeps it there while the node is busy, and just past
the idle time while it is not. A node that has been idle for long enough leaves a sign, and the client ends it.
See clusters/client_stop.py.

The node does not power off. That would bill in full, and Microsoft does not say that auto-shutdown deallocates a VM
whose guest is off.
"""

import math
import time
from collections.abc import Sequence

from skystack.clouds import cluster_tags
from skystack.clouds.azure import api, permissions, roles, tags
from skystack.clouds.common.http import Json
from skystack.clouds.features import ClientStop
from skystack.clouds.model import ClusterRef, Node, NodeState
from skystack.errors import CloudError, SkystackError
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
RENEWED_EVERY = 15 * 60
# Past the idle time. A job that comes at the last moment must find a shutdown that can still be moved.
IDLE_MARGIN = 3600
REGISTRATION_TAKES = 600


def why_not(lifetime: int | None, allowed: permissions.Permissions) -> str | None:
    """Returns why auto-shutdown cannot stand in for a role, if so."""
    if not allowed.allow(*permissions.SCHEDULE):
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


def due(deadline: int | None, now: float, idle_time: float = DAY) -> int:
    """Returns when the shutdown is to come, on a whole minute. `idle_time` is for a node that is idle now."""
    latest = now + min(idle_time + IDLE_MARGIN, LONGEST)
    return int(min(max(deadline or latest, now + SHORTEST), latest) + 59) // 60 * 60


def body(cluster: ClusterRef, vm_id: str, moment: int) -> Json:
    properties = {
        "status": "Enabled",
        "taskType": "ComputeVmShutdownTask",
        "dailyRecurrence": {"time": time.strftime("%H%M", time.gmtime(moment))},
        "timeZoneId": "UTC",
        "targetResourceId": vm_id,
    }
    # A policy that asks for tags asks for them here too.
    all_tags = {**(api.find(tags.group_id(cluster)) or {}).get("tags", {}), **cluster_tags.of(cluster), TAG: "1"}
    return {"location": cluster.placements[-1].region, "tags": all_tags, "properties": properties}


def schedule(cluster: ClusterRef, vm_id: str, idle_time: float = DAY) -> None:
    moment = due(cluster.deadline, time.time(), idle_time)
    api.ask("PUT", schedule_id(cluster, vm_id), absences=(), body=body(cluster, vm_id, moment))


def move(cluster: ClusterRef, vm_id: str, moment: float, idle_time: float = DAY) -> bool:
    """Moves a VM's shutdown from `moment`, unless that is about right or too near. Returns whether it has."""
    now = time.time()
    if moment - now < SHORTEST or abs(moment - due(cluster.deadline, now, idle_time)) < RENEWED_EVERY:
        return False
    schedule(cluster, vm_id, idle_time)
    return True


def scheduled_time(cluster: ClusterRef, vm_id: str) -> float | None:
    """Returns the time of the VM's shutdown, if it has a schedule of skystack's that the caller may see."""
    try:
        found = api.find(schedule_id(cluster, vm_id)) or {}
    except api.AzureError as error:
        if not (error.is_final or error.code == "MissingSubscriptionRegistration"):
            raise
        return None
    return _next_time(found) if _is_own(found) else None


def cancel(cluster: ClusterRef, vm_id: str) -> None:
    if scheduled_time(cluster, vm_id):
        api.ask("DELETE", schedule_id(cluster, vm_id))


def warning(cluster: ClusterRef) -> str:
    text = f"The nodes of {cluster.name} cannot end themselves, since you may not give them a role. "
    text += "This machine ends them, for as long as it is online. Otherwise Azure stops them "
    text += f"by {durations.moment(due(cluster.deadline, time.time()))}" if cluster.deadline else "within a day"
    text += ", busy or not, and keeps their disks. "
    return f"{text}For more, an admin can run {permissions.admins_command(permissions.ROLE_ADMIN)}."


class AzureClientStop(ClientStop):
    def is_needed(self, cluster: ClusterRef) -> bool:
        principal = roles.principal_of(cluster)
        return bool(principal and not roles.can_end(cluster, principal))

    def bills_when_powered_off(self, cluster: ClusterRef) -> bool:
        principal = roles.principal_of(cluster)
        return bool(principal and not roles.assignments(tags.group_id(cluster), principal))

    def schedule_missing(self, cluster: ClusterRef, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if not scheduled_time(cluster, node.id):
                schedule(cluster, node.id)

    def dependent(self, cluster: ClusterRef, nodes: Sequence[Node]) -> list[Node]:
        schedules = _schedules(cluster)
        return [node for node in nodes if node.state is not NodeState.PENDING and _name(node.id) in schedules]

    def postpone(self, cluster: ClusterRef, nodes: Sequence[Node], idle_time: float = DAY) -> bool:
        moved = [move(cluster, vm_id, moment, idle_time) for vm_id, moment in _times(cluster, nodes).items()]
        return any(moved)

    def make_time_for_job(self, cluster: ClusterRef, nodes: Sequence[Node]) -> None:
        for vm_id, moment in _times(cluster, nodes).items():
            if moment < min(time.time() + SHORTEST, (cluster.deadline or math.inf) - RENEWED_EVERY):
                raise SkystackError(
                    f"Azure stops {cluster.name} at {durations.moment(moment)}, which can no longer be moved and would "
                    f"end this job. Run `skystack start {cluster.name}` after that, or use another cluster."
                )
            move(cluster, vm_id, moment)


def _schedules(cluster: ClusterRef) -> dict[str, Json]:
    return {item["name"]: item for item in api.listing(tags.group_id(cluster) + SCHEDULES) if _is_own(item)}


def _times(cluster: ClusterRef, nodes: Sequence[Node]) -> dict[str, float]:
    """Returns the time of the next shutdown of each of these nodes that has one."""
    schedules = _schedules(cluster)
    return {node.id: _next_time(own) for node in nodes if (own := schedules.get(_name(node.id)))}


def _is_own(item: Json) -> bool:
    return TAG in (item.get("tags") or {})


def _next_time(item: Json) -> float:
    hours, minutes = divmod(int(item["properties"]["dailyRecurrence"]["time"].replace(":", "")[:4]), 100)
    now = time.time()
    return round(now + (hours * 3600 + minutes * 60 - now) % DAY)


def _name(vm_id: str) -> str:
    return PREFIX + vm_id.rpartition("/")[2]


def schedule_id(cluster: ClusterRef, vm_id: str) -> str:
    return f"{tags.group_id(cluster)}{SCHEDULES}/{_name(vm_id)}"
