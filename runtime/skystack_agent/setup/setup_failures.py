"""Notices a command that fails in the middle of a setup. Scripts have no `set -e`, so the setup may still succeed."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from skystack_agent import reserve, scripts
from skystack_agent.node import Node, remove_file

SHELL_SCRIPT = re.compile(rb"#![^\n]*\b(ba|da|z|k)?sh\b")
STOPS_AT_FAILURE = re.compile(rb"^(#!\S+|\s*set)\s+(-\w*e|-o errexit)", re.MULTILINE)
CONDITION = re.compile(r"(^|;)\s*(if|elif|while|until)\s")


class Failure(NamedTuple):
    # The end of a sentence about a setup.
    text: str
    # False if a command may only have failed unseen.
    is_certain: bool


def prepare(node: Node, script: str) -> None:
    """Writes the traps beside the script, where the shell around it looks for them."""
    reserve.write(node, script + ".traps", scripts.read("job/setup_traps").encode())
    # With room, since a command may fail because it has filled the disk.
    reserve.write(node, script + ".report", room=reserve.FILE_SIZE)


def first_failure(script: str, text: str, read: Sequence[str]) -> Failure | None:
    """Returns the first command that failed, or may have, in the script with this text or in the files it read."""
    report: list[list[str]] = []
    with suppress(OSError), open(script + ".report", errors="replace") as file:
        report = [line.split("\t", 4) for line in file.read().splitlines()]
    for ending in ".traps", ".report":
        remove_file(script + ending)
    paths = {os.path.basename(path): path for path in read}
    for _, name, number, statuses, command in (line for line in report if line[0] == "failed" and len(line) == 5):
        lines = text.split("\n") if name == os.path.basename(script) else _lines(paths.get(name, ""))
        if not any(map(CONDITION.search, lines[int(number) - 1 : int(number)])):
            piped = "... | " if len(statuses.split()) > 1 else ""
            return Failure(f"`{piped}{command[:80]}` failed in it", True)
    if ["waited"] in report:
        return Failure("a command in the background may have failed in it", False)
    unseen = (name for name in sorted(paths) if ["watched", name] not in report and _may_hide_a_failure(paths[name]))
    return next((Failure(f"a command of {name} may have failed in it", False) for name in unseen), None)


def _lines(path: str) -> list[str]:
    with suppress(OSError), open(path, errors="replace") as file:
        return file.read().split("\n")
    return []


def _may_hide_a_failure(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        start = file.read(4096)
        return (path.endswith(".sh") or bool(SHELL_SCRIPT.match(start))) and not STOPS_AT_FAILURE.search(start)
    return False
