"""Users' text stays text, and secrets stay secret."""

import json
import stat
import sys
from pathlib import Path

import pytest

from support.waiting import eventually

pytestmark = pytest.mark.engine

NASTY = 'it\'s "quoted" $(touch pwned) `touch pwned` {{ 7*7 }} <{%reset%}> %s \\n é\nsecond line'


def test_quotes_substitutions_newlines_and_braces_arrive_as_text(user):
    user.env["SKYSTACK_HOME"] = str(user.home / "own $(touch pwned) 'é'")
    user.own = Path(user.env["SKYSTACK_HOME"])
    user.cwd = user.cwd / NASTY
    user.write(f"src {NASTY}/{NASTY}", "mounted")
    user.write(f"wd {NASTY}/-rf {NASTY}", "synced")
    user.write("more.env", 'FROM_FILE="a $HOME b"\nFROM_FLAG=loses\n')
    dump = f"{sys.executable} -c 'import json, os; print(json.dumps(dict(os.environ)))'"
    user.task(
        envs={"FROM_TASK": NASTY, "VERSION": "3.10"},
        workdir=f"wd {NASTY}",
        file_mounts={f"~/to {NASTY}": f"src {NASTY}"},
        setup='printf "%s\\n" "$FROM_TASK"',
        run=dump,
    )
    out = user.launch("-n", NASTY, "--env", f"FROM_FLAG={NASTY}", "--env-file", "more.env").stdout
    assert out.startswith(NASTY + "\n")
    seen = json.loads(out[len(NASTY) :])
    assert [seen[name] for name in ("FROM_TASK", "FROM_FLAG", "FROM_FILE", "VERSION")] == [
        NASTY,
        NASTY,
        "a $HOME b",
        "3.10",
    ]
    assert (user.node_home() / f"to {NASTY}" / NASTY).read_text() == "mounted"
    assert (user.node_home() / f"sky_workdir/-rf {NASTY}").read_text() == "synced"
    assert user.json("queue", "dev")[0]["name"] == NASTY
    assert len(user.sky("queue", "dev").stdout.splitlines()) == 2
    user.pulumi("stack", "ls", "--all")
    assert list(user.base.rglob("pwned")) == []
    user.sky("down", "dev", "-y")
    assert user.remains() == []


def test_no_secret_is_in_any_output_argument_list_or_lasting_file(user):
    secret = "hunter2-$(x)'\"-zebra"
    show = 'echo "$TOKEN $INLINE"; printf %s "$TOKEN" | wc -c; '
    user.task(secrets={"TOKEN": None, "INLINE": "inline-zebra"}, setup=show, run=show + "touch ~/began; sleep 600")
    user.env |= {"TOKEN": secret, "AWS_SECRET_ACCESS_KEY": "ambient-zebra"}
    assert "--secret TOKEN" in user.launch(code=2).stderr
    said = user.launch("--secret", "TOKEN", "-d", "--debug").text
    eventually((user.node_home() / "began").exists)
    arguments = user.run("ps", "-ww", "-o", "args=", "-p", ",".join(map(str, user.processes()))).stdout
    user.sky("cancel", "dev", "-y")
    log = user.sky("logs", "dev", code=103).stdout
    assert log.split() == ["***", "***", str(len(secret))]

    for command in "status -v", "status --json", "queue dev --json", "validate task.yaml --json", "env", "exec dev env":
        said += user.sky(*command.split()).text
    passphrase = (user.own / "passphrase").read_text()
    for text in said, arguments, "\n".join(user.pulumi_calls()):
        assert "zebra" not in text
        assert passphrase not in text
    files = [path for path in user.home.rglob("*") if path.is_file()]
    assert [path for path in files if b"zebra" in path.read_bytes()] == []
    keys = [path for path in files if b"PRIVATE KEY" in path.read_bytes()]
    assert [stat.S_IMODE(path.stat().st_mode) for path in [*keys, user.own / "passphrase"]] == [0o600, 0o600]
