"""The format of a cloud's error table, which says what each failure of a launch rules out.

Pulumi passes on a provider's error only as text, so most rules match text. skystack's own plugin gives codes too.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from skystack.clouds.model import LaunchFailure, Scope
from skystack.errors import CloudError, SkystackError, causes

# skystack's own lookups lead their messages with these, as a cloud does with its codes.
NOT_IN_ZONE, NOT_IN_REGION = "NotInZone", "NotInRegion"
# What the engine says of a resource that takes too long.
ENGINE_TIMEOUT = "has not answered within"


class Rule(NamedTuple):
    """One row of a table. The fields mean what they do in LaunchFailure.

    `is_final` and `is_denial` may each be a regular expression, and then hold only if the matched line has that too.
    """

    scope: Scope
    # A regular expression that is searched for in each line.
    pattern: str = ""
    is_final: bool | str = False
    # A denial is always final.
    is_denial: bool | str = False
    wait: float = 0
    # A sentence to add to the cause.
    advice: str = ""
    # The cause is the whole output, for errors whose details are on other lines.
    quotes_all: bool = False
    # The rule is tried only on the messages of skystack's own errors that have this code.
    code: str = ""


def whole_line(match: re.Match[str]) -> str:
    return match.string.strip(" \t*")


class ErrorTable(NamedTuple):
    # In order of precedence, since one update can fail in several ways.
    rules: Sequence[Rule]
    # Splits Pulumi's output into the lines that the rules are tried on.
    lines: Callable[[str], Iterable[str]] = str.splitlines
    # Returns the part of a matched line that the user should see.
    cause: Callable[[re.Match[str]], str] = whole_line

    def classify(self, error: SkystackError | str) -> LaunchFailure:
        """Applies the first rule that matches. An unknown error stops failover, as other offers may fail alike."""
        lines = list(self.lines(output := str(error)))
        own = {cause.code: str(cause) for cause in causes(error)} if isinstance(error, SkystackError) else {}
        for rule in self.rules:
            for line in own.get(rule.code, "").splitlines() if rule.code else lines:
                if match := re.search(rule.pattern, line):
                    cause = output if rule.quotes_all else self.cause(match)
                    if rule.advice:
                        cause = f"{cause.rstrip('.')}. {rule.advice}"
                    is_denial = _holds(rule.is_denial, line)
                    is_final = is_denial or _holds(rule.is_final, line)
                    return LaunchFailure(rule.scope, cause, is_final, rule.wait, is_denial)
        return LaunchFailure(Scope.EVERYTHING, output)

    def classify_login(self, error: CloudError) -> LaunchFailure:
        """Classifies a failure to reach the account, which rules out the cloud unless it is temporary."""
        if self.classify(error).scope is Scope.NOTHING:
            return LaunchFailure(Scope.NOTHING, str(error))
        return LaunchFailure(Scope.CLOUD, str(error), is_final=True)


@contextmanager
def ignore(*codes: str) -> Iterator[None]:
    """Ignores a CloudError whose `code` is one of these."""
    try:
        yield
    except CloudError as error:
        if error.code not in codes:
            raise


def _holds(condition: bool | str, line: str) -> bool:
    return condition if isinstance(condition, bool) else bool(re.search(condition, line))
