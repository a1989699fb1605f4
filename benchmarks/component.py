"""Measures an unchanged `pulumi preview` of programs with `skystack.Cluster`, against one with a trivial resource."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from plan import Medians, Report

MANY = 20
# A component is the least that a resource can be: it needs no plugin at all.
TRIVIAL = 'import pulumi\n\npulumi.ComponentResource("bench:index:Nothing", "nothing")\n'
CLUSTERS = """\
import skystack

for number in range({}):
    skystack.Cluster(f"{}-{{number}}", {{"resources": {{"infra": "local"}}, "setup": "echo ready", "run": "echo hi"}})
"""
PROGRAMS = {
    "trivial": TRIVIAL,
    "sdk": TRIVIAL
    + "from pulumi_aws import Provider\nfrom pulumi_aws.ec2 import Instance\nfrom pulumi_aws.iam import Role\n",
    "one": CLUSTERS.format(1, "one"),
    "many": CLUSTERS.format(MANY, "many"),
}


@contextmanager
def deployed(folder: Path, code: str) -> Iterator[list[str]]:
    """Deploys a program, and yields the command that previews it."""
    folder.mkdir(parents=True)
    runtime = f"{{name: python, options: {{virtualenv: '{sys.prefix}'}}}}"
    (folder / "Pulumi.yaml").write_text(f"name: {folder.name}\nruntime: {runtime}\n")
    (folder / "__main__.py").write_text(code)
    # The plugin is not on PATH, so that it starts as it does for somebody who has not activated the environment.
    path = os.pathsep.join(one for one in os.get_exec_path() if not Path(one, "pulumi-resource-skystack").exists())
    pulumi = ["env", f"PATH={path}", "pulumi", "--cwd", str(folder), "--non-interactive"]
    subprocess.run([*pulumi, "stack", "init", "bench"], check=True, capture_output=True)
    try:
        subprocess.run([*pulumi, "up", "--yes", "--skip-preview"], check=True, capture_output=True)
        yield [*pulumi, "preview", "--expect-no-changes"]
    finally:
        subprocess.run([*pulumi, "destroy", "--yes", "--skip-preview"], check=True, capture_output=True)


def measure(folder: Path, medians: Medians, report: Report) -> list[bool]:
    with ExitStack() as stacks:
        previews = {
            name: stacks.enter_context(deployed(folder / "programs" / name, code)) for name, code in PROGRAMS.items()
        }
        took = medians(previews, 9)
    print(f"Importing pulumi_aws adds {took['sdk'] - took['trivial']:.2f} s to a preview.")
    rows = [
        ("preview of a component / a trivial resource", "one", "trivial", 1.5),
        (f"preview of {MANY} components / one", "many", "one", 3),
    ]
    return [report(what, took[a] / took[b], most, f"{took[a]:.2f} s / {took[b]:.2f} s") for what, a, b, most in rows]
