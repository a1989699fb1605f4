"""A project's stack, driven with the project's own program and a copy of its stack file.

Pulumi writes to the stack file that it is given, and the checkout must stay clean.
"""

import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from skystack.clouds import registry
from skystack.compiler.stackfile import StackFile
from skystack.engine import messages, scaffold
from skystack.engine.backend import Backend
from skystack.engine.events import EventReader
from skystack.engine.stack import OPTION_VARIABLE, UNATTENDED, Stack
from skystack.engine.state import State
from skystack.system import home
from skystack.system.reporting import Reporter


@dataclass(frozen=True)
class Step:
    # Pulumi's word: create, update, replace, delete and so on.
    op: str
    kind: str
    name: str
    fields: tuple[str, ...]


@dataclass(frozen=True)
class Preview:
    # Only the steps that change something.
    steps: tuple[Step, ...] = ()
    warnings: tuple[str, ...] = ()
    failure: str | None = None


class ProjectStack(Stack):
    def __init__(
        self, name: str, backend: Backend, reporter: Reporter, root: Path, on_quiet: Callable[[], None] = lambda: None
    ) -> None:
        super().__init__(name, backend, reporter)
        self._root, self._on_quiet = root, on_quiet

    def preview(self, state: State, stack_file: str, *, refresh: bool) -> Preview:
        """Runs `pulumi preview`, which needs no lock and writes no state. `stack_file` is that file's text."""
        scaffold.check(self._root)
        self._install_plugins(state)
        with tempfile.TemporaryDirectory() as folder:
            copy = _copy_stack_file(stack_file, Path(folder, self._file.name), state)
            arguments = ["preview", "--json", "--stack", self._full_name, "--config-file", str(copy.path)]
            done = self._pulumi.query([*arguments, "--refresh"] if refresh else arguments, self._root)
        found = _read_preview(done.stdout, done.stderr, done.returncode)
        return replace(found, failure=found.failure and self._explained(found.failure))

    def deploy(self, state: State | None, stack_file: str, cloud: str, *, refresh: bool, attempt: str = "") -> None:
        """Runs `pulumi up`, and first creates the stack if `state` is None.

        In a failover, `attempt` is the hash of the machines to try, and the caller destroys what a failure leaves.
        """
        scaffold.check(self._root)
        self._install_plugins(state, registry.load(cloud).plugin())
        scaffold.write(home.folder("clusters", self.name))
        try:
            copy = _copy_stack_file(stack_file, self._file, state)
            if state is None:
                provider = copy.settings.get("secretsprovider") or self.backend.secrets_provider()
                self._run(["stack", "init", "--no-select", "--secrets-provider", str(provider)])
            in_project = ["--cwd", str(self._root), "--config-file", str(self._file)]
            if state and state.was_interrupted:
                self._clear_pending_creates(state, *in_project)
            arguments = ["up", *UNATTENDED, *(["--refresh"] if refresh else []), *in_project]
            self._run(arguments, {OPTION_VARIABLE: attempt}, is_all_or_nothing=bool(attempt))
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _events(self) -> EventReader:
        events = super()._events()
        events.on_quiet = self._on_quiet
        return events


def _copy_stack_file(text: str, path: Path, state: State | None) -> StackFile:
    home.write_atomically(path, text)
    file = StackFile(path)
    # A file with encryption settings keeps them. One without takes the state's, so that Pulumi does not make new ones.
    if state and not file.settings.keys() & {"encryptionsalt", "secretsprovider"}:
        file.settings.update(state.secrets_settings())
        file.save(0o600)
    return file


def _read_preview(output: str, errors: str, code: int) -> Preview:
    # With --refresh, some versions print the refresh's digest before the update's.
    digests, rest = [], output.strip()
    while rest.startswith("{"):
        digest, end = json.JSONDecoder().raw_decode(rest)
        digests.append(digest)
        rest = rest[end:].lstrip()
    by_severity: dict[str, list[str]] = {"warning": [], "error": []}
    for diagnostic in (item for digest in digests for item in digest.get("diagnostics") or ()):
        text = messages.without_severity(messages.unescape(diagnostic["message"]), diagnostic["severity"])
        if not (messages.means(text, messages.SUMMARY) or messages.means(text, messages.PENDING_OPERATIONS)):
            by_severity.get(diagnostic["severity"], []).append(text)
    steps = [
        Step(step["op"], *_kind_and_name(step["urn"]), tuple(step.get("diffReasons") or ()))
        for digest in digests
        for step in digest.get("steps") or ()
        if step["op"] not in ("same", "read", "refresh")
    ]
    cause = "\n".join(dict.fromkeys(by_severity["error"])) or messages.without_severity(errors)
    return Preview(
        steps=tuple(steps),
        warnings=tuple(dict.fromkeys(by_severity["warning"])),
        failure=(cause or f"pulumi ended with code {code}.") if code or not digests else None,
    )


def _kind_and_name(urn: str) -> tuple[str, str]:
    _, _, kinds, name = urn.split("::", 3)
    return kinds.rpartition("$")[2], name
