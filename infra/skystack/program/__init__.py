"""The Pulumi program, which turns a stack's spec into the resource graph."""

import gc
import os

import pulumi

from skystack.errors import SkystackError

# These outputs are exported under their names in 0.1.0 too.
RELEASED_NAMES = {"cluster_id": "clusterId", "config_hash": "configHash", "job_id": "jobId"}


def main() -> None:
    # A cloud's SDK is thousands of classes that are never garbage. Looking at them slows both the start and the end.
    gc.disable()
    # Imported here, since a program that has a `skystack.Cluster` needs few of them.
    from skystack.engine import command, messages
    from skystack.engine.backend import ORGANIZATION
    from skystack.program.graph import declare
    from skystack.program.settings import load

    command.forbid_prompts()
    os.environ[ORGANIZATION] = pulumi.get_organization()
    try:
        settings = load()
    except SkystackError as error:
        if os.environ.get("SKYSTACK_DEBUG"):
            raise
        # Nothing has been declared, and a program that fails makes Pulumi delete nothing.
        raise pulumi.RunError(messages.escape(str(error))) from None
    for name, value in declare(settings).items():
        pulumi.export(name, value)
        if name in RELEASED_NAMES and value is not None:
            pulumi.export(RELEASED_NAMES[name], value)
    gc.freeze()
    gc.enable()
