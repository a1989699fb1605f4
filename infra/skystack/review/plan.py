"""`plan`. It loads only the one of its two kinds that is asked for."""

from dataclasses import replace
from pathlib import Path

from skystack.compiler import policy
from skystack.compiler.project import Project
from skystack.errors import InputError
from skystack.review.model import Plan
from skystack.system.reporting import SILENT, Reporter


def plan(*stacks: str, base: str | None = None, refresh: bool = False, reporter: Reporter = SILENT) -> Plan:
    """Returns what `apply` would do to these stacks of the current project, or to all. Changes nothing.

    With `base`, a git ref stands for what is deployed, and no credentials, backend or engine are needed. With
    `refresh`, each cloud is asked for drift.
    """
    if base is not None and refresh:
        raise InputError("--refresh asks the clouds, so it cannot go with --base.")
    project, rules = Project.around(Path.cwd()), policy.current()
    project.require_stack_folder()
    if base is None:
        from skystack.review.state_plan import StatePlanner

        return StatePlanner(project, rules, reporter, refresh=refresh).compare(stacks)[0]
    from skystack.review import declarations, git_plan

    whole = git_plan.plan_against_ref(project, base, rules)
    if not stacks:
        return whole
    known = [stack.name for stack in whole.stacks]
    for name in {*stacks} - {*known}:
        raise declarations.no_such_stack(name, known, whole.uncompiled)
    return replace(whole, stacks=tuple(stack for stack in whole.stacks if stack.name in stacks), uncompiled=())
