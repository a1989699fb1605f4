"""What `pulumi preview` itself reports, to hold a plan against."""

import json
import shlex


def steps_of(digest):
    steps = json.loads(digest)["steps"]
    return {step["urn"].rpartition("::")[2]: step["op"] for step in steps if step["op"] not in ("same", "refresh")}


def record_previews(user):
    """Returns a function that gives the output of each preview since it was last called."""
    folder, wrapper = user.base / "previews", user.bin / "pulumi"
    folder.mkdir()
    file = f"{shlex.quote(str(folder))}/$$"
    keep = f'if [ "$1" = preview ]; then "$program" "$@" > {file}; code=$?; cat {file}; exit $code; fi\nexec '
    wrapper.write_text(wrapper.read_text().replace("exec ", keep))

    def take():
        found = {path: path.read_text() for path in folder.iterdir()}
        for path in found:
            path.unlink()
        return list(found.values())

    return take


def line(user, *flags, name="dev", **options):
    (stack,) = user.json("plan", name, *flags, **options)["stacks"]
    return stack


def agreed_line(user):
    """The plan against HEAD, which is deployed, and the plan against the state say the same."""
    predicted, stack = line(user, "--base", "HEAD"), line(user)
    same = ("action", "runs_setup", "runs_job", "refusal", "alerts", "cost_before", "cost_after")
    assert {key: predicted[key] for key in same} == {key: stack[key] for key in same}
    assert [cause["field"] for cause in predicted["causes"]] == [cause["field"] for cause in stack["causes"]]
    return stack
