"""Every error that skystack raises on purpose. Each says what happened, where, and what to do.

Code decides by an error's class, `code` and `is_final`, and never by its text. The last two also travel between
processes: from a node's agent, and from the Pulumi plugin through the engine.
"""

from collections.abc import Iterable
from typing import Any

# The code of a task that a node cannot run, and that no other node could, such as one whose image does not exist.
BAD_TASK = "bad-task"


class SkystackError(Exception):
    """An operation failed."""

    code = "failed"
    exit_code = 1
    # Trying again will not help until somebody has changed something.
    is_final = False

    def __init__(self, message: object = "", *, code: str = "", is_final: bool = False, advice: str = "") -> None:
        """`advice` becomes the last line. It is kept apart for callers that clean up, after which it does not hold."""
        super().__init__(f"{message}\n{advice}" if advice else message)
        self.code = code or self.code
        self.is_final = is_final or self.is_final
        self.message = str(message)


class InputError(SkystackError):
    """A file, flag or name is wrong, or asks for what skystack cannot do. Nothing was changed."""

    code = "invalid-input"
    exit_code = 2
    is_final = True
    # Where one value of a YAML document is wrong: that `Value`, and the message without its place.
    value: Any = None
    problem = ""


class PolicyError(InputError):
    """The admin policy refuses a task, or is broken. A policy's callable raises it to refuse."""

    code = "policy"


class AccessError(InputError):
    """The API server refuses: the call needs another role, is on somebody else's thing, or reaches the server."""

    code = "access-denied"
    http_status = 403


class SignInError(AccessError):
    """The API server knows no such token."""

    code = "not-signed-in"
    http_status = 401


class LimitError(InputError):
    """A call to the API server is too large, or one too many."""

    code = "limit"
    http_status = 413


class ClusterNotFoundError(SkystackError):
    """No cluster has this name."""

    code = "cluster-not-found"


class UnreachableError(SkystackError):
    """A node did not answer. That says nothing about whether it exists."""

    code = "unreachable"


class CloudError(SkystackError):
    """A cloud did not answer, or the credentials are another account's. What exists there is unknown."""

    code = "cloud"


class OtherAccountError(CloudError):
    """The caller has no credentials for the cluster's account, and waiting will not change that."""

    code = "other-account"
    is_final = True


class CannotDestroyError(CloudError):
    """The caller may not let a node destroy itself. The node can still be made to stop itself."""

    code = "cannot-destroy"


class NoCapacityError(SkystackError):
    """No cloud could give the machines just now. The message lists what was tried."""

    code = "no-capacity"
    # Every cloud has refused the caller, whatever the offer.
    is_denied = False


class EngineError(SkystackError):
    """Pulumi failed."""

    code = "engine"


class LockedError(EngineError):
    """Somebody else's command is working on the cluster, or may be."""

    code = "locked"


class SetupFailedError(SkystackError):
    """The task's `setup` did not succeed."""

    code = "setup-failed"
    exit_code = 100


class ServiceFailedError(SkystackError):
    """A version of a service has not become ready. The message ends with its replica's log."""

    code = "service-failed"
    exit_code = 100


class JobNotFoundError(SkystackError):
    """No job has this id."""

    code = "job-not-found"
    exit_code = 102


class ReplicaSetNotFoundError(InputError):
    """No service or pool has this name."""

    code = "replica-set-not-found"


class RequestNotFoundError(SkystackError):
    """No request has this id."""

    code = "request-not-found"
    exit_code = 102


class NotVerifiedError(SkystackError):
    """The cloud has not confirmed a teardown or a stop, so the cluster may still cost money."""

    code = "not-verified"
    exit_code = 123


class UnsavedError(SkystackError):
    """A node has writes that its bucket lacks, so it was left running."""

    code = "unsaved"
    exit_code = 123


def causes(error: BaseException | None) -> list[SkystackError]:
    """Returns skystack's errors among this one and those that it was raised from, outermost first."""
    if error is None:
        return []
    return [error, *causes(error.__cause__)] if isinstance(error, SkystackError) else causes(error.__cause__)


def require_texts(values: Iterable[object]) -> None:
    """Raises InputError unless each of a function's `*names` is text. SkyPilot's functions take a list."""
    for value in values:
        if not isinstance(value, str):
            raise InputError(f"Expected a name, found {value!r}. Give each as an argument of its own, as with *names.")


def has_code(error: BaseException, *codes: str) -> bool:
    """Whether this error, or one that it was raised from, has one of these codes."""
    return any(cause.code in codes for cause in causes(error))


def is_final(error: BaseException) -> bool:
    """Whether this error, or one that it was raised from, is final."""
    return any(cause.is_final for cause in causes(error))


def without_advice(error: BaseException) -> str:
    return error.message if isinstance(error, SkystackError) else str(error)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Returns a sentence that names the nearest choice, led by a space. It is empty if none is near."""
    import difflib

    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.6)
    return f" Did you mean {by_lower[near[0]]}?" if near else ""


class UnfetchedError(UnsavedError):
    """A job's `--download` has failed and may yet succeed, so its cluster was kept."""
