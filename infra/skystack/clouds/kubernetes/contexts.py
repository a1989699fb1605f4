"""The contexts and namespaces that a cluster may go to, and which of them can be used."""

from collections.abc import Mapping
from pathlib import Path

from skystack.clouds import config
from skystack.clouds.common import identity_cache
from skystack.clouds.features import Credentials
from skystack.clouds.kubernetes import api, identity, settings
from skystack.clouds.kubernetes.api import Api
from skystack.clouds.model import Placement
from skystack.errors import CloudError, OtherAccountError
from skystack.system.parallel import in_parallel

ANYWHERE = Placement(None, None)
REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


def candidates(asked: Placement = ANYWHERE) -> list[Placement]:
    """Returns the placements to consider, without asking a server. A named context need not be known here."""
    known, section = api.read_kubeconfig(), settings.current()
    context, namespace = asked
    # `infra` cannot tell a namespace from the end of a context's name.
    if context and not namespace and context not in known.namespaces and context.rpartition("/")[0] in known.namespaces:
        context, _, namespace = context.rpartition("/")
    names = [context] if context else section.get("allowed_contexts") or list(filter(None, [known.current]))
    if not names:
        raise OtherAccountError(
            f"There is no current Kubernetes context in {api.kubeconfig_paths()}. "
            f"Set KUBECONFIG, or list kubernetes.allowed_contexts in {config.path()}."
        )
    namespace = namespace or section.get("namespace")
    return [Placement(name, namespace or known.namespaces.get(name, "default")) for name in names]


def usable(*, may_remember: bool = True) -> list[Placement]:
    """Returns the placements in which the caller may create pods. Raises CloudError if there is none."""
    return [placement for placement, problem in _problems(may_remember).items() if not problem]


def describe(*, may_remember: bool) -> str:
    problems = _problems(may_remember).items()
    return " ".join(
        problem or f"Context {context}, namespace {namespace}." for (context, namespace), problem in problems
    )


def _problems(may_remember: bool) -> dict[Placement, str | None]:
    placements = candidates()
    api.require_extra()
    api.kubectl("")
    key = f"{placements} {identity_cache.fingerprint((), api.kubeconfig_files())}"
    problems = identity_cache.cached(
        "kubernetes-check", key, lambda: in_parallel(_problem, placements), refresh=not may_remember
    )
    if all(problems):
        raise CloudError(" ".join(filter(None, problems)))
    return dict(zip(placements, problems, strict=True))


def _problem(placement: Placement) -> str | None:
    action = {"verb": "create", "resource": "pods", "namespace": placement.zone}
    try:
        server = Api(placement.region)
        identity.namespace_uid(server, placement.zone)
        if server.create(REVIEWS, {"spec": {"resourceAttributes": action}})["status"]["allowed"]:
            return None
    except CloudError as error:
        return str(error)
    return f"Kubernetes context {placement.region} may not create pods in the namespace {placement.zone}."


class KubernetesCredentials(Credentials):
    def verify(self) -> str:
        return describe(may_remember=False)

    def files(self) -> Mapping[str, Path]:
        return {f"~/.kube/config.{n}" if n else "~/.kube/config": file for n, file in enumerate(api.kubeconfig_files())}
