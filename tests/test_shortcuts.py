"""The fake Pulumi and the preloaded interpreter act as what they stand for."""

import json
import os
import signal

import pytest

from skystack_agent import processes
from support import preload
from support.user import User
from support.waiting import eventually


def stored_resources(user):
    state = json.loads((user.own / "state/.pulumi/stacks/skystack/dev.json").read_text())["checkpoint"]["latest"]
    own = [resource for resource in state["resources"] if resource.get("id") and resource["type"].startswith("sky")]
    return [(one["urn"], {key: "ciphertext" in str(value) for key, value in one["outputs"].items()}) for one in own]


@pytest.mark.engine
def test_the_fake_pulumi_stores_the_resources_outputs_and_secrets_that_the_real_one_does(user):
    other = User(user.base / "other", has_real_pulumi=False, is_quick=True)
    for person in user, other:
        person.task(secrets={"TOKEN": "hunter2"})
        person.launch()
    assert stored_resources(other) == stored_resources(user) != []
    assert other.pulumi_calls() == user.pulumi_calls()
    assert "marker `engine`" in other.pulumi("preview", code="fails").stderr


def test_a_preloaded_program_has_the_callers_streams_folder_and_environment_and_its_own_exit_code(user):
    script = user.write("script.py", "import os, sys; print(os.getcwd(), os.environ['A'], sys.argv[1:]); sys.exit(3)")
    done = user.run(*preload.python("skystack"), script, "word", code=3, env={"A": "1"})
    assert done.stdout == f"{user.cwd} 1 ['word']\n"


def test_a_setting_of_the_interpreter_gets_a_new_one(user):
    script = user.write("script.py", "import sys; print(sys.flags.optimize, 'skystack' in sys.modules)")
    assert user.run(*preload.python("skystack"), script, env={"PYTHONOPTIMIZE": "1"}).stdout == "1 False\n"


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_a_preloaded_program(user, how):
    script = user.write("script.py", "import os, time; print(os.getpid(), flush=True); time.sleep(600)")
    with user.start(*preload.python("skystack"), script) as client:
        pid = int(client.stdout.readline())
        os.kill(client.pid, how)
    assert client.returncode == -how
    eventually(lambda: not processes.find(pid))
