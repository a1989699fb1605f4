"""`--async`: a command is rehearsed here, queued with its parsed flags, and replayed by a worker."""

import io
import json
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from typing import Any

import click

from skystack.cli.console import Console
from skystack.cli.root import root
from skystack.request_queue.model import Outcome
from skystack.request_queue.precheck import Rehearsal
from skystack.request_queue.verbs import REHEARSED
from skystack.system.reporting import Reporter

VARIABLES = ("env", "env_file", "secret", "secret_file", "ports")


class _Terminal(Reporter):
    """Goes past the stand-in. Steps are plain lines, since the command's own console would not end a spinner."""

    def step(self, text: str) -> None:
        Console().note(text + "...")

    def confirm(self, question: str) -> None:
        Console().ask(question)


def defer(given: dict[str, Any]) -> int:
    from skystack.cli.requests import show_queued
    from skystack.request_queue import submit

    words = click.get_current_context().command_path.split()[1:]
    if given.get("dryrun"):
        raise click.UsageError("--dryrun cannot go with --async.")
    rehearsal = Rehearsal(" ".join(words), _Terminal(), yes=given.get("yes", True))
    given |= submit.fixed(rehearsal.verb, given, given)
    refused: dict[str, tuple[int, str]] = {}
    if rehearsal.verb in REHEARSED:
        given |= _named(given)
        # One cluster's rehearsal ends the command, so each has its own.
        for name in given.get("clusters", [""]):
            part = {"clusters": (name,)} if "clusters" in given else {}
            with rehearsal.running():
                if (ending := _run(words, given | part, rehearsal))[0]:
                    refused[name] = ending
        if refused:
            # As in the foreground, one cluster's failure does not spare the others.
            given["clusters"] = tuple(name for name in given.get("clusters", ()) if name not in refused)
            rehearsal.clusters = list(given["clusters"])
            if not given["clusters"]:
                code, printed = max(refused.values())
                click.echo(printed, nl=False)
                return code
    elif "entrypoint" in given:
        _read_task(given, rehearsal)
    if given.get("clusters") == () and rehearsal.verb in REHEARSED:
        return show_queued(None, given.get("as_json", False))
    replay = partial(_replay, words, given | {"as_json": True} if "as_json" in given else given)
    show_queued(submit.enqueue(rehearsal, replay, given), given.get("as_json", False))
    return max((code for code, _ in refused.values()), default=0)


def _named(given: dict[str, Any]) -> dict[str, Any]:
    """Globs and --all mean the clusters that are there or queued now, and never one that is made later."""
    from skystack.cli.clusters import chosen_names

    if "clusters" not in given:
        return {}
    with Console() as console:
        names = chosen_names(given["clusters"], given["everything"], given["all_users"], console)
    return {"clusters": tuple(names), "everything": False, "all_users": False}


def _read_task(given: dict[str, Any], rehearsal: Rehearsal) -> None:
    from skystack.cli import task_options
    from skystack.cli.launch import what_to_run

    with rehearsal.running():
        found = task_options.collect({"ports": ()} | {name: given[name] for name in VARIABLES if name in given})
    if task := what_to_run(given["entrypoint"], may_make_cluster=False).get("task"):
        rehearsal.read_task(task, found.get("envs", {}), found.get("secrets", {}))


def _run(words: list[str], given: dict[str, Any], stand_in: Reporter) -> tuple[int, str]:
    """The command's exit code and its standard output."""
    context = click.Context(root, info_name="skystack", obj={})
    for word in words:
        assert isinstance(context.command, click.Group)
        command = context.command.get_command(context, word)
        assert command
        context = click.Context(command, context, word)
    assert context.command.callback
    printed = io.TextIOWrapper(written := io.BytesIO(), "utf-8", "backslashreplace", write_through=True)
    Console.stand_in = stand_in
    try:
        with context, redirect_stdout(printed):
            code = context.command.callback(**given)
    finally:
        Console.stand_in = None
    return int(code or 0), written.getvalue().decode(errors="replace")


def _replay(words: list[str], given: dict[str, Any], worker: Reporter) -> Outcome:
    from skystack.request_queue.submit import failure_by_code

    code, printed = _run(words, given, worker)
    error = failure_by_code(" ".join(words), code, [text for _, text in Console.errors])
    if error and (kinds := [kind for kind, _ in Console.errors if kind]):
        error = replace(error, type=kinds[0])
    return Outcome(json.loads(printed) if printed and given.get("as_json") else printed or None, error)
