"""How an instance comes to stop or terminate itself.

A guest's shutdown needs no credentials, and does one of the two. Where it terminates, a node needs the API to
stop: for an autostop that stops, to keep unsaved files, and when somebody powers it off. It also needs it to release an
Elastic IP.
"""

import json
import threading
import time
from collections.abc import Sequence

from skystack.clouds import cluster_tags
from skystack.clouds.aws import permissions, tags
from skystack.clouds.aws.api import AwsError, Json, Service
from skystack.clouds.aws.on_node import DISK_GUARD_UNIT
from skystack.clouds.base import WhenIdle
from skystack.clouds.common import boot_script
from skystack.clouds.model import ClusterRef, SelfStopProgram
from skystack.errors import CannotDestroyError, CloudError
from skystack.system import templates
from skystack_agent.host.daemons import MOUNTS

POLICY = "skystack-autostop"
ATTRIBUTE = "instanceInitiatedShutdownBehavior"
TO_STOP = ["ec2:StopInstances", "ec2:TerminateInstances"]
TO_RELEASE = ["ec2:DisassociateAddress", "ec2:ReleaseAddress"]
# These cannot be limited by a tag. The first is Cloud Control's, which can do only what the role itself may.
TO_RELEASE_UNTAGGED = ["cloudformation:DeleteResource", "ec2:DescribeAddresses"]
# A cluster's nodes are armed at once and share one role, and IAM refuses changes that cross.
_ROLE_LOCK = threading.Lock()


def prepare(cluster: ClusterRef, region: str, instance: Json, when_idle: WhenIdle) -> SelfStopProgram:
    """Sets what a shutdown does to the instance, and gives its own role the permissions that the ending needs."""
    node_id, profile = instance["InstanceId"], instance.get("IamInstanceProfile", {}).get("Arn", "")
    terminates = bool(cluster.deadline) or when_idle == "down"
    needs_api = bool(cluster.deadline) and when_idle == "stop"
    address = _elastic_address(cluster, region, instance)
    # A one-time spot instance has no such setting, and terminates.
    shutdown = None if instance.get("InstanceLifecycle") == "spot" else _shutdown_behavior(region, node_id)
    may_stop_instead = bool(shutdown) and when_idle == "down"
    # A named profile's permissions are its owner's business. The node finds out whether they will do.
    is_permitted = bool(profile)
    has_own_role = tags.iam_path(cluster.id) in profile
    if has_own_role and (cluster.deadline or address or may_stop_instead or shutdown == "terminate"):
        stops = needs_api or bool(shutdown and terminates)
        statements = policy_statements(cluster.id, stops=stops, releases=bool(address) and terminates)
        is_permitted = _set_role_policy(cluster.id, statements)
    warning = None
    if only_stops := needs_api and not is_permitted:
        terminates = needs_api = False
        warning = (
            f"At the end of its lifetime {cluster.name} will only stop, since its nodes may not call AWS and a "
            "shutdown is set to stop them for autostop. This machine then destroys them, once it is online."
        )
    if address and terminates and not is_permitted:
        warning = (
            f"The nodes of {cluster.name} may not release their Elastic IPs, which bill while this machine is off."
        )
    if shutdown not in (None, wanted := "terminate" if terminates else "stop"):
        try:
            _set_shutdown(region, node_id, wanted)
        except AwsError as error:
            if when_idle == "down" and permissions.is_denial(error):
                raise CannotDestroyError(f"the credentials may not change what its shutdown does. {error}") from error
            raise
    argument = {
        "lifetime_unit": boot_script.LIFETIME_UNIT if cluster.deadline else None,
        "means": "api" if needs_api else when_idle and "shutdown",
        "region": region,
        "instance": node_id,
        "address": address if when_idle == "down" else None,
        "warning": warning,
        "lifetime_only_stops": only_stops,
        "may_lack_right_to_stop": not has_own_role,
    }
    to_stop = argument | {"means": "api"} if may_stop_instead and is_permitted else None
    if shutdown:
        argument |= {"disk_guard": disk_guard(region, node_id, cluster.deadline, is_wanted=terminates)}
    return SelfStopProgram(boot_script.node_program("aws"), argument, to_stop)


def disk_guard(region: str, node_id: str, deadline: int | None, *, is_wanted: bool) -> str:
    """Returns the script that installs or removes the guard against `sudo poweroff`.

    With it, a node that may call AWS stops when it is powered off, and on any other the usual commands refuse.
    """
    return templates.render(
        "clouds/aws/templates/disk_guard.sh.j2",
        program=boot_script.node_program("aws") if is_wanted else "",
        folder="/usr/local/lib/skystack",
        unit=DISK_GUARD_UNIT,
        buckets_unit=MOUNTS.unit,
        region=region,
        instance=node_id,
        deadline=deadline or 0,
    )


def policy_statements(cluster_id: str, *, stops: bool, releases: bool) -> list[Json]:
    """Returns the policy statements that let a node stop its cluster's instances, or release its addresses."""
    allow: Json = {"Effect": "Allow", "Resource": "*"}
    is_own = {"StringEquals": {f"aws:ResourceTag/{cluster_tags.ID}": cluster_id}}
    actions = [*(TO_STOP if stops else ()), *(TO_RELEASE if releases else ())]
    statements = [allow | {"Action": actions, "Condition": is_own}] if actions else []
    return [*statements, allow | {"Action": TO_RELEASE_UNTAGGED}] if releases else statements


def _elastic_address(cluster: ClusterRef, region: str, instance: Json) -> str | None:
    """Returns the allocation id of the instance's address, if that is the cluster's own."""
    if tags.EFA not in cluster.services:
        return None
    listed = Service("ec2", region).listing("describe_addresses", "Addresses", Filters=tags.of_cluster(cluster.id))
    return next((item["AllocationId"] for item in listed if item["PublicIp"] == instance.get("PublicIpAddress")), None)


def _set_role_policy(cluster_id: str, statements: Sequence[Json]) -> bool:
    """Replaces or removes the autostop policy of the cluster's role. Returns False if the caller may not."""
    iam, path = Service("iam"), tags.iam_path(cluster_id)
    try:
        with _ROLE_LOCK:
            roles = iam.listing("list_roles", "Roles", PathPrefix=path)
            for name in (role["RoleName"] for role in roles if role["Path"] == path):
                if statements:
                    document = json.dumps({"Version": "2012-10-17", "Statement": statements})
                    iam.call("put_role_policy", RoleName=name, PolicyName=POLICY, PolicyDocument=document)
                elif POLICY in iam.call("list_role_policies", RoleName=name)["PolicyNames"]:
                    iam.call("delete_role_policy", RoleName=name, PolicyName=POLICY)
    except AwsError as error:
        if permissions.is_denial(error):
            return False
        # IAM may go on listing what was deleted for the node before.
        if statements or error.code != "NoSuchEntity":
            raise
    return True


def _shutdown_behavior(region: str, node_id: str) -> str:
    answer = Service("ec2", region).call("describe_instance_attribute", InstanceId=node_id, Attribute=ATTRIBUTE)
    return str(answer["InstanceInitiatedShutdownBehavior"]["Value"])


def _set_shutdown(region: str, node_id: str, wanted: str) -> None:
    ec2 = Service("ec2", region)
    ec2.call("modify_instance_attribute", InstanceId=node_id, InstanceInitiatedShutdownBehavior={"Value": wanted})
    # AWS may go on showing the old value for a moment.
    for pause in 0, 1, 2, 4, 8:
        time.sleep(pause)
        if _shutdown_behavior(region, node_id) == wanted:
            return
    raise CloudError(f"AWS does not confirm that a shutdown will {wanted} {node_id}.")
