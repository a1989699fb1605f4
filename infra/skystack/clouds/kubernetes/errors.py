"""The error table: what each of Kubernetes' refusals rules out."""

import re

from skystack.clouds.kubernetes.hosts import NO_HOST
from skystack.clouds.model import LaunchFailure, Scope

NOT_SCHEDULED, NOT_PULLED, NOT_STARTED = (
    "The pod is not scheduled",
    "The image is not pulled",
    "The pod has not started",
)
DENIED = r'is forbidden: User ".*" cannot'
# Gatekeeper, Kyverno and GKE Autopilot are webhooks.
CUSTOM_POLICY = "admission webhook .* denied|ValidatingAdmissionPolicy"
LIMIT_RANGE = r"usage per (Container|Pod) is|limit to request ratio|must be less than or equal to \S+ limit"
# One context's rules, which another may not have.
POLICY = f"{CUSTOM_POLICY}|violates PodSecurity|security context constraint|RuntimeClass|no PriorityClass"
LIMITS = f"failed quota|{LIMIT_RANGE}"
# The task's own mistake, which every context would refuse.
MALFORMED = "is invalid|BadRequest"
# Seconds in which a quota stops counting a pod that has just been replaced.
QUOTA_LAG = 45

DENIAL = LaunchFailure(Scope.ZONE, "", is_final=True, is_denial=True)
# In order of precedence, since one update can fail in several ways. Each cause here is advice to add.
PATTERNS = {
    DENIED: DENIAL._replace(
        scope=Scope.WHOLE_ZONE, cause="docs/kubernetes.md lists the permissions that skystack needs."
    ),
    "The image lacks": DENIAL,
    POLICY: DENIAL,
    LIMITS: DENIAL._replace(cause="Give the container `resources.limits` in kubernetes.pod_config."),
    "exceeded quota": LaunchFailure(Scope.ZONE, "", wait=QUOTA_LAG),
    # Two pods that are made at once may collide in a quota's count, and a new quota has none yet.
    "cannot be fulfilled on resourcequotas|status unknown for quota": LaunchFailure(Scope.NOTHING, "", wait=QUOTA_LAG),
    NO_HOST: LaunchFailure(Scope.ZONE, "", is_final=True),
    NOT_SCHEDULED: LaunchFailure(Scope.ZONE, ""),
    # Another Kubernetes may have the pull secret, or a way to the registry.
    f"{NOT_PULLED}.*(InvalidImageName|ErrImageNeverPull|not found|manifest unknown|no match|denied|[Uu]nauthorized)": (
        LaunchFailure(Scope.WHOLE_REGION, "", is_final=True)
    ),
    NOT_PULLED: LaunchFailure(Scope.WHOLE_REGION, ""),
    NOT_STARTED: LaunchFailure(Scope.ZONE, ""),
    "must be logged in|Unauthorized|There is no Kubernetes context": LaunchFailure(
        Scope.WHOLE_REGION, "", is_final=True
    ),
    "has no namespace": LaunchFailure(Scope.WHOLE_ZONE, "", is_final=True),
    "getting credentials|Unable to connect|connection to the server .* was refused|cluster is unreachable": (
        LaunchFailure(Scope.WHOLE_REGION, "")
    ),
    "TooManyRequests|too many requests|ServiceUnavailable|unable to handle the request|etcdserver: "
    "|failed calling webhook": LaunchFailure(Scope.NOTHING, ""),
    "kubectl is not on PATH|SDK for Kubernetes is not installed": LaunchFailure(Scope.CLOUD, "", is_final=True),
    r'" is forbidden: ': LaunchFailure(Scope.ZONE, ""),
}


def classify(failure: str) -> LaunchFailure:
    """What the table does not know stops everything, since it may not be Kubernetes that has failed."""
    for pattern, setback in PATTERNS.items():
        if line := next((line.strip(" \t*") for line in failure.splitlines() if re.search(pattern, line)), None):
            return setback._replace(cause=f"{line.rstrip('.')}. {setback.cause}" if setback.cause else line)
    return LaunchFailure(Scope.EVERYTHING, failure, is_final=bool(re.search(MALFORMED, failure)))
