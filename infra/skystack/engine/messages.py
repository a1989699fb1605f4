"""The Pulumi CLI's own messages. It gives no codes, so its text is read here, and nowhere else."""

import re

from skystack.errors import EngineError

STACK_NOT_FOUND = "stack-not-found"
STACK_NOT_EMPTY = "stack-not-empty"
NO_PROJECTS = "no-projects"
UPDATE_FINISHED = "update-finished"
UPDATE_IN_PROGRESS = "update-in-progress"
PROGRAM_CRASHED = "program-crashed"
PENDING_OPERATIONS = "pending-operations"
SUMMARY = "summary"
PASSPHRASE = "passphrase"

PATTERNS = {
    STACK_NOT_EMPTY: r"still has resources",
    STACK_NOT_FOUND: r"no stack named",
    NO_PROJECTS: r"stack name may only contain",
    # Pulumi Cloud's answers to cancelling an update that has ended, and to starting one beside another.
    UPDATE_FINISHED: r"already completed",
    UPDATE_IN_PROGRESS: r"\[409\].* in progress",
    PASSPHRASE: r"incorrect passphrase|passphrase must be set",
    PROGRAM_CRASHED: r"exited with non-zero",
    # Neither of these is shown. The first advises doing by hand what the Guard does, and the second adds nothing.
    PENDING_OPERATIONS: r"pending operations from previous deployment",
    SUMMARY: r"\A(update|preview) failed\Z",
}
# Every self-managed backend lists a stack's locks in this form when it refuses a command.
LOCK_LINE = r"(\.pulumi/locks/\S+?\.json)\S*: created by (.*)@(\S+) \(pid (\d+)\) at (\S+)"
COLOUR_START, ESCAPED_COLOUR_START = "<{%", "<\u200b{%"


def means(text: str, code: str) -> bool:
    return bool(re.search(PATTERNS[code], text))


def to_error(text: str) -> EngineError:
    """Returns the error for a failed command's output, with a code if the failure is a known one."""
    return EngineError(text, code=next((code for code in PATTERNS if means(text, code)), ""))


def locks_in(text: str) -> list[tuple[str, str, str, int, str]]:
    """Returns the file, user, host, pid and time of each lock that a failed command has listed."""
    return [(file, user, host, int(pid), since) for file, user, host, pid, since in re.findall(LOCK_LINE, text)]


def current_backend(org_output: str) -> str:
    return org_output.partition("Current Backend: ")[2].partition("\n")[0]


def default_organization(org_output: str) -> str:
    return org_output.partition("Default Org: ")[2]


def without_severity(text: str, severity: str = "error") -> str:
    return text.strip().removeprefix(f"{severity}: ")


def escape(text: str) -> str:
    """Prepares text for Pulumi, which reads `<{%` in any message as a colour code. An invisible character splits it."""
    return text.replace(COLOUR_START, ESCAPED_COLOUR_START)


def unescape(message: str) -> str:
    """Removes Pulumi's colour codes from a diagnostic, and undoes `escape`."""
    return re.sub(r"<\{%.*?%\}>", "", message).replace(ESCAPED_COLOUR_START, COLOUR_START)
