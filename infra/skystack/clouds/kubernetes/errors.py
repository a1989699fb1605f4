"""The error table: what each of Kubernetes' errors rules out."""

from skystack.clouds.common.errors import ErrorTable, Rule
from skystack.clouds.kubernetes.hosts import NO_HOST
from skystack.clouds.model import Scope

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

BAD_IMAGE = "InvalidImageName|ErrImageNeverPull|not found|manifest unknown|no match|denied|[Uu]nauthorized"
UNREACHABLE = "getting credentials|Unable to connect|connection to the server .* was refused|cluster is unreachable"
TEMPORARY = "TooManyRequests|too many requests|ServiceUnavailable|unable to handle the request|etcdserver: "
ADVICE = "docs/kubernetes.md lists the permissions that skystack needs."

RULES = (
    Rule(Scope.WHOLE_ZONE, DENIED, is_denial=True, advice=ADVICE),
    Rule(Scope.ZONE, "The image lacks", is_denial=True),
    Rule(Scope.ZONE, POLICY, is_denial=True),
    Rule(Scope.ZONE, LIMITS, is_denial=True, advice="Give the container `resources.limits` in kubernetes.pod_config."),
    Rule(Scope.ZONE, "exceeded quota", wait=QUOTA_LAG),
    # Two pods that are made at once may collide in a quota's count, and a new quota has none yet.
    Rule(Scope.NOTHING, "cannot be fulfilled on resourcequotas|status unknown for quota", wait=QUOTA_LAG),
    Rule(Scope.ZONE, NO_HOST, is_final=True),
    Rule(Scope.ZONE, NOT_SCHEDULED),
    # Another context may have the pull secret, or a way to the registry.
    Rule(Scope.WHOLE_REGION, f"{NOT_PULLED}.*({BAD_IMAGE})", is_final=True),
    Rule(Scope.WHOLE_REGION, NOT_PULLED),
    Rule(Scope.ZONE, NOT_STARTED),
    Rule(Scope.WHOLE_REGION, "must be logged in|Unauthorized|There is no Kubernetes context", is_final=True),
    Rule(Scope.WHOLE_ZONE, "has no namespace", is_final=True),
    Rule(Scope.WHOLE_REGION, UNREACHABLE),
    Rule(Scope.NOTHING, f"{TEMPORARY}|failed calling webhook"),
    Rule(Scope.CLOUD, "kubectl is not on PATH|SDK for Kubernetes is not installed", is_final=True),
    Rule(Scope.ZONE, '" is forbidden: '),
    Rule(Scope.EVERYTHING, MALFORMED, is_final=True, quotes_all=True),
)
TABLE = ErrorTable(RULES)
