"""The contexts and namespaces that a cluster may go to, and which of them can be used."""

from skystack.clouds import config
from skystack.clouds.common import identity_cache
from skystack.clouds.kubernetes import api, identity, kubeconfig, settings
from skystack.clouds.kubernetes.api import Api
from skystack.clouds.model import Placement
from skystack.errors import CloudError, OtherAccountError

ANYWHERE = Placement(None, None)
REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


def chosen(asked: Placement = ANYWHERE) -> list[Placement]:
    """Asks no server. A context that is named need not be known on this machine."""
    known, section = kubeconfig.read(), settings.current()
    context, namespace = asked
    # `infra` cannot tell a namespace from the end of a context's name.
    if context and not namespace and context not in known.namespaces and context.rpartition("/")[0] in known.namespaces:
        context, _, namespace = context.rpartition("/")
    names = [context] if context else section.get("allowed_contexts") or list(filter(None, [known.current]))
    if not names:
        raise OtherAccountError(
            f"There is no current Kubernetes context in {kubeconfig.where()}. "
            f"Set KUBECONFIG, or list kubernetes.allowed_contexts in {config.path()}."
        )
    namespace = namespace or section.get("namespace")
    return [Placement(name, namespace or known.namespaces.get(name, "default")) for name in names]


def usable(*, may_remember: bool = True) -> list[Placement]:
    """Raises CloudError if there is none."""
    return [placement for placement, problem in _judged(may_remember).items() if not problem]


def describe(*, may_remember: bool) -> str:
    judged = _judged(may_remember).items()
    return " ".join(problem or f"Context {context}, namespace {namespace}." for (context, namespace), problem in judged)


def _judged(may_remember: bool) -> dict[Placement, str | None]:
    placements = chosen()
    api.require_extra()
    api.kubectl("")
    key = f"{placements} {identity_cache.fingerprint((), kubeconfig.files())}"
    problems = identity_cache.cached(
        "kubernetes-check", key, lambda: api.in_parallel(_problem, placements), refresh=not may_remember
    )
    if all(problems):
        raise CloudError(" ".join(filter(None, problems)))
    return dict(zip(placements, problems, strict=True))


def _problem(placement: Placement) -> str | None:
    wish = {"verb": "create", "resource": "pods", "namespace": placement.zone}
    try:
        server = Api(placement.region)
        identity.namespace_uid(server, placement.zone)
        if server.create(REVIEWS, {"spec": {"resourceAttributes": wish}})["status"]["allowed"]:
            return None
    except CloudError as error:
        return str(error)
    return f"Kubernetes context {placement.region} may not create pods in the namespace {placement.zone}."
