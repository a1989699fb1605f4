"""A user's own Pulumi program, run with plain `pulumi` and nothing from `skystack env`."""

import json
import os
import shutil
import sys

import yaml

from skystack.engine import scaffold
from support.user import REPOSITORY

EXAMPLE = REPOSITORY / "examples/two-clusters"
OFFLINE = {
    "PULUMI_PYTHON_CMD": sys.executable,
    "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
    "no_proxy": "127.0.0.1",
}


class Program:
    def __init__(self, user):
        self.user = user

    @classmethod
    def new(cls, user, name="lab"):
        """Makes a project that names its own backend. Its program and its plugin start preloaded."""
        (user.base / "backend").mkdir()
        settings = {"name": name, "runtime": "python", "backend": {"url": f"file://{user.base / 'backend'}"}}
        user.write("Pulumi.yaml", yaml.safe_dump(settings))
        scaffold.write(user.bin, [scaffold.PLUGIN])
        user.env["PATH"] += os.pathsep + str((user.bin / scaffold.PLUGIN).parent)
        user.env |= {"PULUMI_CONFIG_PASSPHRASE": "shared", **OFFLINE}
        return cls(user)

    def copy_example(self):
        shutil.copytree(EXAMPLE, self.user.cwd, dirs_exist_ok=True, ignore=shutil.ignore_patterns("Pulumi.yaml"))

    def write(self, code):
        self.user.write("__main__.py", f"import pulumi\nimport skystack\n\n{code}")

    def edit(self, old, new):
        text = (self.user.cwd / "__main__.py").read_text()
        assert old in text
        self.user.write("__main__.py", text.replace(old, new))
        # Python would run its cached copy after an edit of the same length within the same second.
        shutil.rmtree(self.user.cwd / "__pycache__", ignore_errors=True)

    def pulumi(self, *arguments, **options):
        return self.user.run("pulumi", *arguments, "--non-interactive", **options)

    def up(self, *flags, **options):
        return self.pulumi("up", "--yes", "--skip-preview", *flags, **options)

    def start_up(self, **options):
        return self.user.start("pulumi", "up", "--yes", "--skip-preview", "--non-interactive", **options)

    def destroy(self, **options):
        return self.pulumi("destroy", "--yes", "--skip-preview", **options)

    def planned(self, *flags):
        """Returns the steps of a preview as {CLUSTER/RESOURCE: OPERATION}."""
        steps = json.loads(self.pulumi("preview", "--json", *flags).stdout)["steps"]
        return {_short(step["urn"]): step["op"] for step in steps if step["op"] != "same"}

    def outputs(self):
        return json.loads(self.pulumi("stack", "output", "--json").stdout)

    def state_text(self):
        return "".join(file.read_text() for file in self.user.base.glob("backend/.pulumi/stacks/*/*.json"))

    def resources(self):
        return json.loads(self.state_text())["checkpoint"]["latest"]["resources"]


def _short(urn):
    _, _, kinds, name = urn.split("::")
    owner = kinds.partition("skystack:cluster:")[2].partition("$")[0]
    return f"{owner}/{name}" if owner else name
