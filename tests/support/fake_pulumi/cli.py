"""The commands that skystack gives Pulumi. Any other is refused."""

import gc
import json
import os
import sys
from contextlib import suppress

from support.fake_pulumi.backend import PulumiError, Stack, map_secrets, stacks

FLAGS_WITH_VALUES = ("--stack", "--secrets-provider", "--file")


def parse(arguments):
    words, flags, rest = [], {}, iter(arguments)
    for word in rest:
        if word.startswith("--"):
            flags[word] = next(rest) if word in FLAGS_WITH_VALUES else True
        else:
            words.append(word)
    return " ".join(words), flags


def run(command, flags):
    if command == "stack ls":
        print(json.dumps([stack.summary() for stack in stacks()]))
        return
    if command not in ("stack init", "stack export", "stack import", "stack rm", "up", "refresh", "destroy"):
        raise PulumiError(f"The fake Pulumi has no `{command}`. Give this test the marker `engine`.")
    stack = Stack(flags["--stack"])
    if command == "stack init":
        with stack.lock():
            stack.create()
        return
    deployment = stack.load()
    if command == "stack export":
        shown = map_secrets(deployment, "plaintext") if "--show-secrets" in flags else deployment
        print(json.dumps({"version": 3, "deployment": shown}))
        return
    with stack.lock():
        if command == "stack import":
            with open(flags["--file"]) as file:
                stack.save(json.load(file)["deployment"])
        elif command == "stack rm":
            if stack.load().get("resources") and "--force" not in flags:
                raise PulumiError(f"'{stack.name}' still has resources; removal rejected.")
            stack.remove()
        else:
            # It imports skystack, which the commands above are spared.
            from support.fake_pulumi.update import Update

            Update(stack).run(command, flags)


def main():
    gc.disable()
    code = 0
    try:
        run(*parse(sys.argv[1:]))
    except PulumiError as error:
        print(f"error: {error}", file=sys.stderr)
        code = 255
    with suppress(OSError):
        sys.stdout.flush()
    # A step that was interrupted is still running in its thread.
    os._exit(code)
