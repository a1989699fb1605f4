"""Turns the engine's JSON events into progress, and keeps its errors."""

import json
import os
import re
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from skystack.engine import messages
from skystack.errors import EngineError, SkystackError, causes, is_final
from skystack.system import tracing
from skystack.system.reporting import Reporter

# The plugin's messages travel as diagnostics. These prefixes say what they were, and read well as they are.
OUTPUT, STEP, NOTE = "| ", "> ", "* "
# Pulumi passes on only the text of a plugin's error, so its codes travel as a last line.
CODE_LINE = re.compile(r"\n\[error code: (?P<codes>[^];\n]*)(?P<final>; trying again will not help)?\]")
NODE = re.compile(r"::(node|pod)-\d+$")
VERBS = {"create": "Creating", "create-replacement": "Replacing", "update": "Updating", "delete": "Deleting"}
# Seconds that a new cluster's other nodes get after one has failed, so that no request of theirs is cut off.
OTHER_NODES_TIMEOUT = 20


def code_line(error: Exception) -> str:
    """Returns the line that the plugin adds to this error's message. It is empty if there is nothing to tell."""
    codes = dict.fromkeys(cause.code for cause in causes(error) if cause.code != SkystackError.code)
    if is_final(error):
        return f"\n[error code: {', '.join(codes) or SkystackError.code}; trying again will not help]"
    return f"\n[error code: {', '.join(codes)}]" if codes else ""


class EventReader:
    def __init__(self, reporter: Reporter, step_timeout: float) -> None:
        self._reporter, self._step_timeout = reporter, step_timeout
        # Called every second or so. It may raise, to interrupt an engine that runs outside the main thread.
        self.on_quiet: Callable[[], None] = lambda: None
        # When each of a cloud provider's steps that is under way began. Providers have ignored their own limits.
        self._started_at: dict[str, float] = {}
        self._traced: dict[str, tuple[str, float]] = {}
        self._errors: list[str] = []
        # The plugin's own errors that have codes, as a chain of causes.
        self.cause: SkystackError | None = None
        # For a run whose caller destroys all of it if it fails. Pulumi would wait for every step under way.
        self.is_all_or_nothing = False
        self._failed_at: float | None = None
        # Whether the engine has got as far as its first event.
        self.has_begun = False
        # What the program or a plugin wrote to standard error.
        self._stderr: deque[str] = deque(maxlen=30)

    def failure(self) -> str:
        """Returns the errors that the events have reported, or an empty string."""
        lines = list(self._errors)
        if any(messages.means(error, messages.PROGRAM_CRASHED) for error in lines):
            lines += self._stderr if os.environ.get("SKYSTACK_DEBUG") else list(self._stderr)[-1:]
        return "\n".join(lines)

    def check_timeouts(self) -> None:
        """Raises EngineError if a cloud provider's step has taken too long, or a new cluster's node has failed."""
        self.on_quiet()
        self._check_node_failure()
        for urn, began in self._started_at.items():
            if time.monotonic() - began > self._step_timeout:
                name = urn.rpartition("::")[2]
                overdue = f"The cloud's provider has not answered within {self._step_timeout:g} s about {name}."
                raise EngineError("\n".join([*self._errors, overdue]))

    def _check_node_failure(self) -> None:
        if self._failed_at is not None and self._errors and time.monotonic() - self._failed_at > OTHER_NODES_TIMEOUT:
            raise EngineError(self.failure()) from self.cause

    def read(self, line: bytes) -> None:
        try:
            event = dict(json.loads(line))
        except (ValueError, TypeError):
            return
        self.has_begun = True
        if diagnostic := event.get("diagnosticEvent"):
            self._diagnostic(diagnostic)
            self._check_node_failure()
        elif ended := event.get("resOutputsEvent") or event.get("resOpFailedEvent"):
            self._started_at.pop(urn := ended["metadata"]["urn"], None)
            if "resOpFailedEvent" in event and self.is_all_or_nothing and NODE.search(urn):
                self._failed_at = self._failed_at or time.monotonic()
            if traced := self._traced.pop(urn, None):
                tracing.record("resource", *traced, lane=hash(urn) % 10**6 + 1)
        elif (step := event.get("resourcePreEvent", {}).get("metadata")) and step["op"] in VERBS:
            name = step["urn"].rpartition("::")[2]
            self._traced[step["urn"]] = f"{step['op']} {name}", time.time()
            # skystack's own resources say in their own words what they do.
            is_cloud_resource = not step["type"].startswith(("pulumi:", "skystack:"))
            if is_cloud_resource or name.startswith("node-"):
                self._reporter.step(f"{VERBS[step['op']]} {name.removeprefix('skystack-')}")
            if is_cloud_resource:
                self._started_at[step["urn"]] = time.monotonic()

    def _diagnostic(self, diagnostic: dict[str, Any]) -> None:
        text = messages.unescape(diagnostic["message"]).removesuffix("\n")
        if diagnostic["severity"] == "error":
            code_lines, text = CODE_LINE.finditer(text), CODE_LINE.sub("", text).strip()
            for line in code_lines:
                for code in line["codes"].split(", "):
                    earlier, self.cause = self.cause, SkystackError(text, code=code, is_final=bool(line["final"]))
                    self.cause.__cause__ = earlier
            if text not in self._errors and not messages.means(text, messages.SUMMARY):
                self._errors.append(text)
        elif diagnostic["severity"] == "info#err":
            self._stderr.extend(filter(str.strip, text.splitlines()))
        elif diagnostic["severity"] == "warning":
            if not messages.means(text, messages.PENDING_OPERATIONS):
                self._reporter.warn(text.strip())
        elif text.startswith(OUTPUT):
            lines = (line.removeprefix(OUTPUT) + "\n" for line in text.split("\n"))
            self._reporter.output("".join(lines).encode())
        elif text.startswith(STEP):
            self._reporter.step(text.removeprefix(STEP))
        elif text.startswith(NOTE):
            self._reporter.note(text.removeprefix(NOTE))
