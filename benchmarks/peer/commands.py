"""The rows that are commands, on the AWS rig."""

import csv
import itertools
import json
import re
import statistics
import time
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import catalog
from peer import skypilot
from peer.table import Table
from peer.tools import Tool
from skystack.remote import ssh
from support.aws_tasks import CATALOG
from support.rig.aws import Aws
from support.user import SKYSTACK, User

LAUNCH = ("launch", "task.yaml", "-c", "dev", "-y")
# SkyPilot puts the job's name before each line.
HI = r"(^|\s)hi$"
# The steps of the timeline in which the AWS provider has a resource in hand. `skystack-dev` is the stack itself.
PROVIDERS_STEP = re.compile(r"create (aws|node-\d+|skystack-(?!dev$).+)")
_edits = itertools.count()


def measure(table: Table, folder: Path, parts: Collection[str]) -> None:
    with _both_on_rig(folder) as (ours, theirs):
        if "starts" in parts:
            _alike(table, ours, theirs, "--help", 15, ("--help",), "launch")
            _alike(table, ours, theirs, "launch --dryrun", 10, ("launch", "task.yaml", "--dryrun", "-y"), "m6i.large")
        if "clusters" in parts:
            _first_launch(table, ours, theirs)
            _alike(table, ours, theirs, "status of one cluster", 15, ("status",), r"dev .*UP")
            _alike(table, ours, theirs, "exec", 20, ("exec", "dev", "task.yaml"), HI)
            _unchanged(table, ours, theirs)
            table.compare("relaunch after editing setup", 4, partial(_edited, ours), partial(_edited, theirs))
            _memory(table, ours, theirs)


@contextmanager
def _both_on_rig(folder: Path) -> Iterator[tuple[Tool, Tool]]:
    # The rig's own offers, among as many made-up ones as a real catalog has.
    offers = [*csv.DictReader(CATALOG.splitlines()), *catalog.generated()]
    with (
        Aws() as aws,
        Tool(SKYSTACK, User(folder / "skystack")) as ours,
        skypilot.on_rig(folder / "skypilot", aws, offers) as theirs,
    ):
        aws.connect(ours.user)
        catalog.write(folder / "offers.csv", offers, copies=1)
        ours.user.env["SKYSTACK_CATALOG"] = str(folder / "offers.csv")
        for tool in ours, theirs:
            _write_task(tool)
            # SkyPilot builds its wheel and loads its catalog.
            tool.seconds("launch", "task.yaml", "--dryrun", "-y", shows="m6i.large")
        yield ours, theirs


def _write_task(tool: Tool) -> str:
    """With a setup that is new. Returns the line that this prints."""
    line = f"ready {next(_edits)}"
    tool.user.task(resources={"infra": "aws/us-east-1", "cpus": 2}, setup=f"echo {line}", run="echo hi")
    return line


def _alike(table: Table, ours: Tool, theirs: Tool, work: str, target: float, words: tuple[str, ...], line: str) -> None:
    table.compare(work, target, *(partial(tool.seconds, *words, shows=line) for tool in (ours, theirs)))


def _first_launch(table: Table, ours: Tool, theirs: Tool) -> None:
    """Leaves a cluster of each up."""
    trace, shares = ours.user.base / "trace.json", []

    def our_launch() -> float:
        if shares:
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda tool: tool.seconds("down", "dev", "-y", shows="dev"), (ours, theirs)))
        took = ours.seconds(*LAUNCH, "--trace", str(trace), shows=HI, only_until_shown=True)
        shares.append(_providers_seconds(trace) / took)
        return took

    their_launch = partial(theirs.seconds, *LAUNCH, shows=HI, only_until_shown=True)
    table.compare("first launch, to the job's first line", 1, our_launch, their_launch)
    print(f"  {statistics.median(shares):.0%} of skystack's time is the rig's provider at work", flush=True)


def _providers_seconds(trace: Path) -> float:
    """Steps that overlap count once."""
    events = json.loads(trace.read_text())["traceEvents"]
    steps = [one for one in events if one.get("cat") == "resource" and PROVIDERS_STEP.fullmatch(one["name"])]
    total = reached = 0
    for begin, end in sorted((step["ts"], step["ts"] + step["dur"]) for step in steps):
        total, reached = total + max(0, end - max(begin, reached)), max(reached, end)
    return total / 1e6


def _unchanged(table: Table, ours: Tool, theirs: Tool) -> None:
    # Neither may have run setup.
    relaunch = partial(Tool.seconds, shows=HI, never_shows=r"ready \d+$")
    fast = partial(relaunch, theirs, *LAUNCH, "--fast")
    table.compare("unchanged relaunch, against --fast", 20, partial(relaunch, ours, *LAUNCH), fast)


def _edited(tool: Tool) -> float:
    return tool.seconds(*LAUNCH, shows=HI, also_shows=_write_task(tool) + "$")


def _memory(table: Table, ours: Tool, theirs: Tool) -> None:
    ours.seconds("exec", "dev", "task.yaml", shows=HI)
    lingering, lingering_mb = ours.resident()
    # OpenSSH keeps the connection for so long, in case another command follows.
    time.sleep(pause := int(ssh.SESSION["ControlPersist"]) + 2)
    (own, own_mb), (other, other_mb) = ours.resident(), theirs.resident()
    detail = f"{own} and {other} processes after {pause} s; at once, skystack has {lingering}, of {lingering_mb:.0f} MB"
    table.row("resident between commands", f"{own_mb:>7.0f} MB{other_mb:>7.0f} MB{'none':>17}", not own, detail)
