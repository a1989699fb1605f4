"""The agent's one error, and the codes that callers branch on. The client imports this too."""

# These reach the client, which raises an error class of its own for each. Their values are part of the protocol.
FAILED = "failed"
BAD_INPUT = "input"
NO_SUCH_JOB = "no-job"
JOB_TOO_BIG = "too-big"
MARKER_CHANGED = "marker"
GOING_DOWN = "leaving"
UNSAVED_WRITES = "unsaved"
# The task would fail in the same way on any other node.
BAD_TASK = "bad-task"
# Retrying will not help until somebody fixes a login, a permission, or what is installed.
NEEDS_USER = "needs-user"
# Docker's failures.
DOCKER_DOWN = "docker-down"
NO_SUCH_CONTAINER = "no-container"
CONTAINER_STOPPED = "container-stopped"
IMAGE_LACKS_BASH = "no-bash"
WRONG_CPU = "wrong-cpu"
PRIVATE_MOUNT = "private-mount"

# The keys under which the client sends advice with a request to attach a bucket.
NO_FUSE = "no-fuse"
NO_BUCKET_ACCESS = "no-access"


class AgentError(Exception):
    """A request cannot be met. The message is a clause, which the client prints after the node's name."""

    def __init__(self, message: str, code: str = FAILED, *, advice_key: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.advice_key = advice_key
