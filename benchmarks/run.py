"""Measures skystack against what it cannot beat, all in one run. `make bench` runs this."""

import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import component
import plan
from fleet import SKYSTACK

import catalog
from skystack.cli.console import Console
from skystack.engine import install
from skystack_agent import processes

TASK = "resources: {infra: local}\nsetup: echo ready\nrun: echo hi\n"


def run(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def medians(commands: Mapping[str, Sequence[str]], rounds: int) -> dict[str, float]:
    """The commands take turns, so a busy moment falls on all of them."""
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            began = time.perf_counter()
            run(*command)
            seconds[name].append(time.perf_counter() - began)
    return {name: statistics.median(times) for name, times in seconds.items()}


def resident_mb(pids: Sequence[int]) -> float:
    return sum(int(run("ps", "-o", "rss=", "-p", str(pid))) for pid in pids) / 1024


def report(what: str, figure: float, limit: float, detail: str) -> bool:
    print(f"{what:<44} {figure:6.2f}  limit {limit:5.2f}  {'ok' if figure <= limit else 'MISSED':<6}  {detail}")
    return figure <= limit


def measure(home: str) -> list[bool]:
    results = []
    starts = {"--help": [SKYSTACK, "--help"], "status": [SKYSTACK, "status"], "python": [sys.executable, "-c", "pass"]}
    took = medians(starts, 41)
    for name in "--help", "status":
        detail = f"{took[name] * 1000:.0f} ms / {took['python'] * 1000:.0f} ms"
        results.append(report(f"{name} / bare Python", took[name] / took["python"], 6, detail))

    relaunch = [SKYSTACK, "launch", "stacks/bench.yaml", "-c", "launched"]
    took = medians({"relaunch": relaunch, "preview": ["pulumi", "preview", "--expect-no-changes"]}, 9)
    detail = f"{took['relaunch']:.2f} s / {took['preview']:.2f} s"
    results.append(report("unchanged relaunch / pulumi preview", took["relaunch"] / took["preview"], 1 / 3, detail))

    time.sleep(1)
    node = json.loads(run(SKYSTACK, "status", "launched", "--json"))[0]["nodes"][0]["id"]
    on_node, on_client = (
        processes.with_variable("SKYSTACK_NODE_ID", node),
        processes.with_variable("SKYSTACK_HOME", home),
    )
    results.append(report("idle node, MB resident", resident_mb(on_node), 30, f"{len(on_node)} process"))
    results.append(report("client between commands, MB resident", resident_mb(on_client), 0, ""))
    return results


def main() -> int:
    pulumi = install.ensure(Console())
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, Pulumi {install.version(pulumi)}")
    with tempfile.TemporaryDirectory() as folder:
        home = f"{folder}/home"
        os.environ.update(SKYSTACK_HOME=home, PULUMI_BACKEND_URL=f"file://{home}/state", PULUMI_HOME=f"{folder}/pulumi")
        os.environ.update(PULUMI_SKIP_UPDATE_CHECK="true", AWS_EC2_METADATA_DISABLED="true")
        os.environ.pop("PULUMI_CONFIG_PASSPHRASE", None)
        os.chdir(folder)
        os.environ.update(json.loads(run(SKYSTACK, "env", "--json")))
        run(SKYSTACK, "init")
        Path("stacks/bench.yaml").write_text(TASK)
        try:
            run(SKYSTACK, "compile", "stacks/bench.yaml")
            run("pulumi", "stack", "init", "bench")
            run("pulumi", "up", "--yes", "--skip-preview")
            run(SKYSTACK, "launch", "stacks/bench.yaml", "-c", "launched", "-y")
            results = measure(home)
        finally:
            run(SKYSTACK, "down", "--all", "-y")
        results += plan.measure(Path(folder), medians, report)
        results += component.measure(Path(folder), medians, report)
        results += catalog.measure(medians, report)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
