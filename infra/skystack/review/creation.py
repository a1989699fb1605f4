"""Creates a project's cluster on the first machines in its stack file that can be had."""

from collections.abc import Callable

from skystack.catalog.ranking import Candidate
from skystack.clouds.model import LaunchFailure
from skystack.clusters import index
from skystack.compiler import fallbacks
from skystack.compiler.compile import Compiled
from skystack.compiler.policy import Policy
from skystack.compiler.spec import ClusterSpec
from skystack.engine.state import State
from skystack.errors import EngineError, InputError
from skystack.provisioning.failover import Failover, clear_attempt, failure_to_create
from skystack.provisioning.teardown import tear_down
from skystack.system.reporting import Reporter
from skystack.task.model import Task


class ReviewedOptions:
    """A stack file's machines, in the form in which `Failover` takes them."""

    def __init__(self, name: str, spec: ClusterSpec, task: Task, policy: Policy, reporter: Reporter) -> None:
        self.name, self.reporter, self._policy = name, reporter, policy
        compiled = [fallbacks.compile_on(option, task) for option in fallbacks.options(spec)]
        self.first = compiled[0]
        self._by_offer = {one.spec.machines.offer(one.spec.price): one for one in compiled[1:]}

    @property
    def candidates(self) -> list[Candidate]:
        return [Candidate(offer, one.resources, self._problem(one)) for offer, one in self._by_offer.items()]

    def for_candidate(self, candidate: Candidate) -> Compiled:
        return self._by_offer[candidate.offer]

    def _problem(self, compiled: Compiled) -> str | None:
        try:
            self._policy.enforce(compiled.spec.machines, compiled.spec.price)
            compiled.check_deployable()
        except InputError as error:
            return str(error)
        return None


def create(
    state: State | None,
    options: ReviewedOptions,
    deploy: Callable[[ClusterSpec], None],
    sleep: Callable[[float], None],
) -> None:
    """Calls `deploy` with each option until one is up. The caller must hold the cluster's lock."""
    name, reporter = options.name, options.reporter
    # What a failed `pulumi up` has left ties the stack to one place.
    if state and state.cluster:
        tear_down(name, reporter, only=state.cluster.id, keeps_ending=False, judged=state)

    def make(compiled: Compiled) -> LaunchFailure | None:
        earlier = index.get(name)
        try:
            deploy(compiled.spec)
        except EngineError as error:
            made = index.get(name)
            # Before the Claim, nothing is made and no cloud is asked.
            if not made or (earlier and earlier.cluster.id == made.cluster.id):
                raise
            if failure := failure_to_create(error, made):
                return failure
            raise
        return None

    def clear() -> None:
        if made := index.get(name):
            clear_attempt(name, made.cluster.id, reporter)

    chosen = Failover(options, make=make, clear=clear, until_up=False, sleep=sleep).run(options.first)
    if chosen is not options.first:
        reporter.note(f"It has fallen back, and is up {chosen.description}.")
