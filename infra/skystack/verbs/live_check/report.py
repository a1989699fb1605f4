"""What a live check has found, and the report that is written of it."""

import platform
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Literal

import skystack
from skystack.clouds.base import Cloud
from skystack.clouds.machines import Machines
from skystack.engine import install
from skystack.engine.backend import Backend
from skystack.errors import NotVerifiedError, SkystackError

# "skipped" is for what the cloud does not have, and "not run" for what an earlier failure or an interrupt prevented.
Result = Literal["passed", "failed", "skipped", "interrupted", "not run"]
TEARDOWN = "teardown"


@dataclass(frozen=True)
class LiveStep:
    name: str
    result: Result
    seconds: float
    detail: str


@dataclass
class LiveCheck:
    """The result of a live check. Apart from the report's path, it is redacted like the report."""

    cloud: str
    cluster: str
    steps: list[LiveStep]
    # Versions, and the kinds of machine and backend.
    environment: dict[str, str]
    is_interrupted: bool
    # None if the file could not be written.
    report: str | None

    @property
    def exit_code(self) -> int:
        if any(step.name == TEARDOWN and step.result != "passed" for step in self.steps):
            return NotVerifiedError.exit_code
        if self.is_interrupted:
            return 130
        return int(any(step.result not in ("passed", "skipped") for step in self.steps))

    @property
    def summary(self) -> str:
        results = [step.result for step in self.steps]
        return ", ".join(f"{results.count(result)} {result}" for result in dict.fromkeys(results))


def environment(cloud: Cloud, machines: Machines) -> dict[str, str]:
    """Returns the versions and kinds of machine that a bug report needs. Nothing in it identifies the user."""
    found = {
        "skystack": skystack.__version__,
        "Python": platform.python_version(),
        "This machine": f"{platform.system()} {platform.release()} {platform.machine()}",
        "Pulumi SDK": version("pulumi"),
    }
    # Whatever keeps these from being read has failed a step, which says so.
    with suppress(SkystackError, OSError):
        found["Backend"] = "skystack's own" if (backend := Backend.current()).is_own else backend.url.partition(":")[0]
        if program := install.find():
            found["Pulumi CLI"] = install.version(program)
        if plugin := cloud.plugin():
            found["Provider"] = " ".join(plugin)
    # Elsewhere a region is a name of the user's own: a context, a pool or a folder.
    place = machines.placement.within(cloud.name) if cloud.traits.uses_catalog else cloud.name
    words = [
        place,
        cloud.traits.uses_catalog and machines.instance_type,
        machines.accelerator,
        machines.use_spot and "spot",
    ]
    return found | {"Cluster": ", ".join(word for word in words if word)}


def markdown(check: LiveCheck, logs: Mapping[str, str]) -> str:
    now = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
    lines = [f"# skystack check --live {check.cloud}", "", f"{now}: {check.summary}. Exit code {check.exit_code}.", ""]
    lines += ["| Step | Result | Seconds | Detail |", "|---|---|---|---|"]
    for step in check.steps:
        detail = "See below." if step.result == "failed" else " ".join(step.detail.split()).replace("|", r"\|")
        lines.append(f"| {step.name} | {step.result} | {step.seconds} | {detail} |")
    lines += ["", "## Environment", "", *(f"- {name}: {value}" for name, value in check.environment.items())]
    for step in (step for step in check.steps if step.name in logs):
        lines += ["", f"## {step.name}"]
        for text in filter(None, [step.detail if step.result == "failed" else "", logs[step.name]]):
            # Indented, since an error may hold a fence of its own.
            lines += ["", *(f"    {line}".rstrip() for line in text.splitlines())]
    return "\n".join(lines) + "\n"
