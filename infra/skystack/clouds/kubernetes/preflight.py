"""What can be known to fail before the engine starts."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from skystack.clouds import cluster_tags
from skystack.clouds.kubernetes import api, errors, hosts, identity, manifests, quotas, scheduling, settings, volumes
from skystack.clouds.kubernetes.api import Api, ApiError, Json, path
from skystack.clouds.kubernetes.hosts import Host
from skystack.clouds.kubernetes.manifests import Siting
from skystack.clouds.kubernetes.observer import KINDS
from skystack.clouds.machines import Machines
from skystack.clouds.model import ClusterRef, LaunchFailure, Scope
from skystack.errors import CloudError

# These hold however many pods go.
LASTING = f"{errors.DENIED}|{errors.POLICY}|{errors.LIMITS}|{errors.MALFORMED}"
# Any other refusal of the trial pod may be about its service account, which is not the one that the real pod gets.
CERTAIN = f"{LASTING}|exceeded quota"


def obstacle(machines: Machines, *, is_successor: bool = False) -> LaunchFailure | None:
    try:
        api.require_extra()
        server = Api(machines.region)
        identity.namespace_uid(server, machines.zone)
        listed = hosts.listed(server)
        if problem := hosts.shortfall(listed, machines, machines.setting("autoscaler")):
            return LaunchFailure(Scope.ZONE, problem, is_final=True)
        siting = scheduling.siting(server, listed, machines, "", machines.ttl or 0)
        checks: list[Callable[[Api, Machines], LaunchFailure | None]] = [
            partial(_missing_claim, listed=listed),
            _missing_account,
            _try_listings,
            partial(_refused_pod, listed=listed, siting=siting, refusals=LASTING if is_successor else CERTAIN),
            partial(_short_quota, siting=siting, when_empty=is_successor),
        ]
        return next(filter(None, api.in_parallel(lambda check: check(server, machines), checks)), None)
    except CloudError as error:
        return errors.TABLE.classify(str(error))


def _missing_claim(server: Api, machines: Machines, listed: Sequence[Host] | None) -> LaunchFailure | None:
    for volume in volumes.of(machines):
        if not volume.name:
            continue
        if not (claim := server.find(path("persistentvolumeclaims", machines.zone, volume.name))):
            return LaunchFailure(
                Scope.ZONE, f"volumes: there is no persistent volume claim {volume.name} here.", is_final=True
            )
        if machines.count > 1 and not volumes.serves_all(claim, listed, machines):
            cause = f"the claim {volume.name} cannot be mounted by {machines.count} such pods. It needs ReadWriteMany."
            return LaunchFailure(Scope.ZONE, f"volumes: {cause}", is_final=True)
    return None


def _short_quota(server: Api, machines: Machines, siting: Siting, when_empty: bool) -> LaunchFailure | None:
    # The trial pod answers for one, as things are now.
    if machines.count == 1 and not when_empty:
        return None
    try:
        listed = server.listing("resourcequotas", machines.zone)
    except ApiError:
        # It only saves time, so nobody needs the right to ask.
        return None
    # A malformed pod_config is named by the trial pod.
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        shortfall = partial(quotas.shortfall, listed, _trial_pod(machines, siting), machines.count)
        if problem := shortfall(when_empty=when_empty):
            return LaunchFailure(Scope.ZONE, problem, is_final=bool(shortfall(when_empty=True)))
    return None


def _missing_account(server: Api, machines: Machines) -> LaunchFailure | None:
    name = settings.named_account(machines)
    if name and not server.find(path("serviceaccounts", machines.zone, name)):
        cause = f"kubernetes.remote_identity: there is no service account {name} here."
        return LaunchFailure(Scope.WHOLE_ZONE, cause, is_final=True, is_denial=True)
    return None


def _try_listings(server: Api, machines: Machines) -> None:
    """Without these rights, not even a failed attempt's teardown could be verified."""
    api.in_parallel(lambda kind: server.listing(kind, machines.zone, labelSelector=f"{cluster_tags.ID}=none"), KINDS)


def _refused_pod(
    server: Api, machines: Machines, listed: Sequence[Host] | None, siting: Siting, refusals: str
) -> LaunchFailure | None:
    try:
        admitted = try_pod(server, machines, siting, refusals)
    except ApiError as error:
        setback = errors.TABLE.classify(str(error))._replace(wait=0)
        is_never_enough = "exceeded quota" in str(error) and _short_quota(server, machines, siting, when_empty=True)
        return setback._replace(is_final=True) if is_never_enough else setback
    problem = admitted and scheduling.taint_problem(listed, machines, admitted["spec"])
    return LaunchFailure(Scope.ZONE, problem, is_final=True) if problem else None


def _trial_pod(machines: Machines, siting: Siting) -> Json:
    marked = cluster_tags.of(ClusterRef("trial", "trial", machines.cloud, "", (), owner="trial"))
    pod = manifests.pod(machines, marked, 0, replace(siting, name=manifests.pod_name("trial", 0)), None)
    if pod["spec"]["serviceAccountName"] == manifests.own_name("trial"):
        del pod["spec"]["serviceAccountName"]
    return pod


def try_pod(server: Api, machines: Machines, siting: Siting, refusals: str) -> Json | None:
    """Returns the pod as Kubernetes would admit it, and makes nothing. Raises only for the given refusals.

    Pulumi's provider would drop a misspelt field without a word.
    """
    pod = _trial_pod(machines, siting)
    try:
        address = f"{path('pods', machines.zone)}?dryRun=All&fieldValidation=Strict"
        return server.create(address, {"apiVersion": "v1", "kind": "Pod", **pod})
    except ApiError as error:
        # The cluster's own account is not made yet, and a policy may forbid the namespace's default one.
        is_about_account = re.search(f"({errors.CUSTOM_POLICY}).*service ?account", str(error), re.IGNORECASE)
        if re.search(refusals, str(error)) and not (is_about_account and "serviceAccountName" not in pod["spec"]):
            raise
        return None
